"""Telling a DAG's owners that tasks have missed their SLA, in the form that Airflow 2 gives it."""

from types import SimpleNamespace
from typing import Any

from ..authoring.arguments import listed
from ..model.instants import to_pendulum
from ..model.states import TaskState
from .instances import DagRun
from .mail.alerts import alert_sla


class Miss:
    def __init__(self, run: DagRun, task_ids: list[str]) -> None:
        self._run = run
        self._tasks = [run.dag.task_dict[name] for name in task_ids if name in run.dag.task_dict]
        done = (TaskState.SUCCESS, TaskState.SKIPPED)
        self._blocking = [ti for ti in run.get_task_instances() if ti.state not in done]

    def arguments(self) -> tuple[Any, ...]:
        run = self._run
        facts = {
            "dag_id": run.dag_id,
            "execution_date": run.logical_date,
            "timestamp": to_pendulum(run.host.now()),
        }
        slas = [SimpleNamespace(task_id=task.task_id, description=None, **facts) for task in self._tasks]
        return run.dag, self._list(self._tasks), self._list(self._blocking), slas, self._blocking

    async def send_email(self) -> None:
        addresses: list[Any] = [address for task in self._tasks for address in listed(task.email)]  # pyright: ignore[reportArgumentType]
        if addresses:
            late = self._list(self._tasks)
            blocking = self._list(self._blocking)
            text = f"These tasks missed their SLA:\n{late}\n\nNot done:\n{blocking}"
            await alert_sla(addresses, f"[airflow] SLA miss on DAG={self._run.dag_id}", text)

    def _list(self, tasks: list[Any]) -> str:
        return "\n".join(f"{task.task_id} on {self._run.logical_date.isoformat()}" for task in tasks)
