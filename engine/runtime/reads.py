"""The reads that tasks and sensors ask for: XComs, states and the outline of a DAG."""

from collections.abc import Sequence

from ..core.state import Dag
from ..model.instants import Micros
from ..model.records import RunRow, task_key
from ..model.requests.runs import Outline
from ..model.requests.xcoms import Found
from ..store.xcoms import XComs
from .driver import Driver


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
    """Read an XCom of that run for each task id, and for each index if there are any.

    With `prior`, it is the latest one up to that run. `own` is the run of the task that asks.
    """
    store = driver.xcoms
    run = own if (dag_id, run_id) == (own.dag_id, own.run_id) else driver.history.run(dag_id, run_id)
    date = (run or own).logical_date

    def find(task_id: str | None, index: int | None) -> Found:
        found = None if run is None else _in_run(store, run.key, task_id, key, index)
        if found is not None or not prior or date is None:
            return found
        # If there is no such run, the date is the asker's own, and a run at that very date counts too.
        before = date + 1 if run is None else date
        return store.earlier(dag_id, before, task_id, key, index)

    wanted: Sequence[int | None] = [None] if indexes is None else indexes
    return [find(task_id, index) for task_id in task_ids for index in wanted]


def _in_run(store: XComs, run: int, task_id: str | None, key: str | None, index: int | None) -> Found:
    """Read one XCom. With no task id or no key it is the latest that fits, and with no index a mapped task's all."""
    if not (task_id and key):
        return store.latest(run, task_id, key, index)
    if index is not None:
        return store.get(run, task_key(task_id, index), key)
    found = store.get(run, task_id, key)
    if found is not None:
        return found
    return store.gather(run, task_id, key) or None


def states(
    driver: Driver, dag_id: str, runs: list[Micros | str], task_ids: list[str] | None
) -> list[str | None]:
    """Read the states of these tasks in these runs, named by logical date or id; or of the runs themselves."""
    history = driver.history
    found: list[str | None] = []
    for name in runs:
        run = history.run(dag_id, name) if isinstance(name, str) else history.run_at(dag_id, name)
        if run is None or task_ids is None:
            found.append(None if run is None else run.state)
        else:
            found += [state for task_id in task_ids for state in history.states(run.key, task_id) or [None]]
    return found


def outline(dag: Dag) -> Outline:
    return list(dag.nodes), dag.spec.groups
