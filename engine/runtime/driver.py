"""The cycle at the engine's heart: advance the core, commit what changed, and only then release the effects.

Whatever happens during a commit joins the next one, so commits get larger, not more, as the load grows.
"""

import asyncio
import logging
from collections.abc import Callable
from itertools import chain

from ..core.changes import Changes, Effect
from ..core.scheduler import Scheduler
from ..core.state import Dag, Run
from ..executors.threads import GilYielder
from ..model.clock import Clock
from ..model.engine_log import log_event
from ..model.errors import EngineStopped, HomeError
from ..model.instants import Micros
from ..model.masking import Masker
from ..model.settings import Settings
from ..model.states import TaskState
from ..store.assets import AssetEvents
from ..store.batch import Batch
from ..store.database import Database
from ..store.errors import CommitDelayed
from ..store.history import History
from ..store.spread import EncodedRows
from ..store.state_store import StateStore
from ..store.vault import Vault
from ..store.versions import Versions
from ..store.writes import Write
from ..store.xcoms import XComs
from .alarms import Alarm
from .assets import Assets
from .events import Events
from .inputs import Inputs
from .known_secrets import KnownSecrets

_SLOW_COMMIT = 0.003
"""A disk counts as slow when its commits take longer than this many seconds on average."""
_PER_TASK = 0.000_02
"""About what SQLite takes for a task's rows. A commit that is long for its size says nothing of the disk."""
_LONGEST_COUNTED = 0.02
"""One stalled commit adds no more than this to the average."""
_RETRY_DELAY = 0.25


class Driver:
    """Owns the core and the store, and runs the cycle that keeps them in step."""

    def __init__(self, settings: Settings, clock: Clock, database: Database) -> None:
        self.settings = settings
        self.clock = clock
        self.events = Events()
        self.masker = Masker()
        self.history = History(database)
        self.versions = Versions(database)
        self.vault = Vault(database, settings.key_file)
        self.known_secrets = KnownSecrets(self.masker, self.vault, self.write)
        self.xcoms = XComs(database, self.known_secrets.keep_with_run)
        self.assets = Assets(self, AssetEvents(database))
        self.state_store = StateStore(database)
        self.inputs = Inputs(self, database)
        self.wall = Alarm(clock.wall, clock.is_virtual, self.wake)
        """Timers for dates. The core's own are among them, so each one wakes the cycle."""
        self.steady = Alarm(clock.steady, clock.is_virtual)
        """Timers for durations, which a change of the system's time does not move."""
        self.core = Scheduler(self.wall.timers, settings.parallelism, settings.max_map_length)
        self.planners: list[Callable[[Micros, Batch], None]] = []
        """Each creates the runs that are due, and adds how far it has got to the same commit."""
        self.complete_batch: Callable[[Batch], None] = lambda _: None
        """Adds to each commit what is not worth one of its own."""
        self.lasting_tests: set[int] = set()
        """The test runs that may be handed to the next engine. Any other ends with this one."""
        self.deleting: set[int] = set()
        """The runs that are being deleted."""

        self.cycle = 0
        self.commits = 0
        """How many cycles have written something."""
        self.in_flight: Changes | None = None
        """The changes that are being committed."""
        self.trouble: str | None = None
        """Why commits are failing, while they are."""
        self.is_woken = True
        """Another cycle is due."""
        self.is_quiet = False
        """Everything so far is committed and released."""

        self._database = database
        self._loop = asyncio.get_running_loop()
        self._gil_yielder = GilYielder()
        self._batch = Batch()
        """The next commit. It collects the writes until then."""
        self._commit_time = 0.0
        """A moving average, in seconds."""
        self._commit_waiters: list[asyncio.Future[None]] = []
        self._conditions: dict[int | None, dict[asyncio.Future[None], Callable[[], object]]] = {}
        """What `until` waits for, by the run that it is about, if any."""
        self._untried: set[int | None] = set()
        self._sleep: asyncio.Future[None] | None = None
        self._stopped: BaseException | None = None
        database.on_warning = lambda detail: log_event(logging.WARNING, "wal_held", detail=detail)

    @property
    def is_disk_slow(self) -> bool:
        return self._commit_time > _SLOW_COMMIT

    def is_dirty(self, run: int) -> bool:
        """Say whether the store is behind on this run's own row."""
        return (
            run in self.core.tasks.changes.runs
            or run in self.deleting
            or (self.in_flight is not None and run in self.in_flight.runs)
        )

    # Asking for a cycle

    def wake(self) -> None:
        """Ask for another cycle. Only code that changes the core directly needs to: the methods here all do it."""
        if self.is_woken:
            return
        self.is_woken = True
        self.is_quiet = False
        if self._sleep is not None and not self._sleep.done():
            self._sleep.set_result(None)

    def write(self, *writes: Write) -> None:
        """Add writes to the next commit."""
        self._batch.add(*writes)
        self.wake()

    def replan(self, dag: Dag) -> None:
        """Have the next cycle see whether this DAG is due for a run."""
        self.core.check_room(dag)
        self.wake()

    def abort_run(self, run: Run, reason: str, task_state: TaskState) -> None:
        """Fail an active run now, and give its unfinished tasks this state."""
        self.core.abort(run, reason, task_state, self.clock.wall())
        self.wake()

    # Waiting for a cycle

    def committed(self) -> asyncio.Future[None]:
        """Return a future that is done once everything that has happened so far is durable."""
        waiter = self._new_waiter()
        self._commit_waiters.append(waiter)
        return waiter

    async def caught_up(self) -> None:
        """Wait as `committed` does, but not while commits fail. This is for reads, which then lag a little."""
        committed = self.committed()
        while self.trouble is None and not committed.done():
            await asyncio.wait([committed], timeout=_RETRY_DELAY)
        if committed.done():
            committed.result()

    async def until(self, condition: Callable[[], object], run: int | None = None) -> None:
        """Wait for a condition. It is tried after each cycle, or with `run` after those that change that run."""
        waiter = self._new_waiter()
        self._conditions.setdefault(run, {})[waiter] = condition
        self._untried.add(run)
        try:
            await waiter
        finally:
            del self._conditions[run][waiter]
            if not self._conditions[run]:
                del self._conditions[run]

    def _new_waiter(self) -> asyncio.Future[None]:
        if self._stopped is not None:
            raise self._stopped
        self.wake()
        return self._loop.create_future()

    def _try_conditions(self, changes: Changes) -> None:
        if not self._conditions:
            self._untried.clear()
            return
        due = {None, *self._untried}
        self._untried.clear()
        if any(run is not None for run in self._conditions):
            due.update(changes.runs)
            due.update(row.run for row in changes.tasks.values())
        for run in due:
            for waiter, condition in self._conditions.get(run, {}).items():
                if not waiter.done() and condition():
                    waiter.set_result(None)

    # The cycle

    async def run(self, release: Callable[[list[Effect]], None]) -> None:
        """Run cycles until cancelled. `release` carries out each cycle's effects, after its commit."""
        while True:
            if not self.is_woken:
                self._sleep = self._loop.create_future()
                await self._sleep
            elif self.is_disk_slow:
                # The short tasks that have just been started may as well join this commit. They take two turns.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
            self.is_woken = False

            changes = self._advance()
            self.in_flight = changes
            self.events.committing.publish(changes)
            waiters = self._commit_waiters
            self._commit_waiters = []
            try:
                await self._commit(changes)
            except BaseException:
                self._commit_waiters += waiters  # `close` tells them.
                raise
            self.cycle += 1
            self.in_flight = None

            release(changes.effects)
            self.events.committed.publish(changes)
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self.wall.arm()
            if self.core.has_work_for_planner:
                self.wake()
            self.is_quiet = not self.is_woken
            self._try_conditions(changes)

    def _advance(self) -> Changes:
        """Create the runs that are due, and take all that the core has changed since the last cycle."""
        now = self.clock.wall()
        self.core.settle(now)
        for plan in self.planners:
            plan(now, self._batch)
        return self.core.advance(now)

    def _take_batch(self, changes: Changes) -> Batch:
        """Complete the next commit with the changed rows, and begin the one after it."""
        batch = self._batch
        self._batch = Batch()
        batch.runs = list(changes.runs.values())
        batch.tasks = list(changes.tasks.values())
        batch.past_tries = changes.past_tries
        batch.replaced = changes.replaced
        batch.xcoms = self.xcoms.pending(changes.past_tries)
        batch.events = self.assets.pending()
        self.complete_batch(batch)
        return batch

    async def _commit(self, changes: Changes) -> None:
        batch = self._take_batch(changes)
        if not batch:
            if self.is_woken:
                await asyncio.sleep(0)  # Or cycles that write nothing could keep the loop to themselves.
            return
        # The core goes on changing the rows, so they are encoded before any await.
        await self._store(batch, batch.encode())
        self.commits += 1
        self.xcoms.committed(batch.xcoms)
        if batch.events:
            self.assets.committed(batch.events)
            self.events.assets_updated.publish(batch.events)
        if batch.has_writes and not self._batch.has_writes:
            self.vault.all_committed()

    async def _store(self, batch: Batch, rows: EncodedRows) -> None:
        """Write a batch. While the disk is full or failing, hold everything and keep trying."""
        while True:
            began = self._loop.time()
            try:
                with self._gil_yielder:
                    await self._database.commit(batch, rows)
                break
            except CommitDelayed as error:
                if self.trouble is None:
                    detail = f"{error}. Nothing starts until the store can be written."
                    log_event(logging.ERROR, "commit_failed", detail=detail)
                self.trouble = str(error)
                if not self.core.starting:
                    raise HomeError(f"Stopped with changes that could not be stored: {error}.") from error
                await asyncio.sleep(_RETRY_DELAY)
        seconds = self._loop.time() - began - _PER_TASK * len(batch.tasks)
        seconds = min(max(seconds, 0), _LONGEST_COUNTED)
        self._commit_time += (seconds - self._commit_time) / 16
        if self.trouble is not None:
            log_event(logging.INFO, "commit_recovered", detail="The store can be written again.")
            self.trouble = None

    def close(self, cause: BaseException | None) -> None:
        """Fail all waits, present and future, and stop the timers."""
        self._stopped = EngineStopped(
            f"The engine has stopped: {cause!r}" if cause else "The engine has stopped."
        )
        for waiter in chain(self._commit_waiters, *self._conditions.values()):
            if not waiter.done():
                waiter.set_exception(self._stopped)
                waiter.exception()  # A write that nobody awaits is no cause for a warning.
        self.wall.close()
        self.steady.close()
        self.events.stopped.publish(None)
