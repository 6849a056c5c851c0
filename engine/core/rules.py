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
    """How the instances that a task waits for stand. Counting makes a fan-in of N cost N.

    The far ones lie beyond its direct upstream: the setups whose scope it is in, or a teardown's own scope.
    """

    pending: int
    setups: int = 0
    far_pending: int = 0
    succeeded: int = 0
    failed: int = 0
    doomed: int = 0
    skipped: int = 0
    setups_succeeded: int = 0
    setups_skipped: int = 0
    far_failed: int = 0
    far_skipped: int = 0

    def count(self, state: TaskState | None, is_setup: bool, by: int = 1) -> None:
        """Count an instance that has finished, or with `by=-1` take that back."""
        self.pending -= by
        if state is _SUCCESS:
            self.succeeded += by
            self.setups_succeeded += is_setup * by
        elif state is _FAILED:
            self.failed += by
        elif state is DOOM:
            self.doomed += by
        else:
            self.skipped += by
            self.setups_skipped += is_setup * by

    def count_far(self, state: TaskState | None, by: int = 1) -> None:
        self.far_pending -= by
        if state is SKIP:
            self.far_skipped += by
        elif state is not _SUCCESS:
            self.far_failed += by

    def expect(self, more: int, is_setup: bool, is_far: bool) -> None:
        if is_far:
            self.far_pending += more
        else:
            self.pending += more
            self.setups += more * is_setup

    def outlook(self) -> tuple[bool, ...]:
        """All that a rule can tell apart. It changes only a few times, however many instances are counted."""
        return tuple(map(bool, astuple(self)))

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(add, astuple(self), astuple(other)))


Rule = Callable[[Tally], Decision]


def after_setups(rule: Rule, t: Tally) -> Decision:
    """Decide for a task that has far setups. They must all succeed, whatever its rule says."""
    if t.far_failed:
        return DOOM
    if t.far_skipped:
        return SKIP
    return after_scope(rule, t)


def after_scope(rule: Rule, t: Tally) -> Decision:
    """Decide for a teardown. It runs only once all in its scope have finished, in whatever state."""
    decision = rule(t)
    return None if decision is RUN and t.far_pending else decision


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


RULES: dict[TriggerRule, Rule] = {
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
