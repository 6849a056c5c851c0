"""Backfills: each is a stored cursor over a range of dates, whose runs are made only as there is room."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from ..core.changes import Changes, RunEnded
from ..core.state import Run
from ..executors.infrastructure import Infrastructure
from ..model.backfills import UNFINISHED
from ..model.errors import AirflowBadRequest, TideloopError
from ..model.instants import Micros
from ..model.records import BackfillRow, BackfillSpec, BackfillState, RunRow, Slot
from ..model.states import RunState, RunType
from ..store.batch import Batch
from ..timetables.base import Span
from .backfill_dates import LeftAlone, Survey, chunk_after, survey, to_run_again
from .backfill_rows import BackfillRows
from .catalog import Catalog, Entry
from .driver import Driver
from .edits import RunEdit, active_run, edit_run_now
from .planner import CHUNK, Planner

_DATES_PER_CYCLE = 63
_DAG_IS_PAUSED = "It waits until its DAG is unpaused."


class Backfill:
    """A backfill that this engine is driving: its next dates, and its runs that are under way."""

    def __init__(self, row: BackfillRow, entry: Entry, marks: list[Span | None] | None) -> None:
        self.row = row
        self.entry = entry
        self.marks = marks
        """For each chunk of dates still to come, the slot before it. None until the range has been surveyed."""
        self.slots: deque[Slot] = deque()
        self.runs: dict[int, Run] = {}
        self.awaited: Run | None = None
        """The run at its next date, which another backfill or a test has yet to finish."""
        self.is_fetching = False
        self.is_watched = False
        """Someone waits for its end, so even an engine that schedules nothing runs it."""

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
        self.rows = BackfillRows(driver)

    def create(self, entry: Entry, spec: BackfillSpec, dates: Survey) -> BackfillRow:
        """Begin a backfill over a range that has been surveyed."""
        row = BackfillRow(
            self.rows.take_key(), entry.dag.spec.dag_id, spec, self._driver.clock.wall(), dates.total
        )
        self.active[row.key] = Backfill(row, entry, dates.marks)
        self._touch(row)
        return row

    def resume_all(self) -> None:
        for row in self._driver.history.backfills():
            if row.state in UNFINISHED:
                self.take_up(self.latest(row))

    def latest(self, stored: BackfillRow) -> BackfillRow:
        """Return the row with the changes that are not committed yet. Decide by this one: it may have ended."""
        return self.rows.latest(stored)

    def unfinished(self, dag_id: str) -> list[BackfillRow]:
        """List a DAG's backfills that are running or paused, as they are now."""
        rows = {row.key: self.latest(row) for row in self._driver.history.backfills(dag_id)}
        rows |= {key: each.row for key, each in self.active.items() if each.row.dag_id == dag_id}
        return [row for row in rows.values() if row.state in UNFINISHED]

    def ignores_pause(self, run: RunRow) -> bool:
        """Tell whether a run belongs to a backfill that goes ahead though its DAG is paused."""
        backfill = None if run.backfill is None else self.active.get(run.backfill)
        return backfill is not None and backfill.row.spec.while_paused

    def take_up(self, row: BackfillRow) -> Backfill:
        """Go on with a stored backfill."""
        if row.key not in self.active:
            entry = self._catalog.find(row.dag_id)
            assert entry is not None, "a DAG's backfills are deleted with it"
            backfill = Backfill(row, entry, None)
            self.active[row.key] = backfill
            for run in _runs_of(entry):
                if run.row.backfill == row.key:
                    self._adopt(backfill, run)
            self._touch(row)
        return self.active[row.key]

    def watch(self, row: BackfillRow) -> None:
        """Go on with a stored backfill whose end someone waits for."""
        backfill = self.take_up(row)
        backfill.is_watched = True
        for run in backfill.runs.values():
            self._drive(backfill, run)
        self._driver.wake()

    def store(self, row: BackfillRow, state: BackfillState) -> None:
        """Pause or unpause a backfill that this engine is not driving."""
        row.state = state
        row.reason = None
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
            for run in backfill.runs.values():
                self._drive(backfill, run)
            return
        row.ended_at = now
        del self.active[row.key]
        for run in backfill.runs.values():
            if state is BackfillState.CANCELLED and run.row.state is RunState.QUEUED:
                # Its tasks keep their lack of a state, which tells a later backfill that they have yet to run.
                core.end_run(run, RunState.FAILED, "cancelled with its backfill", now)
            elif state is not BackfillState.CANCELLED:  # what a cancelled one has started is left to finish
                core.set_backfill(run, None)

    def set_while_paused(self, row: BackfillRow, while_paused: bool) -> None:
        """Say whether a backfill goes ahead while its DAG is paused. `set_state` applies that to its runs."""
        row.spec = replace(row.spec, while_paused=while_paused)
        self._touch(row)

    def stop_with_dag(self, entry: Entry) -> list[int]:
        """Have the backfills of a DAG that is being paused wait for it. Return the ids of those that were running."""
        rows = self.unfinished(entry.dag.spec.dag_id)
        running = [row for row in rows if row.state is BackfillState.RUNNING]
        for row in rows:
            self.set_while_paused(row, False)
        for row in running:
            row.reason = _DAG_IS_PAUSED
        for run in _runs_of(entry):
            if run.backfill is not None:
                self._driver.core.set_backfill(run, replace(run.backfill, while_paused=False), run.is_held)
        return [row.key for row in running]

    def run_ended(self, run: RunRow) -> None:
        """Give up a run's place among those that its backfill has under way."""
        backfill = None if run.backfill is None else self.active.get(run.backfill)
        if backfill is None or (known := backfill.runs.get(run.key)) is None:
            return
        if known.row is run:  # Otherwise it has been cleared since.
            del backfill.runs[run.key]
            self._driver.wake()

    def plan(self, now: Micros, batch: Batch) -> None:
        """Create the runs that there is room for, and add the backfills' progress to the same commit."""
        self.rows.join(batch)
        if not self.active:
            return
        self._hear(self._driver.core.tasks.changes)
        for backfill in list(self.active.values()) if self._driver.core.starting else ():
            if backfill.row.state is BackfillState.RUNNING and backfill.entry.dag.loaded:
                self._advance(backfill, now)

    def _hear(self, changes: Changes) -> None:
        """Take in what has ended or been cleared. It is heard before its commit, which the next start then shares."""
        self.rows.count(changes)
        for effect in changes.effects:
            if isinstance(effect, RunEnded):
                self.run_ended(effect.row)
        for key, row in list(changes.runs.items()):
            backfill = None if row.backfill is None else self.active.get(row.backfill)
            run = backfill and active_run(self._driver, key)
            if backfill and run and backfill.runs.get(key) is not run:
                self._adopt(backfill, run)

    def _advance(self, backfill: Backfill, now: Micros) -> None:
        """Start the dates that there is room for, fetch more, and end the backfill if nothing is left to do."""
        row = backfill.row
        slots = backfill.slots
        is_held = backfill.entry.is_paused and not row.spec.while_paused
        backfill.awaited = None
        if not is_held and not self._admit_all(backfill, now):
            self._driver.wake()
            return
        needs_more = len(slots) < CHUNK // 2 and backfill.marks != []
        if needs_more and not (backfill.is_fetching or backfill.has_given_up):
            backfill.is_fetching = True
            self._infra.work(self._fetch(backfill))
        if not backfill.runs and (backfill.has_given_up or not (slots or backfill.is_fetching)):
            has_failed = row.failed or row.already_failed
            self.set_state(backfill, BackfillState.FAILED if has_failed else BackfillState.SUCCESS)
            return
        reason = _DAG_IS_PAUSED if is_held else None
        if backfill.awaited is not None:
            reason = f"It waits for the run {backfill.awaited.row.run_id}, which was already under way."
        if reason != row.reason:
            row.reason = reason
            self.rows.touch(row)
        self._fail_if_stuck(backfill)

    def _admit_all(self, backfill: Backfill, now: Micros) -> bool:
        """Deal with as many dates as there is room for. False if the next cycle has to go on with that."""
        row = backfill.row
        slots = backfill.slots
        window = row.spec.max_active_runs or backfill.entry.dag.spec.max_active_runs
        admitted = 0
        while slots and len(backfill.runs) < window and not backfill.has_given_up:
            if admitted == _DATES_PER_CYCLE or not self._admit(backfill, slots[0], now):
                return backfill.awaited is not None
            admitted += 1
            row.cursor = slots.popleft().start
            self.rows.touch(row)
        return True

    def _fail_if_stuck(self, backfill: Backfill) -> None:
        """Fail a backfill whose started runs all wait on a past that none of its other runs can change."""
        runs = [*backfill.runs.values(), *filter(None, [backfill.awaited])]
        started = [run for run in runs if run.row.state is not RunState.QUEUED]
        if not started or not all(run.is_stuck_on_past for run in started):
            return
        if not _is_earliest(started, runs):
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
        """Deal with one date. False if that has to wait for the commit under way, or for the `awaited` run."""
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
            run = edit.active
            if run is None or not (run.row.is_test or run.row.backfill not in (None, backfill.row.key)):
                self._reuse_run(backfill, old, edit)
                return True
        # What becomes of this date is known only once that run has ended. If it stands still, it is helped on.
        backfill.awaited = run
        if not run.is_allowed:
            self._drive(backfill, run)
        return False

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
        backfill.runs[key] = self._planner.add(entry.plan, row, self._spec_for_runs(backfill))
        self.rows.add_run(backfill.row, row)

    def _reuse_run(self, backfill: Backfill, old: RunRow, edit: RunEdit) -> None:
        """Take over the run that a date has already, or only count it if there is nothing to do."""
        row = backfill.row
        spec = row.spec
        active = edit.active
        again = [] if active else to_run_again(spec, old, edit.tasks, backfill.entry.dag.nodes)
        if isinstance(again, LeftAlone):
            row.already_done += again is LeftAlone.DONE
            row.already_failed += again is LeftAlone.FAILED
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
        self._drive(backfill, run)

    def _drive(self, backfill: Backfill, run: Run) -> None:
        """Have a run go by a backfill's options."""
        core = self._driver.core
        core.set_backfill(run, self._spec_for_runs(backfill), backfill.row.state is BackfillState.PAUSED)
        if not self._catalog.scheduling and not run.is_recovered:
            core.recover(run, self._driver.clock.wall())

    def _spec_for_runs(self, backfill: Backfill) -> BackfillSpec:
        """To an engine that schedules nothing, every DAG is as good as paused. A watched backfill runs anyway."""
        spec = backfill.row.spec
        is_only_offline = not (self._catalog.scheduling or backfill.entry.is_paused)
        return replace(spec, while_paused=True) if backfill.is_watched and is_only_offline else spec

    async def _fetch(self, backfill: Backfill) -> None:
        """Work out the next chunk of dates. A timetable that fails or has been edited ends the backfill."""
        row = backfill.row
        entry = backfill.entry
        try:
            if row.spec.schedule not in (None, entry.dag.spec.schedule.summary):
                raise AirflowBadRequest(
                    "The DAG's schedule has changed, and with it the dates. Backfill anew."
                )
            if backfill.marks is None:
                backfill.marks = (await survey(self._planner, entry, row.spec)).marks
            if backfill.marks:
                chunk = await chunk_after(self._planner, entry, row.spec, backfill.marks.pop())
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

    def _touch(self, row: BackfillRow) -> None:
        self.rows.touch(row)
        self._driver.wake()


def _runs_of(entry: Entry) -> list[Run]:
    return [*entry.dag.running.values(), *entry.dag.queued.values()]


def _is_earliest(started: list[Run], runs: Iterable[Run]) -> bool:
    return min(run.date for run in started) == min(run.date for run in runs)
