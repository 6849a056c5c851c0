"""Backfills: each is a stored cursor over a range of dates, whose runs are made only as there is room."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Iterable
from itertools import count

from ..core.changes import RunEnded
from ..core.state import Run
from ..executors.infrastructure import Infrastructure
from ..model.errors import AirflowBadRequest, TideloopError
from ..model.instants import Micros
from ..model.records import (
    BackfillRow,
    BackfillSpec,
    BackfillState,
    Reprocess,
    RunRow,
    Slot,
    TaskKey,
    TaskRow,
)
from ..model.states import FAILURES, FINISHED, RunState, RunType
from ..store.batch import Batch
from ..timetables.base import Bounds, Span
from .catalog import Catalog, Entry
from .driver import Driver
from .edits import RunEdit, edit_run_now
from .planner import CHUNK, Planner

MOST_DATES = 2_000_000
_DATES_PER_CYCLE = 63
UNFINISHED = (BackfillState.RUNNING, BackfillState.PAUSED)


class Backfill:
    """A backfill that this engine is driving: its next dates, and its runs that are under way."""

    def __init__(self, row: BackfillRow, entry: Entry, marks: list[Span | None] | None) -> None:
        self.row = row
        self.entry = entry
        self.marks = marks
        """For each chunk of dates still to come, the slot before it. None until the range has been surveyed."""
        self.slots: deque[Slot] = deque()
        self.runs: dict[int, Run] = {}
        self.is_fetching = False

    @property
    def has_given_up(self) -> bool:
        return self.row.failed > 0 and not self.row.spec.continue_on_failures


class Backfills:
    def __init__(self, infra: Infrastructure, driver: Driver, catalog: Catalog, planner: Planner) -> None:
        self.active: dict[int, Backfill] = {}
        self._infra = infra
        self._catalog = catalog
        self._planner = planner
        self._driver = driver
        self._keys = count(max((row.key for row in self._driver.history.backfills()), default=0) + 1)
        self._changed: dict[int, BackfillRow] = {}
        """The rows for the next commit."""
        self._touched: dict[int, BackfillRow] = {}
        """Every row that this engine has changed. The store may be behind on them."""

    async def chunks(self, entry: Entry, spec: BackfillSpec) -> AsyncGenerator[list[Slot]]:
        """Yield the slots of the range in chunks, oldest first."""
        last = None
        seen = 0
        while chunk := await self._chunk(entry, spec, last):
            seen += len(chunk)
            if seen > MOST_DATES or (seen == CHUNK and _is_far_too_long(chunk, spec)):
                raise AirflowBadRequest(
                    f"The range has over {MOST_DATES:,} dates. Split it into several backfills."
                )
            yield chunk
            if len(chunk) < CHUNK:
                return
            last = chunk[-1][:2]

    async def create(self, entry: Entry, spec: BackfillSpec) -> BackfillRow:
        marks, total = await self._survey(entry, spec)
        if not total:
            raise AirflowBadRequest(
                f"The schedule of the DAG {entry.dag.spec.dag_id!r} has no run in that range."
            )
        row = BackfillRow(next(self._keys), entry.dag.spec.dag_id, spec, self._driver.clock.wall(), total)
        self.active[row.key] = Backfill(row, entry, marks)
        self._touch(row)
        return row

    def resume_all(self) -> None:
        for row in self._driver.history.backfills():
            if row.state in UNFINISHED:
                self.take_up(row)

    def latest(self, stored: BackfillRow) -> BackfillRow:
        """Return the row with the changes that are not committed yet. Decide by this one: it may have ended."""
        return self._touched.get(stored.key, stored)

    def take_up(self, row: BackfillRow) -> Backfill:
        """Go on with a stored backfill. Its runs may have ended after its counts were last stored."""
        if row.key not in self.active:
            entry = self._catalog.find(row.dag_id)
            assert entry is not None, "a DAG's backfills are deleted with it"
            backfill = Backfill(row, entry, None)
            self.active[row.key] = backfill
            row.succeeded = self._driver.history.count_backfill_runs(row, RunState.SUCCESS)
            row.failed = self._driver.history.count_backfill_runs(row, RunState.FAILED)
            for run in [*entry.dag.running.values(), *entry.dag.queued.values()]:
                if run.row.backfill == row.key:
                    self._adopt(backfill, run)
            self._driver.wake()
        return self.active[row.key]

    def store(self, row: BackfillRow, state: BackfillState) -> None:
        """Pause or unpause a backfill that this engine is not driving."""
        row.state = state
        self._touch(row)

    def set_state(self, backfill: Backfill, state: BackfillState, reason: str | None = None) -> None:
        """Change the state of a backfill that this engine is driving. One that ends lets go of its runs."""
        core = self._driver.core
        now = self._driver.clock.wall()
        row = backfill.row
        row.state = state
        row.reason = reason
        self._touch(row)
        if state in UNFINISHED:
            return
        row.ended_at = now
        del self.active[row.key]
        for run in backfill.runs.values():
            if state is BackfillState.CANCELLED and run.row.state is RunState.QUEUED:
                core.mark_run(run, RunState.FAILED, "cancelled with its backfill", now)
            elif state is not BackfillState.CANCELLED:  # what a cancelled one has started is left to finish
                core.set_backfill(run, None)

    def run_ended(self, run: RunRow) -> None:
        """Count a run's end towards its backfill, once."""
        backfill = None if run.backfill is None else self.active.get(run.backfill)
        if backfill is None or backfill.runs.pop(run.key, None) is None:
            return
        backfill.row.succeeded += run.state is RunState.SUCCESS
        backfill.row.failed += run.state is RunState.FAILED
        self._touch(backfill.row)

    def plan(self, now: Micros, batch: Batch) -> None:
        """Create the runs that there is room for, and add the backfills' progress to the same commit."""
        if self.active and self._driver.core.starting:
            # Heard before they are committed, so that an end and the next start share a commit.
            for effect in self._driver.core.tasks.changes.effects:
                if isinstance(effect, RunEnded):
                    self.run_ended(effect.row)
            for backfill in list(self.active.values()):
                if backfill.row.state is BackfillState.RUNNING and backfill.entry.dag.loaded:
                    self._advance(backfill, now)
        if self._changed:
            batch.backfills = list(self._changed.values())
            self._changed = {}

    def _advance(self, backfill: Backfill, now: Micros) -> None:
        """Start the dates that there is room for, fetch more, and end the backfill if nothing is left to do."""
        row = backfill.row
        slots = backfill.slots
        window = row.spec.max_active_runs or backfill.entry.dag.spec.max_active_runs
        admitted = 0
        while slots and len(backfill.runs) < window and not backfill.has_given_up:
            if admitted == _DATES_PER_CYCLE or not self._admit(backfill, slots[0], now):
                self._driver.wake()
                return
            admitted += 1
            row.cursor = slots.popleft().start
            self._changed[row.key] = row
        needs_more = len(slots) < CHUNK // 2 and backfill.marks != []
        if needs_more and not (backfill.is_fetching or backfill.has_given_up):
            backfill.is_fetching = True
            self._infra.work(self._fetch(backfill))
        if backfill.runs:
            self._fail_if_stuck(backfill)
        elif backfill.has_given_up or not (slots or backfill.is_fetching):
            has_failed = row.failed or row.already_failed
            self.set_state(backfill, BackfillState.FAILED if has_failed else BackfillState.SUCCESS)

    def _fail_if_stuck(self, backfill: Backfill) -> None:
        """Fail a backfill whose started runs all wait on a past that none of its other runs can change."""
        started = [run for run in backfill.runs.values() if run.row.state is not RunState.QUEUED]
        if not started or not all(run.is_stuck_on_past for run in started):
            return
        if not _is_earliest(started, backfill.runs.values()):
            return
        if self._has_uncommitted_changes(backfill):
            self._driver.wake()
        else:
            reason = "What is left depends on a past that has not succeeded."
            self.set_state(backfill, BackfillState.FAILED, reason)

    def _has_uncommitted_changes(self, backfill: Backfill) -> bool:
        """Tell whether a change is on its way to the store. The past is read from there, so it may free a task."""
        changes = self._driver.core.tasks.changes
        return any(row.dag_id == backfill.row.dag_id for row in changes.runs.values()) or any(
            row.run in backfill.runs for row in changes.tasks.values()
        )

    def _admit(self, backfill: Backfill, slot: Slot, now: Micros) -> bool:
        """Deal with one date. False if that has to wait for the commit under way."""
        history = self._driver.history
        planner = self._planner
        dag_id = backfill.row.dag_id
        run_id = planner.run_id(backfill.entry.dag.spec, RunType.BACKFILL_JOB, slot)
        if planner.is_uncommitted(dag_id, slot.start) or planner.is_uncommitted(dag_id, run_id):
            return False
        is_free = history.is_free(dag_id, slot.start, run_id)
        old = None if is_free else history.run_at(dag_id, slot.start)
        if old is None:
            key = planner.take_key()
            self._add_run(backfill, key, run_id if is_free else f"{run_id}__{key}", slot, now)
            return True
        edit = edit_run_now(self._driver, old.key)
        if edit is None:
            return False
        with edit:
            self._reuse_run(backfill, old, edit)
        return True

    def _add_run(self, backfill: Backfill, key: int, run_id: str, slot: Slot, now: Micros) -> None:
        entry = backfill.entry
        spec = backfill.row.spec
        excluded = None if spec.task_ids is None else sorted(entry.dag.nodes.keys() - set(spec.task_ids))
        row = RunRow(
            key,
            backfill.row.dag_id,
            run_id,
            RunType.BACKFILL_JOB,
            slot.start,
            *slot,
            now,
            spec.conf,
            excluded=excluded,
            backfill=backfill.row.key,
        )
        backfill.runs[key] = self._planner.add(entry.plan, row, spec)

    def _reuse_run(self, backfill: Backfill, old: RunRow, edit: RunEdit) -> None:
        """Take over the run that a date has already, or only count it if there is nothing to do."""
        row = backfill.row
        spec = row.spec
        active = edit.active
        if active is not None and (active.backfill is not None or active.row.is_test):
            row.already_done += 1  # Someone else is seeing to it.
            return
        again = [] if active else to_run_again(spec, old, edit.tasks, backfill.entry.dag.nodes)
        if again is None:
            wanted = (task for task in edit.tasks if spec.task_ids is None or task.task_id in spec.task_ids)
            if old.state is RunState.FAILED and any(task.state in FAILURES for task in wanted):
                row.already_failed += 1
            else:
                row.already_done += 1
            return
        run = edit.take_up()
        if run is None:
            return
        still_excluded = [
            name for name in run.row.excluded or () if spec.task_ids and name not in spec.task_ids
        ]
        run.row.excluded = still_excluded or None
        if active is None and spec.conf != "{}":
            run.row.conf = spec.conf
        self._adopt(backfill, run)
        if again:
            edit.set_states(dict.fromkeys(again))

    def _adopt(self, backfill: Backfill, run: Run) -> None:
        """Make an active run part of a backfill."""
        run.row.backfill = backfill.row.key
        backfill.runs[run.row.key] = run
        self._driver.core.set_backfill(run, backfill.row.spec)
        if not self._catalog.scheduling and not run.is_recovered:
            self._driver.core.recover(run, self._driver.clock.wall())

    async def _fetch(self, backfill: Backfill) -> None:
        """Work out the next chunk of dates. A timetable that fails ends the backfill."""
        row = backfill.row
        try:
            if backfill.marks is None:
                backfill.marks, _ = await self._survey(backfill.entry, row.spec)
            if backfill.marks:
                chunk = await self._chunk(backfill.entry, row.spec, backfill.marks.pop())
                direction = -1 if row.spec.backwards else 1
                backfill.slots += [
                    slot
                    for slot in chunk[::direction]
                    if row.cursor is None or (slot.start - row.cursor) * direction > 0
                ]
        except TideloopError as error:
            if row.key in self.active:
                self.set_state(backfill, BackfillState.FAILED, str(error))
        backfill.is_fetching = False

    async def _survey(self, entry: Entry, spec: BackfillSpec) -> tuple[list[Span | None], int]:
        """Go through the range. Return its marks, with the next to use last, and its number of dates."""
        marks: list[Span | None] = [None]
        total = 0
        async for chunk in self.chunks(entry, spec):
            marks.append(chunk[-1][:2])
            total += len(chunk)
        return marks[:-1] if spec.backwards else marks[-2::-1], total

    async def _chunk(self, entry: Entry, spec: BackfillSpec, last: Span | None) -> list[Slot]:
        chunk = await self._planner.slots(entry, last, Bounds(spec.start, spec.end, True))
        return [slot for slot in chunk if slot.start <= spec.end]  # a user's timetable may ignore the end

    def _touch(self, row: BackfillRow) -> None:
        self._changed[row.key] = row
        self._touched[row.key] = row
        self._driver.wake()


def to_run_again(
    spec: BackfillSpec, run: RunRow, rows: list[TaskRow], task_ids: Iterable[str]
) -> list[TaskKey] | None:
    """Choose the tasks of an ended run to clear.

    None means that the run is left alone. An empty list means that it only has tasks that have yet to run.
    """
    wanted = set(task_ids if spec.task_ids is None else spec.task_ids)
    states = {row.key: row.state for row in rows if row.task_id in wanted and not row.is_surplus}
    if spec.reprocess is Reprocess.COMPLETED:
        return list(states)
    if spec.reprocess is Reprocess.FAILED and run.state is RunState.FAILED:
        return list(states)
    failed = [name for name, state in states.items() if state in FAILURES]
    if spec.reprocess is Reprocess.FAILED_TASKS and failed:
        return failed
    were_excluded = wanted.intersection(run.excluded or ())
    have_no_row = spec.task_ids and wanted - {row.task_id for row in rows}
    is_unfinished = any(state not in FINISHED for state in states.values())
    return [] if were_excluded or have_no_row or is_unfinished else None


def _is_far_too_long(first: list[Slot], spec: BackfillSpec) -> bool:
    """Tell from the first chunk's pace whether the range is so far over the limit that it need not be counted."""
    return (spec.end - spec.start) * len(first) > 100 * MOST_DATES * (first[-1].start - first[0].start)


def _is_earliest(started: list[Run], runs: Iterable[Run]) -> bool:
    return min(run.date for run in started) == min(run.date for run in runs)
