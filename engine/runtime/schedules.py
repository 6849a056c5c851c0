"""Firing stored schedules. They stay in the store, and a DAG has one timer for all of its own.

A run is created in the commit that moves its schedule on, so a crash neither loses a tick nor repeats one.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import blake2b
from itertools import islice, repeat, takewhile

from ..core.state import Dag
from ..model.instants import Micros, Zone, to_datetime
from ..model.records import RunRow
from ..model.schedules import ScheduleRow
from ..model.states import RunType
from ..model.timers import Timer
from ..store import writes
from ..store.batch import Batch
from ..store.schedules import Alike, StoredSchedules
from ..timetables.cron import NEVER, parse_cron
from .alarms import STEP
from .catalog import Catalog, Entry
from .driver import Driver
from .planner import CHUNK, Planner

_NOT_FOR_A_RUN_ID = re.compile(r"[^\w.~:+-]")


class Schedules:
    def __init__(self, driver: Driver, catalog: Catalog, planner: Planner, stored: StoredSchedules) -> None:
        self.stored = stored
        self._driver = driver
        self._catalog = catalog
        self._planner = planner
        self._timers: dict[str, Timer] = {}
        self._due: set[str] = set()
        """The DAGs that may have a schedule which is due. Each stays here until it has room for a run."""
        self._changed: set[str] = set()
        """The DAGs whose schedules the next commit changes."""
        self._checked_at = 0
        if catalog.scheduling:
            driver.events.dag_loaded.subscribe(self._take_up)

    def save(self, row: ScheduleRow) -> None:
        """Have the next commit store a schedule. One that keeps its times also keeps a tick that is due."""
        self._driver.write(writes.SaveSchedule(row))
        self._changed.add(row.dag_id)

    def plan(self, now: Micros, _: Batch) -> None:
        """Create the runs that are due. No commit is under way, so the store has every earlier firing."""
        if not (self._timers or self._due or self._changed):
            return
        if now < self._checked_at - STEP:
            for dag_id in self._timers:
                self._rewind(dag_id, now)
        self._checked_at = now
        for dag_id in list(self._due):
            entry = self._catalog.entries.get(dag_id)
            if entry is None:
                self._due.remove(dag_id)
            elif entry.dag.room and self._driver.core.starting:
                self._follow(entry, now)
        if self._changed:
            self._due |= self._changed
            self._changed.clear()
            self._driver.wake()

    def count_due(self, dag: Dag, until: Micros, most: int) -> int:
        """Count the runs that a DAG's schedules call for by a time, up to `most`. It belongs on a thread."""
        count = min(most, self.stored.count_due(dag.spec.dag_id, until))
        if count == most or not dag.spec.schedule.catchup:
            return count
        groups = self.stored.earliest(dag.spec.dag_id, count)
        ticks = (
            tick
            for group in groups
            for tick in takewhile(lambda tick: tick <= until, _ticks(group, True, until))
        )
        return sum(1 for _ in islice(ticks, most))

    def upcoming(self, dag: Dag, now: Micros, most: int) -> list[Micros]:
        """Return the ticks of the next runs that a DAG's schedules make. It belongs on a thread."""
        dag_id = dag.spec.dag_id
        catchup = dag.spec.schedule.catchup
        may_skip_ticks = 0 if catchup else self.stored.count_due(dag_id, now)
        ticks = [_ticks(group, catchup, now) for group in self.stored.earliest(dag_id, may_skip_ticks + most)]
        return list(islice(heapq.merge(*ticks), most))

    def _take_up(self, dag: Dag) -> None:
        dag_id = dag.spec.dag_id
        if dag_id not in self._timers and self.stored.first_due_at(dag_id) is not None:
            self._rewind(dag_id, self._driver.clock.wall())
            self._driver.wake()

    def _rewind(self, dag_id: str, now: Micros) -> None:
        """Count from now where a clock that was ahead has been counted from."""
        self._move_on(((row, now) for row in self.stored.reckoned_after(dag_id, now + STEP)), now)
        self._changed.add(dag_id)

    def _follow(self, entry: Entry, now: Micros) -> None:
        """Fire some of a DAG's due schedules, or else set the timer for its next one."""
        dag_id = entry.dag.spec.dag_id
        if rows := self.stored.due(dag_id, now, min(CHUNK, entry.dag.room)):
            self._move_on([(row, self._fire(entry, row, now)) for row in rows], now)
            return
        self._due.remove(dag_id)
        timers = self._driver.wall.timers
        timers.cancel(self._timers.pop(dag_id, None))
        if (due_at := self.stored.first_due_at(dag_id)) is not None:
            self._timers[dag_id] = timers.add(due_at, partial(self._due.add, dag_id))

    def _fire(self, entry: Entry, row: ScheduleRow, now: Micros) -> Micros:
        """Create the run of a schedule's due tick, and return that tick."""
        tick = row.due_at
        assert tick is not None
        if not entry.dag.spec.schedule.catchup:
            tick = _latest_tick(row.cron, row.timezone, tick, now)
        run_id = _run_id(row.key, tick)
        if not self._planner.is_taken(row.dag_id, run_id):
            key = self._planner.take_key()
            self._driver.known_secrets.keep_conf(key, row.conf)
            run = RunRow(key, row.dag_id, run_id, RunType.SCHEDULED, None, None, None, tick, now, row.conf)
            self._planner.add(entry.plan, run)
        return tick

    def _move_on(self, passed: Iterable[tuple[ScheduleRow, Micros]], now: Micros) -> None:
        """Move each schedule to its first tick after the given time. Those that are alike share a write."""
        alike: dict[tuple[str, str, Zone, Micros], list[str]] = defaultdict(list)
        for row, moment in passed:
            alike[row.dag_id, row.cron, row.timezone, moment].append(row.key)
        for (dag_id, cron, zone, moment), keys in alike.items():
            due_at = next_tick(cron, zone, moment)
            self._driver.write(writes.MoveSchedules(dag_id, keys, cron, zone, due_at, now))


def next_tick(cron: str, zone: Zone, moment: Micros) -> Micros | None:
    tick = parse_cron(cron, zone).after(moment)
    return tick if tick < NEVER else None


def _latest_tick(expression: str, zone: Zone, tick: Micros, now: Micros) -> Micros:
    """Without catchup, a tick that was kept waiting gives way to the latest one that is due."""
    cron = parse_cron(expression, zone)
    return cron.floor(now) if cron.after(tick) <= now else tick


def _ticks(group: Alike, catchup: bool, now: Micros) -> Iterator[Micros]:
    """Yield the tick of each run that these schedules will make, if they can fire from now on."""
    cron, zone, due_at, size = group
    tick = due_at if catchup or due_at >= now else _latest_tick(cron, zone, due_at, now)
    while tick is not None:
        yield from repeat(tick, size)
        tick = next_tick(cron, zone, tick)


def _run_id(key: str, tick: Micros) -> str:
    """Name a run for its tick and its key. A digest keeps apart the keys that differ in what an id cannot hold."""
    name, replaced = _NOT_FOR_A_RUN_ID.subn("-", key)
    if replaced:
        name += f"~{blake2b(key.encode(), digest_size=8).hexdigest()}"
    return f"{RunType.SCHEDULED}__{to_datetime(tick).isoformat()}__{name}"
