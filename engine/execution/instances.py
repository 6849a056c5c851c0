"""`ti` and `dag_run`, as a task's code sees them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from ..authoring.arguments import NOTSET
from ..authoring.dag import DAG
from ..authoring.host import Context, Host, now
from ..authoring.operator import BaseOperator, LoggingMixin
from ..model import values
from ..model.errors import AirflowException, XComError, storable
from ..model.instants import SECOND, maybe_pendulum, to_pendulum
from ..model.lookup import by_name
from ..model.records import RETURN_KEY, RunRow, Slot, TaskRow
from ..model.states import RunType, TaskState
from ..timetables.base import Bounds, builtin_form


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class DagRun:
    def __init__(self, dag: DAG, row: RunRow, host: Host) -> None:
        self.dag, self.row, self.host = dag, row, host

    @classmethod
    def from_row(cls, dag: DAG, row: RunRow, host: Host) -> DagRun:
        return cls(dag, row, host)

    dag_id = property(lambda self: self.row.dag_id)
    run_id = property(lambda self: self.row.run_id)
    run_type = property(lambda self: self.row.run_type)
    state = property(lambda self: self.row.state)
    id = property(lambda self: self.row.key)
    logical_date = property(lambda self: maybe_pendulum(self.row.logical_date))
    data_interval_start = property(lambda self: maybe_pendulum(self.row.interval_start))
    data_interval_end = property(lambda self: maybe_pendulum(self.row.interval_end))
    queued_at = property(lambda self: maybe_pendulum(self.row.queued_at))
    start_date = property(lambda self: maybe_pendulum(self.row.started_at))
    end_date = property(lambda self: maybe_pendulum(self.row.ended_at))

    @cached_property
    def conf(self) -> dict[str, Any]:
        return json.loads(self.row.conf)

    @property
    def run_after(self) -> Any:
        self._absent_in(2, "run_after")
        return to_pendulum(self.row.run_after)

    @property
    def execution_date(self) -> Any:
        self._absent_in(3, "execution_date")
        return self.logical_date

    @property
    def external_trigger(self) -> bool:
        self._absent_in(3, "external_trigger")
        return self.row.run_type is RunType.MANUAL and not self.row.is_test

    def _absent_in(self, version: int, name: str) -> None:
        if self.dag.dialect.airflow == version:
            raise AttributeError(f"Airflow {version}'s dag_run has no {name}.")

    @staticmethod
    def find(*args: Any, **kwargs: Any) -> list[DagRun]:
        return by_name("engine.execution.other_runs:find_runs")(*args, **kwargs)

    @staticmethod
    def generate_run_id(
        run_type: str,
        execution_date: datetime | None = None,
        *,
        logical_date: datetime | None = None,
        run_after: datetime | None = None,
    ) -> str:
        return f"{run_type}__{(run_after or logical_date or execution_date or now()).isoformat()}"

    def refresh_from_db(self, session: object = None) -> None:
        [current] = self.find(self.dag_id, self.run_id)
        self.row = current.row

    def following(self) -> Slot | None:
        """The scheduled run after this one, whatever the DAG's dates are."""
        row = self.row
        covered = row.interval_start or row.date, row.interval_end or row.date
        return builtin_form(self.dag.timetable).next_slot(covered, Bounds(None, None, True), row.run_after)

    def get_state(self) -> Any:
        return self.state

    def get_dag(self) -> DAG:
        return self.dag

    def get_task_instances(
        self, state: str | Iterable[str | None] | None = None, session: object = None
    ) -> list[TaskInstance]:
        wanted = [state] if isinstance(state, str) else state and list(state)
        return [ti for ti in self._instances(None) if not wanted or ti.state in wanted]

    def get_task_instance(
        self, task_id: str, session: object = None, *, map_index: int = -1
    ) -> TaskInstance | None:
        return next((ti for ti in self._instances(task_id) if ti.map_index == map_index), None)

    def _instances(self, task_id: str | None) -> list[TaskInstance]:
        rows = msgspec.convert(self.host.ask("task_rows", self.row.key, task_id), list[TaskRow])
        tasks = self.dag.task_dict
        return [TaskInstance(tasks[row.task_id], row, self) for row in rows if row.task_id in tasks]

    def get_previous_dagrun(self, state: str | None = None, session: object = None) -> DagRun | None:
        if self.row.logical_date is None:
            return None
        row = self.host.ask("previous_run", self.dag_id, self.row.logical_date, state)
        return row and DagRun(self.dag, msgspec.convert(row, RunRow), self.host)

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state}>"


class TaskInstance(LoggingMixin):
    inputs: dict[Any, str] | None = None
    """XCom values that came with the order."""
    width: int | None = None

    def __init__(self, task: BaseOperator, row: TaskRow, dag_run: DagRun) -> None:
        self.task, self.row, self.dag_run = task, row, dag_run

    @classmethod
    def from_row(cls, task: BaseOperator, row: TaskRow, dag_run: DagRun) -> TaskInstance:
        return cls(task, row, dag_run)

    task_id = property(lambda self: self.row.task_id)
    map_index = property(lambda self: self.row.map_index)
    try_number = property(lambda self: self.row.try_number)
    max_tries = property(lambda self: self.row.tries_forgiven + self.task.retries)
    state = property(lambda self: self.row.state)
    start_date = property(lambda self: maybe_pendulum(self.row.started_at))
    end_date = property(lambda self: maybe_pendulum(self.row.ended_at))
    dag_id = property(lambda self: self.dag_run.dag_id)
    run_id = property(lambda self: self.dag_run.run_id)
    logical_date = property(lambda self: self.dag_run.logical_date)
    execution_date = property(lambda self: self.dag_run.execution_date)
    operator = property(lambda self: self.task.task_type)
    pool = property(lambda self: self.task.pool)
    queue = property(lambda self: self.task.queue)
    hostname = property(lambda self: os.uname().nodename)
    key = property(
        lambda self: TaskInstanceKey(self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index)
    )

    @property
    def duration(self) -> float | None:
        start, end = self.row.started_at, self.row.ended_at
        return None if start is None or end is None else (end - start) / SECOND

    @property
    def log_url(self) -> str:
        dag, run, task = (quote(part, safe="") for part in (self.dag_id, self.run_id, self.task_id))
        mapped = f"/mapped/{self.map_index}" if self.map_index >= 0 else ""
        base = self.dag_run.host.settings.base_url.rstrip("/")
        return f"{base}/dags/{dag}/runs/{run}/tasks/{task}{mapped}?try_number={self.try_number}"

    def get_dagrun(self, session: object = None) -> DagRun:
        return self.dag_run

    def get_template_context(self) -> Context | None:
        return self.dag_run.host.context

    def current_state(self, session: object = None) -> TaskState | None:
        current = self.dag_run.get_task_instance(self.task_id, map_index=self.map_index)
        return current and current.state

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    def get_previous_ti(self, state: str | None = None, session: object = None) -> TaskInstance | None:
        run = self.dag_run.get_previous_dagrun(state)
        return run and run.get_task_instance(self.task_id, map_index=self.map_index)

    def encode(self, key: object, value: Any) -> str:
        if key is not RETURN_KEY and not (
            isinstance(key, str) and 0 < len(key) <= 512 and storable(key) == key
        ):
            raise XComError(
                f"An XCom key must be text of 1 to 512 characters, and the task {self.task_id!r} used {key!r:.80}."
            )
        run = self.dag_run
        try:
            return values.encode(value, run.host.settings.max_xcom_bytes, run.dag.dialect.airflow != 2)
        except XComError as error:
            raise XComError(f"The task {self.task_id!r} cannot push its XCom {key!r}. {error}") from None

    def xcom_push(self, key: str, value: Any) -> None:
        self.dag_run.host.ask("xcom_put", {key: self._encode_own(key, value)})

    async def axcom_push(self, key: str, value: Any) -> None:
        await self.dag_run.host.ask_async("xcom_put", {key: self._encode_own(key, value)})

    def _encode_own(self, key: str, value: Any) -> str:
        context = self.dag_run.host.context
        if context is None or context["ti"].key != self.key:
            raise AirflowException(f"Only the task {self.task_id!r} itself can push its XComs.")
        return self.encode(key, value)

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: int | Iterable[int] | None = NOTSET,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """One value for one task; a list for several tasks or indexes, and for a mapped task."""
        airflow = self.dag_run.dag.dialect.airflow
        is_one_task = task_ids is None or isinstance(task_ids, str)
        if task_ids is None and airflow == 3:
            task_ids = self.task_id  # Airflow 2 looks at every task; 3 only at this one
        sources = [task_ids] if task_ids is None or isinstance(task_ids, str) else list(task_ids)
        if map_indexes is NOTSET or (map_indexes is None and airflow != 3):
            indexes, is_single = None, is_one_task
        elif map_indexes is None or isinstance(map_indexes, int):
            indexes, is_single = [-1 if map_indexes is None else map_indexes], is_one_task
        else:
            indexes, is_single = list(map_indexes), False
        answers = self._pull(sources, key, indexes, dag_id, run_id, include_prior_dates)
        texts = [text for answer in answers for text in (answer if isinstance(answer, list) else [answer])]
        # Airflow 3 gives a mapped task's only value bare, and 2 leaves out whatever pushed nothing.
        if is_single and not (isinstance(answers[0], list) and (len(texts) > 1 or airflow != 3)):
            return default if texts[0] is None else values.decode(texts[0])
        return [
            default if text is None else values.decode(text)
            for text in texts
            if text is not None or airflow != 2
        ]

    def xcom_input(self, task_id: str, key: str, map_index: int) -> Any:
        """One value of this run, or NOTSET."""
        text = (self.inputs and self.inputs.get((task_id, key))) or self._pull([task_id], key, [map_index])[0]
        return values.decode(text) if isinstance(text, str) else NOTSET

    def xcom_gather(self, task_id: str, key: str) -> list[Any]:
        [texts] = self._pull([task_id], key, None)
        return values.decode(values.join(texts)) if isinstance(texts, list) else []

    def _pull(
        self,
        task_ids: Sequence[str | None],
        key: str | None,
        indexes: list[int] | None,
        dag_id: str | None = None,
        run_id: str | None = None,
        prior: bool = False,
    ) -> list[str | list[str] | None]:
        place = dag_id or self.dag_id, run_id or self.run_id
        return self.dag_run.host.ask("xcom_get", *place, task_ids, key, prior, indexes)

    async def axcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        **options: Any,
    ) -> Any:
        """`xcom_pull` on a worker thread, so that a large value does not hold up the loop."""
        return await self.dag_run.host.call(
            lambda: self.xcom_pull(task_ids, dag_id, key, include_prior_dates, **options)
        )

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.row.name} {self.run_id} [{self.state}]>"
