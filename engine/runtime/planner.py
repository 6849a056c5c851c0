"""Creating runs: those that a timetable asks for, as there is room, and those that are triggered."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TypeVar

from ..core.state import Run
from ..dagfiles.loader import Loader
from ..dagfiles.timetables import TimetableFailed, Timetables
from ..model.engine_log import log_event
from ..model.errors import AirflowTimetableInvalid, AlreadyExists, describe, format_error
from ..model.instants import SECOND, Micros, span, to_datetime
from ..model.records import BackfillSpec, RunRow, Slot
from ..model.specs import DagSpec
from ..model.states import RunType
from ..store.batch import Batch
from ..timetables.base import Bounds, BuiltinTimetable, Span, UserTimetable
from ..timetables.builtin import BUILTIN
from .catalog import Catalog, Entry, Plan
from .driver import Driver
from .wrong_clock import run_again_if_premature

T = TypeVar("T")
CHUNK = 256
"""How many slots are dealt with before the loop gets a turn."""
_STALE_ANSWER = 30 * SECOND
"""Without catchup, a user's timetable is asked again if its answer has been kept waiting for this long."""


class Planner:
    """Creates runs, and sees to it that no two of a DAG have the same id or logical date."""

    def __init__(self, loader: Loader, driver: Driver, catalog: Catalog) -> None:
        self._loader = loader
        self._timetables = Timetables(loader)
        self._driver = driver
        self._catalog = catalog
        self._core = driver.core
        self._keys = count(driver.history.last_run_key() + 1)
        # The ids and dates of runs that the store cannot show yet: not yet sent, and being committed.
        self._unsent: set[tuple[str, str | Micros]] = set()
        self._sent: set[tuple[str, str | Micros]] = set()

    def plan(self, now: Micros, batch: Batch) -> None:
        """Create the runs that schedules and assets call for, and pause the DAGs that fail too often.

        This must be the last of the driver's planners, since it notes which runs the commit has.
        """
        for dag in self._core.take_dags_to_pause():
            self._catalog.set_paused(self._catalog.entries[dag.spec.dag_id], True)
            detail = f"{dag.failures_in_a_row} runs in a row failed"
            log_event(logging.WARNING, "dag_paused", dag=dag.spec.dag_id, detail=detail)
        for dag in self._core.take_dags_with_room():
            entry = self._catalog.entries.get(dag.spec.dag_id)
            if entry is not None and self._core.starting:
                self._plan_dag(entry, now, batch)
        self._sent = self._unsent
        self._unsent = set()

    # Adding a run

    def now(self) -> Micros:
        return self._driver.clock.wall()

    def take_key(self) -> int:
        """Return a key that no run has had."""
        return next(self._keys)

    def run_id(self, spec: DagSpec, kind: RunType, slot: Slot) -> str:
        """Return the id that Airflow would give a run of this kind."""
        moment = slot.run_after if spec.dialect.airflow == 3 else slot.start
        return _dated(kind, moment)

    def is_uncommitted(self, dag_id: str, name: str | Micros) -> bool:
        """Say whether a run that is not yet in the store has this id, or this logical date."""
        return (dag_id, name) in self._unsent or (dag_id, name) in self._sent

    async def wait_until_stored(self) -> None:
        """Wait until the store can show every run that has been created."""
        if self._unsent or self._sent:
            await self._driver.committed()

    def is_taken(self, dag_id: str, name: str | Micros) -> bool:
        """Say whether any run has this id, or this logical date."""
        if self.is_uncommitted(dag_id, name):
            return True
        if isinstance(name, str):
            return self._driver.history.run(dag_id, name) is not None
        return self._driver.history.run_at(dag_id, name) is not None

    def is_free(self, dag_id: str, logical_date: Micros | None, run_id: str) -> bool:
        """Say whether no run has either this logical date or this id. It takes one look into the store."""
        if self.is_uncommitted(dag_id, run_id):
            return False
        if logical_date is not None and self.is_uncommitted(dag_id, logical_date):
            return False
        return self._driver.history.is_free(dag_id, logical_date, run_id)

    def trigger(
        self,
        entry: Entry,
        run_id: str,
        logical_date: Micros | None,
        covered: Span | None,
        run_after: Micros,
        conf: str,
        is_test: bool = False,
        is_postponed: bool = False,
    ) -> Run:
        """Create a manual run, unless its id or its logical date is taken."""
        dag_id = entry.dag.spec.dag_id
        if not self.is_free(dag_id, logical_date, run_id):
            if logical_date is None or self.is_taken(dag_id, run_id):
                raise AlreadyExists(
                    f"The DAG {dag_id!r} already has a run {run_id!r}. Choose another run id."
                )
            date = to_datetime(logical_date).isoformat()
            raise AlreadyExists(
                f"The DAG {dag_id!r} already has a run at {date}. Choose another logical date."
            )
        start, end = covered or (None, None)
        key = self.take_key()
        self._driver.known_secrets.keep_conf(key, conf)
        row = RunRow(
            key=key,
            dag_id=dag_id,
            run_id=run_id,
            run_type=RunType.MANUAL,
            logical_date=logical_date,
            interval_start=start,
            interval_end=end,
            run_after=run_after,
            queued_at=self.now(),
            conf=conf,
            is_test=is_test,
            is_postponed=is_postponed,
        )
        self._driver.wake()
        return self.add(entry.plan, row)

    def add(self, plan: Plan, row: RunRow, backfill: BackfillSpec | None = None) -> Run:
        """Give a new run to the core. The caller has checked that its id and date are free."""
        dag = self._catalog.entries[row.dag_id].given
        if dag is not None and (conf := dag.tl_complete_conf(row.conf)) != row.conf:
            row.conf = conf
            self._driver.known_secrets.keep_conf(row.key, conf)
        self.claim(plan, row)
        return self._core.add_run(row, backfill)

    def claim(self, plan: Plan, row: RunRow) -> None:
        """Keep other runs from the id and the date of one that the next commit stores."""
        self._unsent.add((row.dag_id, row.run_id))
        if row.run_type is RunType.SCHEDULED:
            plan.highest_id = max(row.run_id, plan.highest_id or "")
        date = row.logical_date
        if date is not None:
            self._unsent.add((row.dag_id, date))
            if plan.highest_date is None or date > plan.highest_date:
                plan.highest_date = date

    # Asking a timetable

    async def consult(self, entry: Entry, question: Callable[[BuiltinTimetable], T]) -> T:
        """Put a question to a DAG's timetable. The user's own is asked off the loop, under a time limit."""
        timetable = _builtin_timetable(entry)
        if timetable is not None:
            return question(timetable)
        dag_id = entry.dag.spec.dag_id
        dag = entry.given
        try:
            if dag is not None:
                return await self._loader.call(lambda: question(UserTimetable(dag.timetable)))
            if entry.file is not None:
                return await self._timetables.consult(entry.file, dag_id, question)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            is_explained = isinstance(error, TimetableFailed)
            detail = str(error) if is_explained else f"{describe(error)}\n{format_error(error)}".rstrip()
            raise AirflowTimetableInvalid(
                f"The timetable of the DAG {dag_id!r} failed or hung. {self._driver.masker.mask(detail)}"
            ) from None
        raise AirflowTimetableInvalid(
            f"The DAG {dag_id!r} has its own timetable, and its file does not load."
        )

    async def slots(self, entry: Entry, last: Span | None, bounds: Bounds, most: int = CHUNK) -> list[Slot]:
        """Return the next slots after `last`. Fewer than `most` means that there are no more."""
        now = self.now()

        def step(timetable: BuiltinTimetable) -> list[Slot]:
            found: list[Slot] = []
            previous = last
            while len(found) < most:
                slot = _next_slot(timetable, bounds, previous, now)
                if slot is None:
                    break
                found.append(slot)
                if not timetable.periodic:
                    break
                previous = slot[:2]
            return found

        await asyncio.sleep(0)
        return await self.consult(entry, step)

    async def upcoming(self, entry: Entry, most: int, until: Micros | None = None) -> list[Slot]:
        """Return the scheduled runs that come next, if nothing changes."""
        found: list[Slot] = []
        bounds = _bounds(entry.dag.spec)
        while len(found) < most:
            # The chunks start small, since `until` often cuts off all but the first slots.
            wanted = min(CHUNK, most - len(found), 2 + 4 * len(found))
            last = found[-1][:2] if found else entry.plan.cursor
            chunk = await self.slots(entry, last, bounds, wanted)
            due = [slot for slot in chunk if until is None or slot.run_after <= until]
            found += due
            if len(due) < wanted:
                break
        return found

    # Following a schedule

    def _plan_dag(self, entry: Entry, now: Micros, batch: Batch) -> None:
        dag_id = entry.dag.spec.dag_id
        old_cursor = entry.plan.cursor
        self._follow_timetable(entry, now)
        condition = entry.dag.spec.schedule.assets
        if condition and entry.dag.room and condition.holds(self._driver.assets.heard(dag_id)):
            self._follow_assets(entry, now)
        cursor = entry.plan.cursor
        if cursor is not old_cursor and cursor is not None:
            batch.cursors.append((dag_id, *cursor))

    def _follow_timetable(self, entry: Entry, now: Micros) -> None:
        """Create the runs that are due while the DAG has room, and set a timer for the next one."""
        plan = entry.plan
        timers = self._driver.wall.timers
        timers.cancel(plan.timer)
        for _ in range(CHUNK):
            if not entry.dag.room or not self._find_slot(entry, now) or plan.slot is None:
                return
            if plan.slot.run_after > now:
                plan.timer = timers.add(plan.slot.run_after, partial(self._driver.replan, entry.dag))
                return
            self._schedule(entry, plan.slot, now)
        self._core.check_room(entry.dag)  # The next cycle goes on from here.

    def _find_slot(self, entry: Entry, now: Micros) -> bool:
        """Make `plan.slot` the next run. Return False if that has to wait for the user's timetable."""
        plan = entry.plan
        spec = entry.dag.spec
        timetable = _builtin_timetable(entry)
        if plan.is_known and not spec.schedule.catchup and _may_be_superseded(plan, timetable, now):
            plan.is_known = False
        if plan.is_known:
            return True
        if timetable is None:
            if plan.question is None:
                plan.question = object()
                self._loader.infra.work(self._ask_user(entry, plan.question, now))
            return False
        try:
            plan.slot = _next_slot(timetable, _bounds(spec), plan.cursor, now)
            plan.error = None
        except (ValueError, OverflowError) as error:
            _stall(entry, f"The DAG {spec.dag_id!r} cannot be scheduled. {describe(error)}")
        plan.run_id = None
        plan.is_known = True
        return True

    async def _ask_user(self, entry: Entry, question: object, now: Micros) -> None:
        """Get the next slot from the user's timetable. The answer is dropped if `question` is outdated by then."""
        plan = entry.plan
        spec = entry.dag.spec

        def ask(timetable: BuiltinTimetable) -> tuple[Slot | None, str | None]:
            slot = _next_slot(timetable, _bounds(spec), plan.cursor, now)
            if slot is None:
                return None, None
            run_id = timetable.run_id(
                RunType.SCHEDULED, slot[:2], logical_date=slot.start, run_after=slot.run_after
            )
            return slot, run_id

        try:
            slot, run_id = await self.consult(entry, ask)
            if plan.question is question:
                plan.slot = slot
                plan.run_id = run_id
                plan.error = None
        except AirflowTimetableInvalid as error:
            _stall(entry, str(error))
        if plan.question is question:
            plan.question = None
            plan.is_known = True
            plan.answered_at = now
            # A file's timetable is asked again at each reload, but a DAG object is never reloaded.
            if plan.slot is None and entry.given is not None:
                delay = span(self._driver.settings.reload_interval or 30)
                self._driver.steady.after(delay, partial(self._ask_again, entry))
        self._driver.replan(entry.dag)

    def _ask_again(self, entry: Entry) -> None:
        entry.plan.forget()
        self._driver.replan(entry.dag)

    def _schedule(self, entry: Entry, slot: Slot, now: Micros) -> None:
        """Move the DAG's cursor past a slot that is due, and create its run."""
        plan = entry.plan
        dag_id = entry.dag.spec.dag_id
        plan.cursor = slot[:2]
        plan.is_known = False
        # The highest date and id spare nearly every run a look into the store.
        date_may_clash = plan.highest_date is not None and slot.start <= plan.highest_date
        if date_may_clash and (
            self.is_taken(dag_id, slot.start) or self._driver.history.was_cleaned(dag_id, slot.start)
        ):
            run_again_if_premature(self._driver, dag_id, slot.start, now)
            return  # As in Airflow, a manual run that has the logical date stands in for the scheduled one.
        run_id = plan.run_id or self.run_id(entry.dag.spec, RunType.SCHEDULED, slot)
        id_may_clash = plan.run_id or (plan.highest_id is not None and run_id <= plan.highest_id)
        if id_may_clash and self.is_taken(dag_id, run_id):
            run_id = _dated(run_id, slot.start)
        self.add(plan, RunRow(next(self._keys), dag_id, run_id, RunType.SCHEDULED, slot.start, *slot, now))

    def _follow_assets(self, entry: Entry, now: Micros) -> None:
        """Create one run for all the asset events that the DAG has heard."""
        spec = entry.dag.spec
        key = self.take_key()
        at, start, end = self._driver.assets.consume(spec.dag_id, key)
        kind = RunType.DATASET_TRIGGERED if spec.dialect.airflow == 2 else RunType.ASSET_TRIGGERED
        at = at or now
        while self.is_taken(spec.dag_id, at) or self.is_taken(spec.dag_id, _dated(kind, at)):
            at += 1
        dates = (None, None, None) if spec.dialect.airflow == 3 else (at, start or at, end or at)
        self.add(entry.plan, RunRow(key, spec.dag_id, _dated(kind, at), kind, *dates, at, now))


def _builtin_timetable(entry: Entry) -> BuiltinTimetable | None:
    """Return the DAG's timetable, or None if it is the user's own."""
    spec = entry.dag.spec
    if entry.plan.timetable is None and spec.schedule.timetable is not None:
        timetable = BUILTIN[spec.schedule.timetable].deserialize(spec.schedule.arguments)
        entry.plan.timetable = timetable.in_dialect(spec.dialect)
    return entry.plan.timetable


def _may_be_superseded(plan: Plan, timetable: BuiltinTimetable | None, now: Micros) -> bool:
    """Say whether a later slot may be due too. Without catchup, a run that was kept waiting gives way to it."""
    slot = plan.slot
    if slot is None or slot.run_after >= now:
        return False
    if timetable is None:
        return max(plan.answered_at, slot.run_after) <= now - _STALE_ANSWER
    following = timetable.next_slot(slot[:2], Bounds(None, None, True), now)
    return following is not None and following.run_after <= now


def _stall(entry: Entry, error: str) -> None:
    """Schedule nothing, because the timetable has failed. Each new error is logged once."""
    if entry.plan.error != error:
        log_event(logging.ERROR, "timetable_error", detail=error)
    entry.plan.slot = None
    entry.plan.error = error


def _dated(prefix: str, moment: Micros) -> str:
    return f"{prefix}__{to_datetime(moment).isoformat()}"


def _bounds(spec: DagSpec) -> Bounds:
    return Bounds(spec.schedule.earliest, spec.schedule.latest, spec.schedule.catchup)


def _next_slot(timetable: BuiltinTimetable, bounds: Bounds, last: Span | None, now: Micros) -> Slot | None:
    """Ask a timetable for the slot after `last`, and refuse one that does not move forward."""
    slot = timetable.next_slot(last, bounds, now)
    if slot is not None and last is not None and slot.start <= last[0] and slot.end <= last[1]:
        raise AirflowTimetableInvalid(
            f"It does not move forward from {to_datetime(last[0]).isoformat()}. "
            "Each interval must come after last_automated_data_interval."
        )
    return slot
