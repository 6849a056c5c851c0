"""The Engine: a scheduler inside the caller's event loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from ..authoring.dag import DAG
from ..executors.launcher import Launcher, outlast_survivors
from ..model.clock import Clock
from ..model.errors import AirflowBadRequest, EngineStopped, HomeError, HomeTaken
from ..model.records import RunRow
from ..model.settings import load_settings
from ..runtime.runtime import Runtime
from ..store.database import Database
from .config import ConfigCommands
from .dags import DagCommands
from .history import HistoryCommands
from .home import LockFile, prepare
from .leader import Switchboard
from .runs import RunCommands
from .trial import TrialCommands
from .wire import Client

PathLike = str | os.PathLike[str]


class Engine(DagCommands, RunCommands, HistoryCommands, ConfigCommands, TrialCommands):
    """Use it as `async with Engine(home, dags=...) as engine`.

    `dags` is a list of DAG objects, or the path of a folder or file. With `unpause=False`, new DAGs start
    paused. Any setting can be given by name.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        dags: Iterable[DAG] | DAG | PathLike | None = None,
        *,
        clock: Clock | None = None,
        unpause: bool = True,
        **settings: Any,
    ) -> None:
        self._dags: list[DAG] | None = None
        if isinstance(dags, str | os.PathLike):
            settings["dags_folder"] = os.fspath(dags)
        elif dags is not None:
            self._dags = [dags] if isinstance(dags, DAG) else list(dags)
            for dag in self._dags:
                if not isinstance(dag, DAG):  # pyright: ignore[reportUnnecessaryIsInstance]
                    hint = " Call a @dag function to get its DAG." if callable(dag) else ""
                    raise AirflowBadRequest(f"`dags` must be DAG objects or one path, and has {dag!r}.{hint}")
        self.settings = load_settings(home, **settings)
        self.clock = clock or Clock()
        self._unpause = unpause
        self._waiters = {}
        self._run_listeners: list[Callable[[RunRow], None]] = [self._run_ended]
        self._life: asyncio.Task[None] | None = None

    scheduling = True
    """False for an engine that does only what it is asked to."""

    async def __aenter__(self) -> Self:
        if self._life is not None:
            raise AirflowBadRequest("This engine is already running.")
        folder = self.settings.dags_folder
        if self.scheduling and self._dags is None and folder is not None and not os.path.exists(folder):
            raise HomeError(f"The DAG folder {folder} does not exist.")
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # The engine lives in a task of its own, so that it shares no cancel scope with the caller's code.
        self._life = life = asyncio.create_task(self._live(started), name="tideloop")
        try:
            await asyncio.wait([started, life], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            life.cancel()
            await asyncio.wait([life])
            self._life = None
            raise
        if life.done():
            await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        if (life := self._life) is None:
            return
        if self._leading is not None:
            self._leading.stop_requested.set()
        try:
            await asyncio.shield(life)
        except asyncio.CancelledError:
            self.stop(now=True)
            await asyncio.wait([life])
            raise
        finally:
            self._life = None

    def stop(self, now: bool = False) -> None:
        """Begin to stop. With `now`, running attempts get no grace period."""
        if self._leading is not None:
            self._leading.stop_requested.set()
            if now:
                self._leading.hurry.set()

    async def stopped(self) -> None:
        """Wait until the engine has stopped, because of `stop` or of a fault."""
        if self._life is not None:
            await asyncio.wait([self._life])

    @property
    def folder(self) -> str | None:
        """The DAG folder in use."""
        return self._runtime.folder and self._runtime.folder.path

    def on_run_ended(self, listener: Callable[[RunRow], None]) -> None:
        self._run_listeners.append(listener)

    def behind(self) -> dict[str, int]:
        """The DAGs that have no room for another run, with how many runs each has under way."""
        dags = self._runtime.driver.core.dags
        return {
            name: len(dag.running)
            for name, dag in dags.items()
            if dag.enabled and dag.running and not dag.room
        }

    def is_active(self, dag_id: str) -> bool:
        dag = self._runtime.driver.core.dags[dag_id]
        return dag.enabled and bool(dag.running or dag.queued)

    def problem(self) -> str | None:
        """Why the engine is not scheduling, if it is not."""
        if self._leading is None or self._leading.stop_requested.is_set():
            return "The engine is stopping or has stopped."
        return self._leading.driver.trouble

    async def _live(self, started: asyncio.Future[None]) -> None:
        home = self.settings.home
        prepare(home)
        async with AsyncExitStack() as stack:
            stack.callback((lock := LockFile(home, "leader.lock")).close)
            await self._become_leader(lock)
            stack.callback((family := LockFile(home, "tasks.lock")).close)
            if not family.try_lock():
                await asyncio.to_thread(outlast_survivors, family.descriptor, family.path)
            launcher = Launcher(self.settings, family.descriptor, self.clock)
            stack.push_async_callback(launcher.close)
            if self._dags is None and self.scheduling:
                launcher.parent()  # it starts while the store is being opened
            database = await Database.open(Path(home, "tideloop.db"))
            stack.push_async_callback(database.close)
            runtime = Runtime(
                self.settings,
                self.clock,
                database,
                launcher,
                scheduling=self.scheduling,
                unpause=self._unpause,
            )
            runtime.attempts.run_listeners = self._run_listeners
            if self._dags is None:
                runtime.use_folder(self.settings.dags_folder)
            else:
                runtime.use_dags(self._dags)
            self._switchboard = Switchboard(self, home, self.scheduling)
            stack.push_async_callback(self._switchboard.close, 0.1)
            stack.callback(self._step_down)
            self._leading = runtime
            await self._switchboard.open()
            started.set_result(None)
            try:
                await runtime.run()
            except ExceptionGroup as faults:
                raise faults.exceptions[0] from None

    async def _become_leader(self, lock: LockFile) -> None:
        """A CLI call that holds the home is waited for."""
        while not lock.try_lock():
            if (other := await asyncio.to_thread(Client.connect, self.settings.home)) is not None:
                other.close()
                if other.greeting.scheduling or not self.scheduling:
                    raise HomeTaken(
                        f"Process {other.greeting.pid} is already running the home {self.settings.home}. "
                        "Stop it, or use another home."
                    )
            await asyncio.sleep(0.02)

    def _step_down(self) -> None:
        self._leading = None
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(EngineStopped("The engine stopped before the run had ended."))


class Caretaker(Engine):
    """Holds the home for a CLI call while no daemon does."""

    scheduling = False

    async def hand_over(self) -> None:
        """Let the other CLI calls that found this one finish."""
        await self._switchboard.close(None)
