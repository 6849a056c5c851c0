"""The events of a run so far, made from its stored rows, so that no task pays for keeping them."""

import json

from ..model.events import Event
from ..model.instants import Micros, to_datetime
from ..model.records import RunRow, TaskRow
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import state_store
from ..store.rows import COUNTS_OWNER
from .driver import Driver

_NO_LIMIT = -1


def past_events(driver: Driver, run: RunRow) -> list[Event]:
    """Tell the run's start, each try's start, last progress and present state, and the run's end."""
    rows = driver.history.tasks(run.key)
    task_ids = list({row.task_id for row in rows})
    tries = [*driver.history.past_tries(run.key, task_ids, _NO_LIMIT), *rows]
    progress = {entry.key: entry.text for entry in driver.state_store.entries(run.key, COUNTS_OWNER, 0)}
    spec = driver.core.dags[run.dag_id].spec if run.dag_id in driver.core.dags else None
    places = {task.task_id: place for place, task in enumerate(spec.tasks if spec else ())}
    tries.sort(key=lambda row: (places.get(row.task_id, -1), row.map_index, row.try_number))
    events = [event for row in tries for event in _of_try(run, row, progress.get(state_store.progress(row)))]
    events.sort(key=lambda event: event.at)

    def of_run(at: Micros | None, state: RunState, reason: str | None = None) -> Event:
        return Event(to_datetime(at or run.queued_at), run.dag_id, run.run_id, None, state, 0, reason)

    if run.state is RunState.QUEUED:
        return [*events, of_run(run.queued_at, run.state)]
    events.insert(0, of_run(run.started_at, RunState.RUNNING))
    if run.state in RUN_ENDED and not run.owes_callback:
        events.append(of_run(run.ended_at, run.state, run.reason))
    return events


def progress_event(run: RunRow, row: TaskRow, stored: str) -> Event:
    """`stored` is a JSON list of the time and the value."""
    at, value = json.loads(stored)
    return task_event(run, row, at, TaskState.RUNNING, None, value)


def task_event(
    run: RunRow,
    row: TaskRow,
    at: Micros,
    state: TaskState | None,
    reason: str | None,
    progress: object = None,
) -> Event:
    when = to_datetime(at)
    return Event(
        when, run.dag_id, run.run_id, row.task_id, state, row.try_number, reason, row.map_index, progress
    )


def _of_try(run: RunRow, row: TaskRow, progress: str | None) -> list[Event]:
    events: list[Event] = []
    if row.state is None:
        return events
    at = row.started_at or run.queued_at
    if row.try_number and row.started_at is not None and row.state is not TaskState.QUEUED:
        events.append(task_event(run, row, at, TaskState.RUNNING, None))
    if progress is not None:
        events.append(progress_event(run, row, progress))
        at = max(at, json.loads(progress)[0])
    if row.state is not TaskState.RUNNING:
        events.append(task_event(run, row, max(at, row.ended_at or 0), row.state, row.reason))
    return events
