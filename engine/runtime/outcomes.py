"""Storing what an attempt has come to: its XComs, its asset events and its task's new state."""

import logging

import msgspec

from ..core.state import TaskInstance
from ..model.assets import Update
from ..model.engine_log import log_event
from ..model.records import Ending, Outcome
from ..store import state_store, writes
from .driver import Driver

_FAILURES = (Ending.FAILED, Ending.FATAL)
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
    elif outcome.ending in _FAILURES:
        _log_failure(task)


def _asset_updates(outlets: tuple[Update, ...], reported: list[Update]) -> list[Update]:
    """A plain update for each outlet that the task said nothing about, then those that it reported."""
    reported_uris = {update.uri for update in reported}
    plain = [Update(outlet.uri, outlet.name) for outlet in outlets if outlet.uri not in reported_uris]
    return plain + reported


def _log_failure(task: TaskInstance) -> None:
    log_event(
        logging.WARNING,
        f"task_{task.row.state}",
        dag=task.run.row.dag_id,
        run=task.run.row.run_id,
        task=task.row.name,
        attempt=task.row.try_number,
        detail=task.row.reason,
    )
