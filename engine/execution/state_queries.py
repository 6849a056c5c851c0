"""The questions about any DAG's runs that Airflow 3 has as static methods of `ti`. Triggers ask them too."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ..model.errors import AirflowNotFoundException, DagNotFound, nearest
from ..model.requests.dags import GetGraph
from ..model.requests.runs import CountRuns, CountTasks
from ..model.results import seconds
from ..model.states import FINISHED, RunState, TaskState
from .dag_models import DagModel
from .engine_calls import ask
from .searches import found_tasks, run_named, run_query, task_query


class StateQueries:
    @staticmethod
    def get_ti_count(
        dag_id: str,
        map_index: int | None = None,
        task_ids: Iterable[str] | None = None,
        task_group_id: str | None = None,
        logical_dates: Iterable[datetime] | None = None,
        run_ids: Iterable[str] | None = None,
        states: Iterable[str] | None = None,
    ) -> int:
        """The state "null" stands for having none."""
        query = task_query(
            {
                "dag_id": dag_id,
                "map_index": map_index,
                "task_id": task_ids or None,
                "logical_date": logical_dates or None,
                "run_id": run_ids or None,
                "state": [None if state == "null" else state for state in states] if states else None,
            }
        )
        if task_group_id:
            query = query.also("task_id", "in", _members(dag_id, task_group_id))
        return ask(CountTasks(query))

    @staticmethod
    def get_task_states(
        dag_id: str,
        map_index: int | None = None,
        task_ids: Iterable[str] | None = None,
        task_group_id: str | None = None,
        logical_dates: Iterable[datetime] | None = None,
        run_ids: Iterable[str] | None = None,
    ) -> dict[str, dict[str, TaskState | None]]:
        """By run id, and then by task id; with its index after an underscore, for a mapped task."""
        if task_group_id:
            task_ids = [*(task_ids or ()), *_members(dag_id, task_group_id)]
        query = task_query(
            {
                "dag_id": dag_id,
                "map_index": map_index,
                "task_id": task_ids if task_ids or task_group_id else None,
                "logical_date": logical_dates or None,
                "run_id": run_ids or None,
            }
        )
        states: dict[str, dict[str, TaskState | None]] = {}
        for task in found_tasks(query):
            name = task.task_id if task.map_index < 0 else f"{task.task_id}_{task.map_index}"
            states.setdefault(task.run_id, {})[name] = task.state
        return states

    @staticmethod
    def get_task_breadcrumbs(dag_id: str, run_id: str) -> list[dict[str, Any]]:
        """The run's task instances that have finished."""
        return [
            {
                "task_id": task.task_id,
                "map_index": task.map_index,
                "state": task.state,
                "operator": task.spec.operator,
                "duration": seconds(task),
            }
            for task in found_tasks(task_query({"dag_id": dag_id, "run_id": run_id, "state": FINISHED}))
        ]

    @staticmethod
    def get_dr_count(
        dag_id: str,
        logical_dates: Iterable[datetime] | None = None,
        run_ids: Iterable[str] | None = None,
        states: Iterable[str] | None = None,
    ) -> int:
        query = run_query(
            {
                "dag_id": dag_id,
                "logical_date": logical_dates or None,
                "run_id": run_ids or None,
                "state": states or None,
            }
        )
        return ask(CountRuns(query))

    @staticmethod
    def get_dagrun_state(dag_id: str, run_id: str) -> RunState:
        if (run := run_named(dag_id, run_id)) is None:
            raise AirflowNotFoundException(f"The DAG {dag_id!r} has no run {run_id!r}.")
        return run.state

    @staticmethod
    def get_dag(dag_id: str) -> DagModel:
        if (model := DagModel.get_dagmodel(dag_id)) is None:
            raise DagNotFound(f"There is no DAG {dag_id!r}, or its file does not load.")
        return model


def _members(dag_id: str, group_id: str) -> list[str]:
    groups = ask(GetGraph(dag_id)).groups
    if group_id not in groups:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no task group {group_id!r}.{nearest(group_id, groups)}"
        )
    return list(groups[group_id])
