"""Trigger rules: from a tally of a task's upstream states to a decision."""

from __future__ import annotations

from collections.abc import Callable
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

from ..model.states import TaskState, TriggerRule

Decision = TaskState | None
"""RUN, the state that the task ends in without running, or None to wait."""

RUN = TaskState.SCHEDULED
SKIP = TaskState.SKIPPED
DOOM = TaskState.UPSTREAM_FAILED
_SUCCESS = TaskState.SUCCESS
_FAILED = TaskState.FAILED


class Tally(Struct, gc=False):
    """How the instances directly upstream of a task stand. Counting makes a fan-in of N cost N."""

    pending: int
    setups: int = 0
    far_setups_pending: int = 0
    succeeded: int = 0
    failed: int = 0
    doomed: int = 0
    skipped: int = 0
    setups_succeeded: int = 0
    setups_skipped: int = 0
    far_setup_verdict: Decision = None

    def count(self, state: TaskState | None, is_setup: bool) -> None:
        self.pending -= 1
        if state is _SUCCESS:
            self.succeeded += 1
            self.setups_succeeded += is_setup
        elif state is _FAILED:
            self.failed += 1
        elif state is DOOM:
            self.doomed += 1
        else:
            self.skipped += 1
            self.setups_skipped += is_setup

    def count_far_setup(self, state: TaskState | None) -> None:
        if state is _SUCCESS:
            self.far_setups_pending -= 1
        elif self.far_setup_verdict is not DOOM:
            self.far_setup_verdict = SKIP if state is SKIP else DOOM

    def expect(self, more: int, is_setup: bool, is_far: bool) -> None:
        if is_far:
            self.far_setups_pending += more
        else:
            self.pending += more
            self.setups += more * is_setup

    def outlook(self) -> tuple[object, ...]:
        """All that a rule can tell apart. It changes only a few times, however many instances are counted."""
        counts = (
            self.pending,
            self.far_setups_pending,
            self.succeeded,
            self.failed,
            self.doomed,
            self.skipped,
        )
        return self.far_setup_verdict, *map(bool, counts)

    def __add__(self, other: Tally) -> Tally:
        counts = map(add, astuple(self)[:-1], astuple(other)[:-1])
        verdicts = self.far_setup_verdict, other.far_setup_verdict
        return Tally(*counts, far_setup_verdict=DOOM if DOOM in verdicts else verdicts[0] or verdicts[1])


def _all_success(t: Tally) -> Decision:
    if t.failed or t.doomed:
        return DOOM
    return SKIP if t.skipped else None if t.pending else RUN


def _all_failed(t: Tally) -> Decision:
    return SKIP if t.succeeded or t.skipped else _all_done(t)


def _all_done(t: Tally) -> Decision:
    return None if t.pending else RUN


def _all_skipped(t: Tally) -> Decision:
    return SKIP if t.succeeded or t.failed or t.doomed else _all_done(t)


def _all_done_min_one_success(t: Tally) -> Decision:
    return SKIP if t.skipped else None if t.pending else RUN if t.succeeded else DOOM


def _all_done_setup_success(t: Tally) -> Decision:
    if t.pending or not t.setups or t.setups_succeeded:
        return _all_done(t)
    return SKIP if t.setups_skipped == t.setups else DOOM


def _one_success(t: Tally) -> Decision:
    return RUN if t.succeeded else None if t.pending else DOOM if t.failed or t.doomed else SKIP


def _one_failed(t: Tally) -> Decision:
    return RUN if t.failed or t.doomed else None if t.pending else SKIP


def _one_done(t: Tally) -> Decision:
    return RUN if t.succeeded or t.failed else None if t.pending else SKIP


def _none_failed(t: Tally) -> Decision:
    return DOOM if t.failed or t.doomed else _all_done(t)


def _none_failed_min_one_success(t: Tally) -> Decision:
    return DOOM if t.failed or t.doomed else None if t.pending else RUN if t.succeeded else SKIP


def _none_skipped(t: Tally) -> Decision:
    return SKIP if t.skipped else _all_done(t)


def always(t: Tally) -> Decision:
    return RUN


RULES: dict[TriggerRule, Callable[[Tally], Decision]] = {
    TriggerRule.ALL_SUCCESS: _all_success,
    TriggerRule.ALL_FAILED: _all_failed,
    TriggerRule.ALL_DONE: _all_done,
    TriggerRule.ALL_SKIPPED: _all_skipped,
    TriggerRule.ALL_DONE_MIN_ONE_SUCCESS: _all_done_min_one_success,
    TriggerRule.ALL_DONE_SETUP_SUCCESS: _all_done_setup_success,
    TriggerRule.ONE_SUCCESS: _one_success,
    TriggerRule.ONE_FAILED: _one_failed,
    TriggerRule.ONE_DONE: _one_done,
    TriggerRule.NONE_FAILED: _none_failed,
    TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS: _none_failed_min_one_success,
    TriggerRule.NONE_FAILED_OR_SKIPPED: _none_failed_min_one_success,
    TriggerRule.NONE_SKIPPED: _none_skipped,
    TriggerRule.ALWAYS: always,
    TriggerRule.DUMMY: always,
}
