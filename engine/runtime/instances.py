"""Task instances as readers see them: the committed rows, and what only the scheduler knows of a run under way.

The store has no row for a task until something happens to it, and it does not record that a task waits for a slot.
"""

from collections.abc import Collection

from ..core.state import Run
from ..model.records import TaskKey, TaskRow
from ..model.states import RUN_ENDED, TaskState
from .driver import Driver


def shown_state(run: Run | None, key: TaskKey, stored: TaskState | None) -> TaskState | None:
    """Return the state that readers see. An instance that has none, but is ready to start, shows as scheduled."""
    if stored is not None or run is None:
        return stored
    task = run.tasks.get(key)
    return TaskState.SCHEDULED if task is not None and task.active else None


def scheduled_rows(run: Run) -> list[TaskRow]:
    """Return the instances that show as scheduled. A thread may call it, since it copies the tasks in one step."""
    rows = [task.row for task in list(run.tasks.values()) if task.active]
    return [row for row in rows if shown_state(run, row.key, row.state) is TaskState.SCHEDULED]


def expected_task_ids(run: Run | None, among: Collection[str] | None = None) -> list[str]:
    """Return the tasks that a run under way has, whether they have a row yet or not. A thread may call it."""
    if run is None or run.row.state in RUN_ENDED:
        return []
    nodes = run.dag.nodes
    excluded = set(run.row.excluded or ())
    candidates = list(nodes if among is None else among)
    return [task_id for task_id in candidates if task_id in nodes and task_id not in excluded]


def task_rows(driver: Driver, run: int, task_id: str | None = None) -> list[TaskRow]:
    """Read all the instances of a run, or those of one of its tasks."""
    history = driver.history
    rows = history.tasks(run) if task_id is None else history.instances(run, task_id)
    active = driver.core.runs.get(run)
    if active is None:
        return rows
    stored = {row.task_id for row in rows}
    expected = expected_task_ids(active, None if task_id is None else [task_id])
    rows += [TaskRow(run, name) for name in expected if name not in stored]
    for row in rows:
        row.state = shown_state(active, row.key, row.state)
    return rows


def task_row(driver: Driver, run: int, task_id: str, map_index: int) -> TaskRow | None:
    """Read one instance, or return None if the run has no such instance."""
    if map_index < 0:
        return next((row for row in task_rows(driver, run, task_id) if row.map_index < 0), None)
    row = driver.history.task(run, task_id, map_index)
    if row is not None:
        row.state = shown_state(driver.core.runs.get(run), row.key, row.state)
    return row
