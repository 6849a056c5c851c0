"""Finding runs and task instances in the engine's store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from ..authoring.dag import DAG
from ..authoring.defaults import in_default_zone
from ..authoring.host import current_host
from ..model.instants import Micros, maybe_micros, to_micros
from ..model.query import UNLIMITED, F, Query
from ..model.query_fields import RunField, RunQuery, TaskField, TaskQuery, XComField, XComQuery
from ..model.records import RunRow, TaskRow
from ..model.requests.runs import FindRuns, GetRun, SearchTasks
from ..model.results import TaskDetails
from .engine_calls import ask, blocking_host
from .stand_ins import dag_named

if TYPE_CHECKING:
    from .instances import TaskInstance
    from .runs import DagRun

T = TypeVar("T")


def micros_of(moment: datetime | None) -> Micros | None:
    """For a date that code gives. Without a zone, it is in the default one."""
    return None if moment is None else to_micros(in_default_zone(moment))


def several(given: Any) -> list[Any]:
    """One value or many, as a list in the store's terms."""
    items: Iterable[Any] = [given] if isinstance(given, str | int | datetime) else given
    return [micros_of(item) if isinstance(item, datetime) else item for item in items]


def run_query(
    fields: Mapping[RunField, object], start: datetime | None = None, end: datetime | None = None
) -> RunQuery:
    """Ask for all the runs between two logical dates whose fields have one of these values, oldest first."""
    return _among(fields).between("logical_date", micros_of(start), micros_of(end)).sorted_by("logical_date")


def task_query(
    fields: Mapping[TaskField, object], start: datetime | None = None, end: datetime | None = None
) -> TaskQuery:
    """Ask for task instances, as `run_query` does for runs."""
    return _among(fields).between("logical_date", micros_of(start), micros_of(end)).sorted_by("logical_date")


def xcom_query(fields: Mapping[XComField, object]) -> XComQuery:
    """Ask for all the XComs whose fields have one of these values, those of the oldest run first."""
    return _among(fields).sorted_by("logical_date")


def _among(fields: Mapping[F, object]) -> Query[F]:
    """Ask for everything whose fields have the value given, or one of several. None stands for any."""
    query: Query[F] = Query(limit=UNLIMITED)
    for field, wanted in fields.items():
        if wanted is not None:
            query = query.also(field, "in", several(wanted))
    return query


def as_run(row: RunRow, dag: DAG | None = None) -> DagRun:
    """A run from the engine's answer. It belongs to `dag` if that has its DAG's id."""
    if dag is None or dag.dag_id != row.dag_id:
        dag = dag_named(row.dag_id)
    from .runs import DagRun  # it imports this module

    return DagRun.from_row(dag, row, current_host())


def run_named(dag_id: str, run_id: str, dag: DAG | None = None) -> DagRun | None:
    row = current_host().ask(GetRun(dag_id, run_id))
    return row and as_run(row, dag)


def runs_with(
    fields: Mapping[RunField, object],
    dag: DAG | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    latest: int | None = None,
) -> list[DagRun]:
    """Find the runs whose fields have one of these values, oldest first; or only the `latest` of them."""
    newest_first = run_query(fields, start, end).sorted_by("logical_date", "desc")
    rows = blocking_host(dag).ask(FindRuns(replace(newest_first, limit=latest or UNLIMITED)))
    return [as_run(row, dag) for row in reversed(rows)]


def found_tasks(query: TaskQuery) -> list[TaskDetails]:
    return ask(SearchTasks(query))


def find_instances(query: TaskQuery, dag: DAG | None = None) -> list[TaskInstance]:
    blocking_host(dag)
    found = found_tasks(query)
    runs = {run.row.key: run for run in runs_with({"id": {task.run for task in found}}, dag=dag)}
    return [runs[task.run].instance_of(_as_row(task)) for task in found if task.run in runs]


def _as_row(found: TaskDetails) -> TaskRow:
    return TaskRow(
        run=found.run,
        task_id=found.task_id,
        map_index=found.map_index,
        try_number=found.try_number,
        state=found.state,
        tries_forgiven=found.tries_forgiven,
        started_at=maybe_micros(found.started_at),
        ended_at=maybe_micros(found.ended_at),
        reason=found.reason,
        label=found.label,
    )


def tracked(session: Any, found: list[T]) -> list[T]:
    """Have a session store what code goes on to assign to these objects, as Airflow's does."""
    if session is not None:
        session.track(found)
    return found
