"""Finding runs and task instances in the engine's store."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from ..authoring.dag import DAG
from ..authoring.defaults import in_default_zone
from ..authoring.host import current_host
from ..model.instants import Micros, to_micros
from ..model.query import Query
from ..model.records import RunRow, TaskRow
from ..model.requests.runs import FindRuns, GetRun
from ..model.requests.searches import SearchTasks
from ..model.results import TaskDetails
from .engine_calls import ask, blocking_host
from .stand_ins import dag_named

if TYPE_CHECKING:
    from .instances import TaskInstance
    from .runs import DagRun

T = TypeVar("T")
UNLIMITED = 2**31 - 1


def micros_of(moment: datetime | None) -> Micros | None:
    """For a date that code gives. Without a zone, it is in the default one."""
    return None if moment is None else to_micros(in_default_zone(moment))


def several(given: Any) -> list[Any]:
    """One value or many, as a list in the store's terms."""
    items: Iterable[Any] = [given] if isinstance(given, str | int | datetime) else given
    return [micros_of(item) if isinstance(item, datetime) else item for item in items]


def query_of(start: datetime | None = None, end: datetime | None = None, **fields: Any) -> Query:
    """Everything between two logical dates whose fields have one of these values. None stands for any."""
    query = Query(order=["logical_date"], limit=UNLIMITED)
    for name, wanted in fields.items():
        if wanted is not None:
            query = query.also(name, "in", several(wanted))
    if start is not None:
        query = query.also("logical_date", ">=", micros_of(start))
    if end is not None:
        query = query.also("logical_date", "<=", micros_of(end))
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
    dag: DAG | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    latest: int | None = None,
    **columns: Any,
) -> list[DagRun]:
    """The runs whose columns have one of these values, oldest first; or only the `latest` of them."""
    equal = {name: several(wanted) for name, wanted in columns.items() if wanted is not None}
    rows = blocking_host(dag).ask(FindRuns(equal, micros_of(start), micros_of(end), latest))
    return [as_run(row, dag) for row in rows]


def found_tasks(query: Query) -> list[TaskDetails]:
    return ask(SearchTasks(query))


def find_instances(query: Query, dag: DAG | None = None) -> list[TaskInstance]:
    blocking_host(dag)
    found = found_tasks(query)
    runs = {run.row.key: run for run in runs_with(dag, key={task.run for task in found})}
    return [runs[task.run].instance_of(_as_row(task)) for task in found if task.run in runs]


def _as_row(found: TaskDetails) -> TaskRow:
    shared = set(TaskRow.__struct_fields__).intersection(TaskDetails.__struct_fields__)
    return TaskRow(**{name: getattr(found, name) for name in shared})


def tracked(session: Any, found: list[T]) -> list[T]:
    """Have a session store what code goes on to assign to these objects, as Airflow's does."""
    if session is not None:
        session.track(found)
    return found
