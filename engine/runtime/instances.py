"""Task instances as readers see them: the committed rows, and what only the scheduler knows of a run under way.

The store has no row for a task until something happens to it, and it does not record that a task waits for a slot.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from ..core.scheduler import Scheduler
from ..core.state import Run
from ..model.query import UNLIMITED, Query, select
from ..model.query_fields import TaskField, TaskQuery
from ..model.records import TaskKey, TaskRow
from ..model.results import Page
from ..model.specs import TaskSpec
from ..model.states import FINISHED, RUN_ENDED, TaskState
from ..model.summaries import NO_STATE
from ..store import search
from ..store.database import Database
from .driver import Driver

_FROM_SPEC: dict[TaskField, Callable[[TaskSpec], object]] = {
    "pool": lambda spec: spec.pool,
    "queue": lambda spec: spec.queue,
    "operator": lambda spec: spec.operator,
    "task_display_name": lambda spec: spec.display_name or spec.task_id,
}


def shown_state(run: Run | None, key: TaskKey, stored: TaskState | None) -> TaskState | None:
    """Return the state that readers see. An instance that has none, but is ready to start, shows as scheduled."""
    if stored is not None or run is None:
        return stored
    task = run.tasks.get(key)
    return TaskState.SCHEDULED if task is not None and task.active else None


def shown_counts(run: Run | None, task_id: str, stored: dict[str, int]) -> dict[str, int]:
    """Count a mapped task's instances by the state that readers see, given their counts by the stored one."""
    mapped = run.mapped.get(task_id) if run is not None and NO_STATE in stored else None
    if mapped is None:
        return stored
    # An instance that has been granted its slots is active too, and has no state in the store until its commit.
    unready = sum(task.row.state is None and not task.active for task in mapped.instances)
    unready = min(unready, stored[NO_STATE])
    scheduled = stored.get(TaskState.SCHEDULED, 0) + stored[NO_STATE] - unready
    counts = stored | {NO_STATE: unready, TaskState.SCHEDULED.value: scheduled}
    return {state: count for state, count in counts.items() if count}


def _scheduled_rows(run: Run) -> list[TaskRow]:
    """Return the instances that show as scheduled. A thread may call it, since it copies the tasks in one step."""
    rows = [task.row for task in list(run.tasks.values()) if task.active]
    return [row for row in rows if shown_state(run, row.key, row.state) is TaskState.SCHEDULED]


def expected_task_ids(run: Run | None, among: Collection[str] | None = None) -> list[str]:
    """Return the tasks that a run under way has, whether they have a row yet or not. A thread may call it."""
    if run is None or run.row.state in RUN_ENDED:
        return []
    nodes = run.graph.nodes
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


def search_tasks(store: Database, core: Scheduler, query: TaskQuery) -> Page[search.TaskMatch]:
    """Find a page of task instances, started or not. It belongs on a thread."""
    query = _without_spec_fields(core, query)
    dag_ids = query.only("dag_id")
    run_ids = query.only("run_id")
    task_ids = query.only("task_id")
    states = query.only("state")
    runs = [
        run
        for run in list(core.runs.values())
        if (dag_ids is None or run.row.dag_id in dag_ids) and (run_ids is None or run.row.run_id in run_ids)
    ]
    if states and not states & FINISHED:
        # Only a run under way has unfinished tasks, so the others need not be read.
        query = query.also("id", "in", [run.row.key for run in runs])
    if states and not states & {None, TaskState.SCHEDULED}:
        runs = []  # The store alone knows the tasks in these states.
    expected = [(run.row.key, expected_task_ids(run, task_ids)) for run in runs]
    scheduled = [row for run in runs for row in _scheduled_rows(run)] if states else []
    return search.tasks(store, query, expected, scheduled)


def _without_spec_fields(core: Scheduler, query: TaskQuery) -> TaskQuery:
    """Replace the conditions on a task's spec, which the store cannot test, by the list of tasks that fit them."""
    of_spec = Query([each for each in query.where if each[0] in _FROM_SPEC], limit=UNLIMITED)
    if not of_spec.where:
        return query
    dag_ids = query.only("dag_id")
    names: list[str] = []
    for dag_id, dag in core.dags.copy().items():
        if not dag_ids or dag_id in dag_ids:
            fitting, _ = select(dag.spec.tasks, of_spec, _FROM_SPEC)
            names += [f"{dag_id} {spec.task_id}" for spec in fitting]
    others = [each for each in query.where if each[0] not in _FROM_SPEC]
    return replace(query, where=others).also("dag_and_task_id", "in", names)
