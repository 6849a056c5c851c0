"""Reads that combine the store with what is in memory."""

from ..core.state import Dag
from ..model.instants import Micros
from ..model.records import RunRow, TaskRow
from ..model.states import RunState, TaskState
from .driver import Driver

Outline = tuple[list[str], dict[str, tuple[str, ...]]]
"""A DAG's task ids, and those of each of its groups."""


def xcoms(
    driver: Driver,
    own: RunRow,
    dag_id: str,
    run_id: str,
    task_ids: list[str | None],
    key: str | None,
    prior: bool,
) -> list[str | None]:
    """For each task id, the value in that run or, with `prior`, the latest one up to that run."""
    store = driver.xcoms
    run = own if (dag_id, run_id) == (own.dag_id, own.run_id) else driver.history.run(dag_id, run_id)
    date = (run or own).logical_date

    def find(task_id: str | None) -> str | None:
        text = None
        if run is not None:
            text = (
                store.get(run.key, task_id, key) if task_id and key else store.latest(run.key, task_id, key)
            )
        if text is None and prior and date is not None:
            return store.earlier(dag_id, date + (run is None), task_id, key)
        return text

    return [find(task_id) for task_id in task_ids]


def task_rows(driver: Driver, run: int, task_id: str | None = None) -> list[TaskRow]:
    """A run's task instances as committed, with those that have no state yet and those that wait for a slot."""
    history = driver.history
    stored = history.tasks(run) if task_id is None else list(filter(None, [history.task(run, task_id)]))
    if (active := driver.core.runs.get(run)) is None:
        return stored
    rows = {row.task_id: row for row in stored}
    expected = active.tasks.keys()
    if active.row.state is RunState.QUEUED:
        expected = active.dag.nodes.keys() - set(active.row.excluded or ())
    for name in expected if task_id is None else {task_id} & expected:
        row = rows.setdefault(name, TaskRow(run, name))
        if row.state is None and (task := active.tasks.get(name)) is not None and task.active:
            row.state = TaskState.SCHEDULED
    return list(rows.values())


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
            found += [
                None if (row := history.task(run.key, task_id)) is None else row.state for task_id in task_ids
            ]
    return found


def outline(dag: Dag) -> Outline:
    return list(dag.nodes), dag.spec.groups
