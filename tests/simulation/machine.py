"""The simulated machine: a loop on which time passes only when nothing else can happen, a disk, and an engine."""

import asyncio
import selectors
import sqlite3
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

from tideloop.engine import Engine
from tideloop.engine.executors.process.launcher import Launcher
from tideloop.engine.model.clock import Clock
from tideloop.engine.model.instants import SECOND
from tideloop.engine.model.settings import load_settings
from tideloop.engine.runtime.runtime import Runtime
from tideloop.engine.store.database import Database
from tideloop.engine.store.formats import schema
from tideloop.engine.store.spread import PREPARE


class _Sleepless(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout
        return []


class Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._time = _Sleepless()
        super().__init__(self._time)

    def time(self):
        return self._time.now

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        return self.call_soon(callback, *arguments, context=context)


class LoopClock(Clock):
    """Unlike a `VirtualClock`, it does not wait for the engine to settle, so timers also fire during commits."""

    def __init__(self, start):
        super().__init__()
        self.offset, self._time = start, asyncio.get_running_loop().time

    def steady(self):
        return round(self._time() * SECOND)

    def wall(self):
        return self.offset + self.steady()


@cache
def _connection():
    connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    connection.executescript(schema() + PREPARE)
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    return connection, [f"DELETE FROM {name}" for name in tables]


class Disk(Database):
    """The real store on SQLite in memory. `world.commit` says how long a commit takes and what becomes of it."""

    def __init__(self, world):
        super().__init__(Path(world.home, "absent.db"), self)
        self._world = world
        self._conn = self
        self.connection, emptying = _connection()
        self.fails_in = None
        """How many more statements succeed before the disk is full."""
        self.connection.rollback()
        for sql in emptying:
            self.connection.execute(sql)

    def read(self, sql, *parameters):
        return self.connection.execute(sql, parameters).fetchall()

    async def commit(self, batch, rows):
        await self._world.commit(batch, rows, super().commit)

    async def _execute(self, function, *arguments):
        return function(*arguments)

    def execute(self, sql, parameters):
        if self.fails_in is not None:
            self.fails_in -= 1
            if self.fails_in < 0:
                self.fails_in = None
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
        return self.connection.execute(sql, parameters)

    async def executescript(self, script):
        self.connection.executescript(script)

    def rollback(self):
        self.connection.rollback()


class SimulatedEngine(Engine):
    """An engine that is sure to lead, and so needs no lock and no socket."""

    def __init__(self, world, dags, scheduling):
        super().__init__(
            world.home, dags, clock=world.clock, loop_block_warning=0, shutdown_grace=1, **world.settings
        )
        self._world, self._is_scheduling = world, scheduling

    def make_runtime(self, launcher):
        disk = self._world.disk
        return Runtime(
            self.settings, self.clock, disk, launcher, {}, scheduling=self._is_scheduling, unpause=True
        )

    async def _live(self, started):
        world, loop = self._world, asyncio.get_running_loop()
        self.runtime = runtime = self.make_runtime(Launcher(self.settings, self.clock, has_home=False))
        runtime.infra.threads.start = lambda work: loop.call_later(world.rng.choice((0, 0.01, 0.2)), work)
        runtime.use_dags(self._dags)
        self._backend.take_lead(runtime, world.disk)
        started.set_result(None)
        try:
            await runtime.run(self._backend.stop)
        finally:
            self._backend.step_down()

    def crash(self):
        self._life.cancel()


async def _in_this_thread(function, *arguments):
    return function(*arguments)


@contextmanager
def simulated():
    """Leave out what only costs time: log files, fsync, tracebacks, the journal, and yielding the GIL."""
    with ExitStack() as stack:
        for name, stand_in in {
            "runtime.driver.GilYielder": nullcontext,
            "executors.threads.GilYielder": nullcontext,
            "store.log_writer.LogWriter._append": lambda *_: None,
            "execution.run.format_error": repr,
            "store.files.sync": lambda _: None,
            "service.lifecycle.load_settings": cache(load_settings),
            "service.lifecycle.asyncio.to_thread": _in_this_thread,
            "model.engine_log._logger.disabled": True,
        }.items():
            stack.enter_context(patch(f"tideloop.engine.{name}", stand_in))
        yield
