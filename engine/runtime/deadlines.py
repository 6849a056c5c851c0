"""Deadline alerts. A run's deadlines are stored in the commit that creates it, and each is checked once."""

import logging
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from ..core.changes import Changes
from ..core.state import Dag
from ..model.deadlines import DeadlineRow, DeadlineSpec, DeadlineState, Reference
from ..model.engine_log import log_event
from ..model.instants import Micros, to_datetime
from ..model.records import Order, RunRow
from ..model.states import RUN_ENDED, RunState
from ..store import writes
from .checks import Checks
from .dispatch import Dispatcher


class Deadlines:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._driver = dispatcher.driver
        self._history = self._driver.history
        self._checks = Checks(dispatcher)
        self._specs: dict[str, tuple[DeadlineSpec, ...]] = {}
        """Those of each DAG that has or has had some."""
        self._driver.events.committing.subscribe(self._hear)
        self._driver.events.dag_loaded.subscribe(self._follow)

    def _follow(self, dag: Dag) -> None:
        """Take up the stored deadlines of a DAG that has loaded."""
        dag_id = dag.spec.dag_id
        if not (dag.spec.deadlines or dag_id in self._specs):
            return
        self._specs[dag_id] = dag.spec.deadlines
        for deadline in self._history.pending_deadlines(dag_id):
            if not self._checks.has(deadline.run, deadline.number):
                self._watch(deadline)

    def _hear(self, changes: Changes) -> None:
        """Add to a commit what its runs' changes mean for their deadlines."""
        if not self._specs:
            return
        for row in changes.runs.values():
            specs = self._specs.get(row.dag_id)
            if not specs or row.is_test:
                continue
            stored = self._history.run_by_key(row.key)
            if stored is None:
                for deadline in self._new_deadlines(row, specs):
                    self._add(row, deadline)
            elif row.state is RunState.SUCCESS or (stored.state in RUN_ENDED and row.state not in RUN_ENDED):
                for deadline in self._changed_deadlines(row, specs):
                    self._driver.write(writes.SaveDeadline(deadline))
                    self._watch(deadline)

    def _add(self, row: RunRow, deadline: DeadlineRow) -> None:
        if _is_met(row, deadline):  # A run with nothing to do ends in the commit that creates it.
            deadline = replace(deadline, state=DeadlineState.MET)
        self._driver.write(writes.AddDeadline(deadline))
        self._watch(deadline)

    def _new_deadlines(self, row: RunRow, specs: tuple[DeadlineSpec, ...]) -> Iterator[DeadlineRow]:
        for number, spec in enumerate(specs):
            since = self._since(row, spec)
            if since is not None or spec.reference is Reference.CUSTOM:
                yield _counted_from(since, spec, DeadlineRow(row.key, number, spec.name, None, None))
            elif spec.reference is Reference.LOGICAL_DATE:
                detail = (
                    "The run has no logical date, so it has no deadline. Use DAGRUN_QUEUED_AT for such runs."
                )
                log_event(logging.WARNING, "deadline_skipped", dag=row.dag_id, run=row.run_id, detail=detail)

    def _changed_deadlines(self, row: RunRow, specs: tuple[DeadlineSpec, ...]) -> Iterator[DeadlineRow]:
        """A success meets the deadlines that are still ahead. A clear moves those that count from the queue."""
        now = self._driver.clock.wall()
        ahead = self._checks.call_off(row.key, row.ended_at or now)
        for deadline in self._history.deadlines(row.key):
            if deadline.number not in ahead:
                continue
            spec = specs[deadline.number] if deadline.number < len(specs) else None
            if row.state is RunState.SUCCESS:
                yield replace(deadline, state=DeadlineState.MET)
            elif spec is not None and spec.reference is Reference.QUEUED_AT:
                yield _counted_from(now, spec, deadline)
            else:
                yield deadline

    def _since(self, row: RunRow, spec: DeadlineSpec) -> Micros | None:
        match spec.reference:
            case Reference.LOGICAL_DATE:
                return row.logical_date
            case Reference.QUEUED_AT:
                return row.queued_at
            case Reference.FIXED:
                return spec.fixed_at
            case Reference.AVERAGE_RUNTIME:
                took = self._history.successful_durations(row.dag_id, spec.max_runs)
                return row.queued_at + sum(took) // len(took) if len(took) >= spec.min_runs else None
            case Reference.CUSTOM:
                return None

    def _watch(self, deadline: DeadlineRow) -> None:
        """Have a pending deadline checked at its time, or at once if that has yet to be worked out."""
        if deadline.state is DeadlineState.PENDING:
            self._checks.set(
                deadline.run, deadline.number, deadline.due_at or 0, partial(self._check, deadline)
            )

    def _check(self, deadline: DeadlineRow) -> None:
        if self._driver.is_dirty(deadline.run):  # The store is about to hear how the run stands.
            self._driver.committed().add_done_callback(
                lambda commit: commit.exception() or self._check(deadline)
            )
            return
        row = self._history.run_by_key(deadline.run)
        if row is None or not self._specs.get(row.dag_id):
            self._end(deadline, DeadlineState.VOID)
            return
        order = Order(row, None, callbacks_only=True, deadline=deadline)
        if deadline.due_at is None:
            self._checks.notify(order, partial(self._take_time, deadline))
        elif _is_met(row, deadline):
            self._end(deadline, DeadlineState.MET)
        else:
            due = to_datetime(deadline.due_at).isoformat(timespec="seconds")
            log_event(logging.WARNING, "deadline_missed", dag=row.dag_id, run=row.run_id, due=due)
            self._checks.notify(order, partial(self._end, deadline, DeadlineState.MISSED))

    def _take_time(self, asked: DeadlineRow) -> None:
        """Go on with the time that a job has stored for a deadline, once the job has ended."""
        deadline = next(
            (each for each in self._history.deadlines(asked.run) if each.number == asked.number), asked
        )
        if deadline.due_at is None:
            self._end(deadline, DeadlineState.VOID)
        else:
            self._watch(deadline)

    def _end(self, deadline: DeadlineRow, state: DeadlineState) -> None:
        self._checks.done(deadline.run, deadline.number, writes.SaveDeadline(replace(deadline, state=state)))


def _is_met(row: RunRow, deadline: DeadlineRow) -> bool:
    return (
        row.state is RunState.SUCCESS
        and deadline.due_at is not None
        and (row.ended_at or 0) <= deadline.due_at
    )


def _counted_from(since: Micros | None, spec: DeadlineSpec, deadline: DeadlineRow) -> DeadlineRow:
    due_at = None if since is None or spec.interval is None else since + spec.interval
    return replace(deadline, since=since, due_at=due_at)
