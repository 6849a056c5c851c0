"""Reads that combine the store with what is in memory."""

from ..core.state import Dag, Run
from ..model.instants import Micros
from ..model.records import RunRow, TaskRow, task_key
from ..model.states import RUN_ENDED, TaskState
from .driver import Driver

Outline = tuple[list[str], dict[str, tuple[str, ...]]]
"""A DAG's task ids, and those of each of its groups."""


Found = str | list[str] | None
"""An encoded value, or those of a mapped task's instances."""


def xcoms(
    driver: Driver,
    own: RunRow,
    dag_id: str,
    run_id: str,
    task_ids: list[str | None],
    key: str | None,
    prior: bool,
    indexes: list[int] | None,
) -> list[Found]:
    """For each task id, and each index if there are any, the value in that run.

    With `prior`, it is the latest one up to that run.
    """
    store = driver.xcoms
    run = own if (dag_id, run_id) == (own.dag_id, own.run_id) else driver.history.run(dag_id, run_id)
    date = (run or own).logical_date

    def find(task_id: str | None, index: int | None) -> Found:
        found = None
        if run is not None and not (task_id and key):
            found = store.latest(run.key, task_id, key, index)
        elif run is not None and task_id and key:
            found = store.get(run.key, task_key(task_id, -1 if index is None else index), key)
            if found is None and index is None:
                found = store.gather(run.key, task_id, key) or None
        if found is None and prior and date is not None:
            return store.earlier(dag_id, date + (run is None), task_id, key, index)
        return found

    return [
        find(task_id, index) for task_id in task_ids for index in ([None] if indexes is None else indexes)
    ]


def task_rows(driver: Driver, run: int, task_id: str | None = None) -> list[TaskRow]:
    """A run's task instances as committed, with those that have no state yet and those that wait for a slot."""
    history = driver.history
    stored = history.tasks(run) if task_id is None else history.instances(run, task_id)
    if (active := driver.core.runs.get(run)) is None:
        return stored
    if active.row.state not in RUN_ENDED:
        wanted = active.dag.nodes.keys() if task_id is None else active.dag.nodes.keys() & {task_id}
        left_out = {*(active.row.excluded or ()), *(row.task_id for row in stored)}
        stored += [TaskRow(run, name) for name in wanted if name not in left_out]
    return [_shown(active, row) for row in stored]


def task_row(driver: Driver, run: int, task_id: str, map_index: int) -> TaskRow | None:
    if map_index < 0:
        return next((row for row in task_rows(driver, run, task_id) if row.map_index < 0), None)
    row, active = driver.history.task(run, task_id, map_index), driver.core.runs.get(run)
    return row if row is None or active is None else _shown(active, row)


def _shown(run: Run, row: TaskRow) -> TaskRow:
    if row.state is None and (task := run.tasks.get(row.key)) is not None and task.active:
        row.state = TaskState.SCHEDULED
    return row


def states(
    driver: Driver, dag_id: str, runs: list[Micros | str], task_ids: list[str] | None
) -> list[str | None]:
    """The committed states of these tasks in these runs, named by logical date or id; or of the runs themselves."""
    history, found = driver.history, list[str | None]()
    for name in runs:
        run = history.run(dag_id, name) if isinstance(name, str) else history.run_at(dag_id, name)
        if run is None or task_ids is None:
            found.append(None if run is None else run.state)
        else:
            found += [state for task_id in task_ids for state in history.states(run.key, task_id) or [None]]
    return found


def outline(dag: Dag) -> Outline:
    return list(dag.nodes), dag.spec.groups
