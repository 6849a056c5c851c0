"""Putting schedules right after the machine's clock was ahead for a while.

A clock that has come back looks just like one that is now wrongly behind, and for that one the right thing is to wait.
The runs tell them apart: a clock that was ahead left a short burst of runs far in the future, and nothing in between.
"""

import logging

from ..core.changes import Changes
from ..core.state import Dag, Run
from ..model.engine_log import log_event
from ..model.errors import counted
from ..model.instants import DAY, Micros, to_datetime
from ..model.states import RUN_ENDED, RunType, TaskState
from .alarms import STEP
from .catalog import Catalog, Entry
from .driver import Driver
from .edits import edit_run_now

_WAITING = (TaskState.UP_FOR_RETRY, TaskState.UP_FOR_RESCHEDULE)


class WrongClock:
    """Looks at each DAG when it has loaded, and at all when the clock is put back."""

    def __init__(self, driver: Driver, catalog: Catalog) -> None:
        self._driver = driver
        self._catalog = catalog
        self._has_stepped_back = False
        driver.events.committed.subscribe(self._on_commit)
        driver.events.dag_loaded.subscribe(self._look_at)
        driver.wall.on_step_back = self._on_step_back

    def _on_step_back(self) -> None:
        self._has_stepped_back = True
        self._driver.wake()

    def _on_commit(self, _: Changes) -> None:
        """Look at every DAG after a step back, now that the store has the runs that were made just before it."""
        if self._has_stepped_back:
            self._has_stepped_back = False
            for entry in self._catalog.entries.values():
                self._look_at(entry.dag)

    def _look_at(self, dag: Dag) -> None:
        now = self._driver.clock.wall()
        self._rewind_schedule(self._catalog.entries[dag.spec.dag_id], now)
        for run in list(dag.running.values()):
            self._bring_waits_forward(run, now)

    def _rewind_schedule(self, entry: Entry, now: Micros) -> None:
        """Have the schedule go on from its last run that was made at the right time."""
        plan = entry.plan
        if plan.cursor is None or plan.cursor[1] <= now + STEP:
            return
        dag_id = entry.dag.spec.dag_id
        history = self._driver.history
        count, first, last = history.scheduled_after(dag_id, now)
        cursor = history.last_scheduled_by(dag_id, now)
        if count and last - first >= (DAY if cursor is None else first - now):
            return  # These are the runs of ordinary days, so it is now that the clock is wrong.
        if not count and (entry.dag.spec.schedule.timetable is None or plan.cursor[0] <= now):
            return  # The user's own timetable may look ahead. With ours, the early runs have been deleted.
        plan.cursor = cursor
        plan.forget()
        self._driver.replan(entry.dag)
        detail = (
            f"The clock was ahead, and {counted(count, 'run')} started too early. The schedule goes on from "
            f"{to_datetime(now):%Y-%m-%d %H:%M} UTC, and a date that ran over a day early runs again when it is due."
        )
        log_event(logging.WARNING, "clock_was_ahead", dag=dag_id, detail=detail)

    def _bring_waits_forward(self, run: Run, now: Micros) -> None:
        """Count the delay before a retry or a poke from now, if it began in the future."""
        has_moved = False
        for task in run.tasks.values():
            row = task.row
            if row.state in _WAITING and row.due_at and row.ended_at and row.ended_at > now + STEP:
                row.due_at -= row.ended_at - now
                row.ended_at = now
                has_moved = True
        if has_moved:
            self._driver.core.tasks.rebuild(run)
            self._driver.wake()


def run_again_if_premature(driver: Driver, dag_id: str, logical_date: Micros, now: Micros) -> None:
    """Clear the scheduled run of a date that is due now, if a wrong clock had it run before its data was there."""
    row = driver.history.run_at(dag_id, logical_date)
    if row is None or row.run_type is not RunType.SCHEDULED or row.state not in RUN_ENDED:
        return
    if row.queued_at > now + DAY and (edit := edit_run_now(driver, row.key)) is not None:
        with edit:
            assert edit.row is not None
            edit.row.queued_at = now
            edit.row.started_at = None
            edit.clear(task for task in edit.tasks if not task.is_surplus)
