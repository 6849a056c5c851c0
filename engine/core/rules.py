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
    """Those that are upstream_failed."""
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
        """Wait for this many more instances."""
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


def after_setups(rule: Rule, tally: Tally) -> Decision:
    """Decide for a task that has far setups. They must all succeed, whatever its rule says."""
    if tally.far_failed:
        return DOOM
    if tally.far_skipped:
        return SKIP
    return after_scope(rule, tally)


def after_scope(rule: Rule, tally: Tally) -> Decision:
    """Decide for a teardown. It runs only once all in its scope have finished, in whatever state."""
    decision = rule(tally)
    return None if decision is RUN and tally.far_pending else decision


def _all_success(tally: Tally) -> Decision:
    if tally.failed or tally.doomed:
        return DOOM
    if tally.skipped:
        return SKIP
    if tally.pending:
        return None
    return RUN


def _all_failed(tally: Tally) -> Decision:
    return SKIP if tally.succeeded or tally.skipped else _all_done(tally)


def _all_done(tally: Tally) -> Decision:
    return None if tally.pending else RUN


def _all_skipped(tally: Tally) -> Decision:
    return SKIP if tally.succeeded or tally.failed or tally.doomed else _all_done(tally)


def _all_done_min_one_success(tally: Tally) -> Decision:
    if tally.skipped:
        return SKIP
    if tally.pending:
        return None
    if tally.succeeded:
        return RUN
    return DOOM


def _all_done_setup_success(tally: Tally) -> Decision:
    if tally.pending or not tally.setups or tally.setups_succeeded:
        return _all_done(tally)
    return SKIP if tally.setups_skipped == tally.setups else DOOM


def _one_success(tally: Tally) -> Decision:
    if tally.succeeded:
        return RUN
    if tally.pending:
        return None
    if tally.failed or tally.doomed:
        return DOOM
    return SKIP


def _one_failed(tally: Tally) -> Decision:
    if tally.failed or tally.doomed:
        return RUN
    if tally.pending:
        return None
    return SKIP


def _one_done(tally: Tally) -> Decision:
    if tally.succeeded or tally.failed:
        return RUN
    if tally.pending:
        return None
    return SKIP


def _none_failed(tally: Tally) -> Decision:
    return DOOM if tally.failed or tally.doomed else _all_done(tally)


def _none_failed_min_one_success(tally: Tally) -> Decision:
    if tally.failed or tally.doomed:
        return DOOM
    if tally.pending:
        return None
    if tally.succeeded:
        return RUN
    return SKIP


def _none_skipped(tally: Tally) -> Decision:
    return SKIP if tally.skipped else _all_done(tally)


def always(tally: Tally) -> Decision:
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
