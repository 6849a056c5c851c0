"""The cycle at the engine's heart: advance the core, commit what changed, and only then release the effects.

Whatever happens during a commit joins the next one, so commits get larger, not more, as the load grows.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from itertools import chain

from ..core.changes import Changes, Effect
from ..core.scheduler import Scheduler
from ..executors.threads import Breather
from ..model.clock import Clock
from ..model.engine_log import note
from ..model.errors import EngineStopped, HomeError
from ..model.instants import Micros
from ..model.masking import Masker
from ..model.settings import Settings
from ..store.assets import AssetEvents
from ..store.batch import Batch, Statement
from ..store.database import Database, may_pass
from ..store.history import History
from ..store.state_store import Kept
from ..store.vault import Vault
from ..store.xcoms import XComs
from .alarms import Alarm
from .assets import Assets

_SLOW_COMMIT = 0.003


class Driver:
    def __init__(self, settings: Settings, clock: Clock, database: Database) -> None:
        self.settings, self.clock = settings, clock
        self.history, self.xcoms = History(database), XComs(database)
        self.vault = Vault(database, settings.key_file)
        self.assets, self.kept = Assets(self, AssetEvents(database)), Kept(database)
        self.masker = Masker()
        self.wall = Alarm(clock.wall, clock.is_virtual, self.wake)
        self.steady = Alarm(clock.steady, clock.is_virtual)
        self.core = Scheduler(self.wall.timers, settings.parallelism, settings.max_map_length)
        database.on_warning = lambda detail: note(logging.WARNING, "wal_held", detail=detail)
        self.cycle = 0
        self._commit_time = 0.0
        """A moving average, in seconds."""
        self.commits = 0
        """The cycles that wrote something."""
        self.planners: list[Callable[[Micros, Batch], None]] = []
        """Each creates the runs that are due, and adds how far it has got to the same commit."""
        self.deleting: set[int] = set()
        self.in_flight: Changes | None = None
        self.on_committing: list[Callable[[Changes], None]] = []
        self.on_committed: list[Callable[[Changes], None]] = []
        self.trouble: str | None = None
        """Why commits are failing, while they are."""
        self.is_quiet = False
        """Everything so far is committed and released."""
        self._database, self._breather = database, Breather()
        self._loop = asyncio.get_running_loop()
        self._statements: list[Statement] = []
        self._commit_waiters: list[asyncio.Future[None]] = []
        self._conditions: dict[int | None, dict[asyncio.Future[None], Callable[[], object]]] = {}
        """By the run that they are about, if any."""
        self._untried: set[int | None] = set()
        self.is_woken = True
        self._sleep: asyncio.Future[None] | None = None
        self._stopped: BaseException | None = None

    @property
    def is_disk_slow(self) -> bool:
        return self._commit_time > _SLOW_COMMIT

    def wake(self) -> None:
        """Call this after any event that the core or a waiter should hear of."""
        if not self.is_woken:
            self.is_woken, self.is_quiet = True, False
            if self._sleep is not None and not self._sleep.done():
                self._sleep.set_result(None)

    def write(self, *statements: Statement) -> None:
        self._statements += statements
        self.wake()

    def is_dirty(self, run: int) -> bool:
        """Whether the store is behind on this run's own row."""
        return (
            run in self.core.tasks.changes.runs
            or run in self.deleting
            or (self.in_flight is not None and run in self.in_flight.runs)
        )

    def committed(self) -> asyncio.Future[None]:
        """Done once everything that has happened so far is durable."""
        self._commit_waiters.append(waiter := self._new_waiter())
        return waiter

    async def until(self, condition: Callable[[], object], run: int | None = None) -> None:
        """Wait for a condition, which is tried after each cycle; or after those that change the `run`."""
        waiter = self._new_waiter()
        self._conditions.setdefault(run, {})[waiter] = condition
        self._untried.add(run)
        try:
            await waiter
        finally:
            del self._conditions[run][waiter]
            if not self._conditions[run]:
                del self._conditions[run]

    def _try_conditions(self, changes: Changes) -> None:
        due, self._untried = {None, *self._untried}, set()
        if len(self._conditions) > (None in self._conditions):
            due.update(changes.runs, (row.run for row in changes.tasks.values()))
        for run in due:
            for waiter, condition in self._conditions.get(run, {}).items():
                if not waiter.done() and condition():
                    waiter.set_result(None)

    def _new_waiter(self) -> asyncio.Future[None]:
        if self._stopped is not None:
            raise self._stopped
        self.wake()
        return self._loop.create_future()

    async def run(self, release: Callable[[list[Effect]], None]) -> None:
        core = self.core
        while True:
            if not self.is_woken:
                self._sleep = self._loop.create_future()
                await self._sleep
            elif self.is_disk_slow:
                # The short tasks that have just been started may as well join this commit.
                await asyncio.sleep(0)
            self.is_woken = False
            now = self.clock.wall()
            core.settle(now)
            batch = Batch()
            for plan in self.planners:
                plan(now, batch)
            self.in_flight = changes = core.advance(now)
            for listener in self.on_committing:
                listener(changes)
            waiters, self._commit_waiters = self._commit_waiters, []
            try:
                await self._commit(changes, batch)
            except BaseException:
                self._commit_waiters += waiters
                raise
            self.cycle, self.in_flight = self.cycle + 1, None
            release(changes.effects)
            for listener in self.on_committed:
                listener(changes)
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self.wall.arm()
            if core.roomy or core.tripped:
                self.wake()
            self.is_quiet = not self.is_woken
            self._try_conditions(changes)

    async def _commit(self, changes: Changes, batch: Batch) -> None:
        batch.runs, batch.tasks = list(changes.runs.values()), list(changes.tasks.values())
        batch.past_tries, batch.replaced = changes.past_tries, changes.replaced
        batch.xcoms = self.xcoms.pending(changes.past_tries)
        batch.events = self.assets.pending()
        batch.statements, self._statements = self._statements, []
        if not batch:
            if self.is_woken:
                await asyncio.sleep(0)
            return
        rows = batch.encode()  # the core goes on changing the rows, so they are encoded before any await
        while True:
            try:
                began = self._loop.time()
                with self._breather:
                    await self._database.commit(batch, rows)
                self._commit_time += (min(self._loop.time() - began, 0.02) - self._commit_time) / 16
                break
            except sqlite3.Error as error:
                if not may_pass(error):
                    raise HomeError(
                        f"Cannot write to the store: {error}. Run `tideloop db check`."
                    ) from error
                # A full or failing disk: hold everything and try again.
                if self.trouble is None:
                    note(
                        logging.ERROR,
                        "commit_failed",
                        detail=f"{error}. Nothing starts until the store can be written.",
                    )
                self.trouble = str(error)
                if not self.core.starting:
                    raise HomeError(f"Stopped with changes that could not be stored: {error}.") from error
                await asyncio.sleep(0.25)
        if self.trouble is not None:
            note(logging.INFO, "commit_recovered", detail="The store can be written again.")
        self.trouble = None
        self.commits += 1
        self.xcoms.committed(batch.xcoms)
        if batch.events:
            self.assets.committed(batch.events)
        if batch.statements and not self._statements:
            self.vault.all_committed()

    def close(self, cause: BaseException | None) -> None:
        self._stopped = EngineStopped("The engine has stopped" + (f": {cause!r}" if cause else "."))
        for waiter in chain(self._commit_waiters, *self._conditions.values()):
            if not waiter.done():
                waiter.set_exception(self._stopped)
                waiter.exception()  # a write that nobody awaits is no cause for a warning
        self.wall.close()
        self.steady.close()
