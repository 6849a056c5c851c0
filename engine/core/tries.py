"""What a task's row goes through from one try to the next: beginning, ending, retrying and clearing."""

import hashlib
import math

from ..model.instants import SECOND, Micros, to_datetime
from ..model.records import Ending, Outcome, RunRow, TaskRow
from ..model.specs import TaskSpec
from ..model.states import FINISHED, TaskState
from .changes import Changes
from .state import Node, Run, TaskInstance

CLEARED = "The task was cleared."

# Looking a member up in its enum is slow, and these are on the path of every task.
_SCHEDULED = TaskState.SCHEDULED
_DEFERRED = TaskState.DEFERRED
_FAILED = TaskState.FAILED
_STATE_AFTER = {
    Ending.SUCCESS: TaskState.SUCCESS,
    Ending.SKIPPED: TaskState.SKIPPED,
    Ending.FAILED: _FAILED,
    Ending.FATAL: _FAILED,
    Ending.RESCHEDULED: TaskState.UP_FOR_RESCHEDULE,
    Ending.DEFERRED: _DEFERRED,
    Ending.RESUMED: _SCHEDULED,
    Ending.WITHDRAWN: _SCHEDULED,
}


def begin_try(row: TaskRow, changes: Changes, now: Micros) -> None:
    """Count a new try, and put the last one on record unless a clear has done so."""
    if row.try_number > row.tries_forgiven:
        changes.past_tries.append(row.__copy__())
    row.try_number += 1
    row.started_at = now
    row.due_at = None
    row.skips = None
    row.deferral = None


def follow_version(run: Run, changes: Changes) -> None:
    """Put on record that a run goes on with the version that its DAG is at now."""
    version = run.graph.version
    if version is not None:
        run.row.version = run.graph.used_version = version
        changes.runs[run.row.key] = run.row


def record_outcome(task: TaskInstance, outcome: Outcome, deferral: str | None, now: Micros) -> TaskState:
    """Copy an attempt's outcome into the task's row, and return the state that it leads to."""
    row = task.row
    state = _STATE_AFTER[outcome.ending]
    row.reason = outcome.reason
    row.timed_out = outcome.timed_out
    row.skips = outcome.skips
    row.due_at = outcome.due_at
    row.length = outcome.length
    row.label = outcome.label
    row.ended_at = now
    if state is _SCHEDULED and outcome.ending is Ending.WITHDRAWN:
        # Nothing was done, so the task keeps its deferral.
        if row.awaits_trigger:
            state = _DEFERRED
    else:
        row.deferral = deferral

    if state is _DEFERRED:
        row.due_at = now
        if outcome.deferral is not None and outcome.deferral.awaits is not None:
            state = TaskState.AWAITING_INPUT
            row.due_at = outcome.deferral.deadline
        row.ended_at = None
    elif state is _SCHEDULED:
        row.ended_at = None
    elif state is _FAILED:
        row.due_at = _next_try_at(task, outcome, now)
        if row.due_at is not None:
            return TaskState.UP_FOR_RETRY
    return state


def _next_try_at(task: TaskInstance, outcome: Outcome, now: Micros) -> Micros | None:
    """When a task that has failed is tried again, or None if it is not."""
    row = task.row
    if task.node is None or outcome.ending is Ending.FATAL:
        return None
    if row.try_number > row.tries_forgiven + _retries(task.run, task.node):
        return None
    return outcome.due_at or now + retry_delay(task.node.spec, task.run.row, row.try_number)


def _retries(run: Run, node: Node) -> int:
    return 0 if run.backfill and run.backfill.disable_retry else node.spec.retries


def retry_delay(task: TaskSpec, run: RunRow, try_number: int) -> Micros:
    """How long a task waits after this try has failed."""
    if not task.backoff:
        return task.retry_delay
    try:
        least = max(1, math.ceil(task.retry_delay / SECOND * task.backoff ** (try_number - 1)))
    except OverflowError:
        least = max(1, task.longest_backoff // SECOND)
    # Airflow's jitter: between one and two times the grown delay, and the same whenever it is asked.
    date = None if run.logical_date is None else to_datetime(run.logical_date)
    digest = hashlib.sha1(f"{run.dag_id}#{task.task_id}#{date}#{try_number}".encode(), usedforsecurity=False)
    jitter = int(digest.hexdigest(), 16) % least
    delay = min((least + jitter) * SECOND, task.longest_backoff)
    return min(delay, task.max_retry_delay or delay)


def clear(row: TaskRow, changes: Changes, now: Micros) -> None:
    """Put the latest try on record, and blank the row. The tries so far no longer count against `retries`."""
    if row.try_number > row.tries_forgiven:
        last_try = row.__copy__()
        if row.state not in FINISHED:
            last_try.set_state(_FAILED, row.reason or CLEARED)
            last_try.ended_at = row.ended_at or now
        changes.past_tries.append(last_try)
    row.set_state(None, None)
    row.tries_forgiven = row.try_number
    row.started_at = None
    row.ended_at = None
    row.skips = None
    row.length = None
    row.label = None
    row.version = None
    row.leader = None
