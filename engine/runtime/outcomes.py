"""Storing what an attempt has come to: its XComs, its asset events and its task's new state."""

import logging
from contextvars import Context

import msgspec

from ..core.state import TaskInstance
from ..executors.infrastructure import Infrastructure
from ..model.assets import Update
from ..model.callers import restore_caller
from ..model.engine_log import log_event
from ..model.records import Ending, Outcome
from ..model.states import TaskState
from ..store import state_store, writes
from .driver import Driver

FAILED_ENDINGS = (Ending.FAILED, Ending.FATAL)
_RESCHEDULED = Ending.RESCHEDULED  # On Python 3.11 each use of an enum's member is a call.


def store_outcome(driver: Driver, task: TaskInstance, attempt: int, outcome: Outcome) -> None:
    """Hand the outcome of a task's current attempt to the core. All of it goes into one commit."""
    if outcome.label is not None:
        outcome.label = driver.masker.mask(outcome.label)
    if outcome.xcoms:
        driver.xcoms.put(task.row, outcome.xcoms)
    if task.node and (task.node.spec.outlets or outcome.updates) and outcome.ending is Ending.SUCCESS:
        for update in _asset_updates(task.node.spec.outlets, outcome.updates or []):
            driver.assets.add(update, task.run.row, task.row)

    sealed_deferral = None
    if outcome.deferral is not None:
        sealed_deferral = driver.vault.seal(msgspec.json.encode(outcome.deferral))
    driver.core.tasks.attempt_ended(task, attempt, outcome, driver.clock.wall(), sealed_deferral)
    if (
        outcome.deferral
        and outcome.deferral.awaits
        and driver.inputs.has_come(task.row, outcome.deferral.awaits)
    ):
        driver.core.tasks.input_given(task)

    if outcome.ending is _RESCHEDULED:
        driver.write(writes.IncrementCount(task.row.run, state_store.reschedules(task.row)))


def _asset_updates(outlets: tuple[Update, ...], reported: list[Update]) -> list[Update]:
    """A plain update for each outlet that the task said nothing about, then those that it reported."""
    reported_uris = {update.uri for update in reported}
    plain = [Update(outlet.uri, outlet.name) for outlet in outlets if outlet.uri not in reported_uris]
    return plain + reported


def log_failure(task: TaskInstance, error: BaseException | None, infra: Infrastructure) -> None:
    """Log a failed try in the context of its run's caller, so that an error tracker can tell whose it is."""
    scope = Context()
    if (caller := task.run.row.caller) is not None:
        scope.run(restore_caller, caller, infra.context_vars)
    scope.run(
        log_event,
        logging.ERROR if task.row.state is TaskState.FAILED else logging.WARNING,
        f"task_{task.row.state}",
        dag=task.run.row.dag_id,
        run=task.run.row.run_id,
        task=task.row.name,
        attempt=task.row.try_number,
        detail=task.row.reason,
        exc_info=error,
    )
