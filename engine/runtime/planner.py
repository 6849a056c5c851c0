"""Creating runs: those that a timetable asks for, as there is room, and those that are triggered."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TypeVar

from ..core.state import Run
from ..dagfiles.file import Loader
from ..model.engine_log import note
from ..model.errors import AirflowTimetableInvalid, AlreadyExists, describe, format_error
from ..model.instants import SECOND, Micros, span, to_datetime
from ..model.records import BackfillSpec, RunRow, Slot
from ..model.specs import DagSpec
from ..model.states import RunType
from ..store.batch import Batch
from ..timetables import BUILTIN, BuiltinTimetable
from ..timetables.base import Bounds, Span, UserTimetable
from .catalog import Catalog, Entry, Plan

T = TypeVar("T")
CHUNK = 256
"""How many slots are dealt with before the loop gets a turn."""
_STALE_ANSWER = 30 * SECOND


class Planner:
    def __init__(self, loader: Loader, catalog: Catalog) -> None:
        self._loader, self._catalog, self._driver = loader, catalog, loader.driver
        self._core = self._driver.core
        self._keys = count(self._driver.history.last_run_key() + 1)
        # The ids and dates of runs that the store cannot show yet: not yet sent, and being committed.
        self._unsent: set[tuple[str, object]] = set()
        self._sent: set[tuple[str, object]] = set()

    def plan(self, now: Micros, batch: Batch) -> None:
        """This must be the last of the driver's planners, since it notes which runs the commit has."""
        core = self._core
        while core.tripped:
            dag = core.tripped.pop()
            self._catalog.set_paused(self._catalog.entries[dag.spec.dag_id], True)
            note(
                logging.WARNING,
                "dag_paused",
                dag=dag.spec.dag_id,
                detail=f"{dag.failures_in_a_row} runs in a row failed",
            )
        if core.roomy:
            dags, core.roomy = core.roomy, {}
            for dag in dags if core.starting else ():
                if (entry := self._catalog.entries.get(dag.spec.dag_id)) is None:
                    continue
                before = entry.plan.cursor
                self._fill(entry, now)
                if (
                    (condition := dag.spec.schedule.assets)
                    and dag.room
                    and condition.holds(self._driver.assets.heard(dag.spec.dag_id))
                ):
                    self._follow_assets(entry, now)
                if (cursor := entry.plan.cursor) is not before and cursor is not None:
                    batch.cursors.append((dag.spec.dag_id, *cursor))
        self._sent, self._unsent = self._unsent, set()

    def now(self) -> Micros:
        return self._driver.clock.wall()

    def take_key(self) -> int:
        return next(self._keys)

    def is_uncommitted(self, dag_id: str, name: str | Micros) -> bool:
        return (dag_id, name) in self._unsent or (dag_id, name) in self._sent

    def run_id(self, spec: DagSpec, kind: RunType, slot: Slot) -> str:
        return (
            f"{kind}__{to_datetime(slot.run_after if spec.dialect.airflow == 3 else slot.start).isoformat()}"
        )

    def trigger(
        self,
        entry: Entry,
        run_id: str,
        logical_date: Micros | None,
        covered: Span | None,
        run_after: Micros,
        conf: str,
        is_test: bool = False,
    ) -> Run:
        dag_id = entry.dag.spec.dag_id
        if self.is_taken(dag_id, run_id):
            raise AlreadyExists(f"The DAG {dag_id!r} already has a run {run_id!r}. Choose another run id.")
        if logical_date is not None and self.is_taken(dag_id, logical_date):
            date = to_datetime(logical_date).isoformat()
            raise AlreadyExists(
                f"The DAG {dag_id!r} already has a run at {date}. Choose another logical date."
            )
        start, end = covered or (None, None)
        now = self._driver.clock.wall()
        row = RunRow(
            next(self._keys),
            dag_id,
            run_id,
            RunType.MANUAL,
            logical_date,
            start,
            end,
            run_after,
            now,
            conf,
            is_test,
        )
        self._driver.wake()
        return self.add(entry.plan, row)

    def is_taken(self, dag_id: str, name: str | Micros) -> bool:
        """Whether a run has this id, or this logical date."""
        if self.is_uncommitted(dag_id, name):
            return True
        history = self._driver.history
        return (
            history.run(dag_id, name) if isinstance(name, str) else history.run_at(dag_id, name)
        ) is not None

    async def consult(self, entry: Entry, question: Callable[[BuiltinTimetable], T]) -> T:
        """Put a question to a DAG's timetable. The user's own is asked on a thread, under a time limit."""
        spec = entry.dag.spec
        if (timetable := self._builtin(entry)) is not None:
            return question(timetable)
        dag, file = entry.given, entry.file
        if dag is None and file is not None:
            load = (
                file.local
                if file.check_inputs() and file.local and not file.local.is_outdated
                else await file.refresh(local=True)
            )
            dag = load and load.dags.get(spec.dag_id)
        if dag is None:
            raise AirflowTimetableInvalid(
                f"The DAG {spec.dag_id!r} has its own timetable, and its file does not load."
            )
        try:
            return await self._loader.call(lambda: question(UserTimetable(dag.timetable)))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            detail = self._driver.masker.mask(f"{describe(error)}\n{format_error(error)}".rstrip())
            raise AirflowTimetableInvalid(
                f"The timetable of the DAG {spec.dag_id!r} failed or hung. {detail}"
            ) from None

    async def slots(self, entry: Entry, last: Span | None, bounds: Bounds, most: int = CHUNK) -> list[Slot]:
        """The next slots after `last`. Fewer than `most` means that there are no more."""
        now = self._driver.clock.wall()

        def step(timetable: BuiltinTimetable) -> list[Slot]:
            found: list[Slot] = []
            while len(found) < most and (
                slot := _next_slot(timetable, bounds, found[-1][:2] if found else last, now)
            ):
                found.append(slot)
                if not timetable.periodic:
                    break
            return found

        await asyncio.sleep(0)
        return await self.consult(entry, step)

    async def upcoming(self, entry: Entry, most: int, until: Micros | None = None) -> list[Slot]:
        """The scheduled runs that come next, if nothing changes."""
        found, bounds = list[Slot](), _bounds(entry.dag.spec)
        while len(found) < most:
            wanted = min(CHUNK, most - len(found), 2 + 4 * len(found))
            chunk = await self.slots(entry, found[-1][:2] if found else entry.plan.cursor, bounds, wanted)
            found += (due := [slot for slot in chunk if until is None or slot.run_after <= until])
            if len(due) < wanted:
                break
        return found

    def _builtin(self, entry: Entry) -> BuiltinTimetable | None:
        plan, spec = entry.plan, entry.dag.spec
        if plan.timetable is None and spec.schedule.timetable is not None:
            plan.timetable = (
                BUILTIN[spec.schedule.timetable].deserialize(spec.schedule.arguments).in_dialect(spec.dialect)
            )
        return plan.timetable

    def _fill(self, entry: Entry, now: Micros) -> None:
        dag, plan, timers = entry.dag, entry.plan, self._driver.wall.timers
        timers.cancel(plan.timer)
        for _ in range(CHUNK):
            if not dag.room or not self._find_slot(entry, now) or (slot := plan.slot) is None:
                return
            if slot.run_after > now:
                plan.timer = timers.add(slot.run_after, partial(self._look_at, entry))
                return
            self._schedule(entry, slot, now)
        self._core.roomy[dag] = None

    def _find_slot(self, entry: Entry, now: Micros) -> bool:
        """Make `plan.slot` the next run. False if that has to wait for the user's timetable."""
        plan, spec, timetable = entry.plan, entry.dag.spec, self._builtin(entry)
        # Without catchup, a run that was kept waiting gives way to a later one that is also due.
        if plan.is_known and not spec.schedule.catchup and (slot := plan.slot) and slot.run_after < now:
            if timetable is None:
                plan.is_known = plan.answered_at > now - _STALE_ANSWER or slot.run_after > now - _STALE_ANSWER
            else:
                following = timetable.next_slot(slot[:2], Bounds(None, None, True), now)
                plan.is_known = following is None or following.run_after > now
        if plan.is_known:
            return True
        if timetable is None:
            if plan.question is None:
                plan.question = question = object()
                self._loader.work(self._ask_user(entry, question, now))
            return False
        try:
            plan.slot, plan.error = _next_slot(timetable, _bounds(spec), plan.cursor, now), None
        except (ValueError, OverflowError) as error:
            self._stall(entry, f"The DAG {spec.dag_id!r} cannot be scheduled. {describe(error)}")
        plan.run_id, plan.is_known = None, True
        return True

    async def _ask_user(self, entry: Entry, question: object, now: Micros) -> None:
        plan, spec = entry.plan, entry.dag.spec

        def ask(timetable: BuiltinTimetable) -> tuple[Slot | None, str | None]:
            slot = _next_slot(timetable, _bounds(spec), plan.cursor, now)
            return slot, slot and timetable.run_id(
                RunType.SCHEDULED, slot[:2], logical_date=slot.start, run_after=slot.run_after
            )

        try:
            answer = await self.consult(entry, ask)
            if plan.question is question:
                (plan.slot, plan.run_id), plan.error = answer, None
        except AirflowTimetableInvalid as error:
            self._stall(entry, str(error))
        if plan.question is question:
            plan.question, plan.is_known, plan.answered_at = None, True, now
            if (
                plan.slot is None and entry.given is not None
            ):  # a file's timetable is asked again at each reload
                self._driver.steady.after(
                    span(self._driver.settings.reload_interval or 30), partial(self._ask_again, entry)
                )
        self._look_at(entry)

    def _ask_again(self, entry: Entry) -> None:
        entry.plan.forget()
        self._look_at(entry)

    def _look_at(self, entry: Entry) -> None:
        self._core.roomy[entry.dag] = None
        self._driver.wake()

    def _stall(self, entry: Entry, error: str) -> None:
        if entry.plan.error != error:
            note(logging.ERROR, "timetable_error", detail=error)
        entry.plan.slot, entry.plan.error = None, error

    def _schedule(self, entry: Entry, slot: Slot, now: Micros) -> None:
        plan, spec = entry.plan, entry.dag.spec
        dag_id = spec.dag_id
        run_id = plan.run_id or self.run_id(spec, RunType.SCHEDULED, slot)
        plan.cursor, plan.is_known = slot[:2], False
        # As in Airflow, a manual run that already has the logical date stands in for the scheduled one.
        if (
            plan.highest_date is not None
            and slot.start <= plan.highest_date
            and (self.is_taken(dag_id, slot.start) or self._driver.history.was_cleaned(dag_id, slot.start))
        ):
            return
        if (plan.run_id or (plan.highest_id is not None and run_id <= plan.highest_id)) and self.is_taken(
            dag_id, run_id
        ):
            run_id = f"{run_id}__{to_datetime(slot.start).isoformat()}"
        self.add(plan, RunRow(next(self._keys), dag_id, run_id, RunType.SCHEDULED, slot.start, *slot, now))

    def _follow_assets(self, entry: Entry, now: Micros) -> None:
        spec, key = entry.dag.spec, next(self._keys)
        at, start, end = self._driver.assets.consume(spec.dag_id, key)
        kind = RunType.DATASET_TRIGGERED if spec.dialect.airflow == 2 else RunType.ASSET_TRIGGERED
        at = at or now
        while self.is_taken(spec.dag_id, at) or self.is_taken(
            spec.dag_id, run_id := f"{kind}__{to_datetime(at).isoformat()}"
        ):
            at += 1
        dates = (None, None, None) if spec.dialect.airflow == 3 else (at, start or at, end or at)
        self.add(entry.plan, RunRow(key, spec.dag_id, run_id, kind, *dates, at, now))

    def add(self, plan: Plan, row: RunRow, backfill: BackfillSpec | None = None) -> Run:
        self.claim(plan, row)
        return self._core.add_run(row, backfill)

    def claim(self, plan: Plan, row: RunRow) -> None:
        """Keep other runs from the id and the date of one that the next commit stores."""
        self._unsent.add((row.dag_id, row.run_id))
        if row.run_type is RunType.SCHEDULED:
            plan.highest_id = max(row.run_id, plan.highest_id or "")
        if (date := row.logical_date) is not None:
            self._unsent.add((row.dag_id, date))
            if plan.highest_date is None or date > plan.highest_date:
                plan.highest_date = date


def _bounds(spec: DagSpec) -> Bounds:
    return Bounds(spec.schedule.earliest, spec.schedule.latest, spec.schedule.catchup)


def _next_slot(timetable: BuiltinTimetable, bounds: Bounds, last: Span | None, now: Micros) -> Slot | None:
    slot = timetable.next_slot(last, bounds, now)
    if slot is not None and last is not None and slot.start <= last[0] and slot.end <= last[1]:
        raise AirflowTimetableInvalid(
            f"It does not move forward from {to_datetime(last[0]).isoformat()}. "
            "Each interval must come after last_automated_data_interval."
        )
    return slot
