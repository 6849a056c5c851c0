"""The Engine: a scheduler inside the caller's event loop."""

from __future__ import annotations

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, Self

from ..authoring.configuration import verify_settings
from ..authoring.dag import DAG
from ..authoring.host import Host, process_wide
from ..execution.capture import captured
from ..executors.launcher import Launcher, outlast_survivors
from ..model.clock import Clock
from ..model.errors import (
    AirflowBadRequest,
    AirflowNotFoundException,
    EngineStopped,
    HomeError,
    HomeTaken,
    NotLeader,
    nearest,
)
from ..model.records import RunRow
from ..model.settings import load_settings, take_admin_password
from ..runtime import journal
from ..runtime.runtime import Runtime
from ..store.database import Database
from . import follower
from .accounts import AccountCommands
from .adoption import AdoptionCommands
from .assets import AssetCommands
from .backfills import BackfillCommands
from .cleaning import CleaningCommands
from .config import ConfigCommands
from .dags import DagCommands
from .directory import DirectoryCommands
from .events import EventCommands
from .history import HistoryCommands
from .home import LockFile, prepare
from .leader import Switchboard
from .overview import OverviewCommands
from .rendering import RenderingCommands
from .repair import RepairCommands
from .rotation import RotationCommands
from .runs import RunCommands
from .search import SearchCommands
from .steering import SteeringCommands
from .trial import TrialCommands
from .upkeep import UpkeepCommands
from .why import WhyCommands

PathLike = str | os.PathLike[str]
_TAKEOVER_CHECK = 0.05


class Engine(
    DagCommands,
    RunCommands,
    RepairCommands,
    SteeringCommands,
    SearchCommands,
    HistoryCommands,
    BackfillCommands,
    WhyCommands,
    EventCommands,
    ConfigCommands,
    RenderingCommands,
    TrialCommands,
    DirectoryCommands,
    OverviewCommands,
    AccountCommands,
    AssetCommands,
    UpkeepCommands,
    CleaningCommands,
    RotationCommands,
    AdoptionCommands,
):
    """Use it as `async with Engine(home, dags=...) as engine`.

    `dags` is a list of DAG objects, or the path of a folder or file. With `unpause=False`, new DAGs start
    paused. `resources` are your own objects, which tasks get as `resources`. Any setting can be given by name.

    The first engine on a home leads it. Any other follows: it passes commands on, and takes over if the leader dies.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        dags: Iterable[DAG] | DAG | PathLike | None = None,
        *,
        clock: Clock | None = None,
        unpause: bool = True,
        resources: Mapping[str, Any] | None = None,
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
        self._unpause, self.resources = unpause, dict(resources or {})
        self._added: dict[str, DAG] = {}
        self._stopping, self._hurry = asyncio.Event(), asyncio.Event()
        self._waiters, self._ended_runs = {}, Counter()
        self._admin_password = take_admin_password()
        self._run_listeners: list[Callable[[RunRow], None]] = [self._run_ended, self._count_run]
        self._life: asyncio.Task[None] | None = None

    scheduling = True
    """False for an engine that does only what it is asked to."""
    is_embedded = True

    async def __aenter__(self) -> Self:
        if self._life is not None:
            raise AirflowBadRequest("This engine is already running.")
        folder = self.settings.dags_folder
        if self.scheduling and self._dags is None and folder is not None and not os.path.exists(folder):
            raise HomeError(f"The DAG folder {folder} does not exist.")
        if self.scheduling:
            await asyncio.to_thread(verify_settings, self.settings)
        self._stopping, self._hurry = asyncio.Event(), asyncio.Event()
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
        self.stop()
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
        self._stopping.set()
        if now:
            self._hurry.set()

    async def stopped(self) -> None:
        """Wait until the engine has stopped, because of `stop` or of a fault."""
        if self._life is not None:
            await asyncio.wait([self._life])

    def add_dag(self, dag: DAG) -> None:
        """Add a DAG object, or replace the one with its id.

        An object cannot travel to another process. A follower only keeps it for when it leads,
        so call this in every worker.
        """
        if self._leading is not None:
            self._leading.use_dags([dag])
        else:
            dag.validate()
        self._added[dag.dag_id] = dag

    def remove_dag(self, dag_id: str) -> None:
        """Take a DAG object out. Its history stays, and its unfinished runs wait until it is added again."""
        given = {dag.dag_id for dag in self._dags or ()} | self._added.keys()
        if dag_id not in given:
            raise AirflowNotFoundException(
                f"This engine was given no DAG object {dag_id!r}.{nearest(dag_id, given)}"
            )
        self._added.pop(dag_id, None)
        self._dags = self._dags and [dag for dag in self._dags if dag.dag_id != dag_id]
        if self._leading is not None:
            self._leading.catalog.withhold(self._leading.catalog.entries[dag_id])

    @property
    def folder(self) -> str | None:
        """The DAG folder in use."""
        return self._runtime.folder and self._runtime.folder.path

    def on_run_ended(self, listener: Callable[[RunRow], None]) -> None:
        self._run_listeners.append(listener)

    def behind(self) -> dict[str, int]:
        """The DAGs that may have more runs due than they have room for, with how many each has under way."""
        if self._leading is None:
            return {}
        core = self._leading.driver.core
        # When a run has just ended, its DAG has room until the planner's next turn.
        return {
            name: len(dag.running)
            for name, dag in core.dags.items()
            if dag.enabled and (dag in core.roomy or (dag.running and not dag.room))
        }

    async def is_active(self, dag_id: str) -> bool:
        """Whether the DAG has runs under way. Once it has none, listeners have heard of every end."""
        driver = self._runtime.driver
        dag = driver.core.dags[dag_id]
        if not (dag.running or dag.queued):
            await driver.committed()  # the same turn creates the next runs, if any are due
        return dag.enabled and bool(dag.running or dag.queued or dag in driver.core.roomy)

    def problem(self) -> str | None:
        """Why the engine is not scheduling, if it is not."""
        if self._stopping.is_set() or not (self._leading or self.is_following):
            return "The engine is stopping or has stopped."
        return self._leading and self._leading.driver.trouble

    async def _live(self, started: asyncio.Future[None]) -> None:
        home = self.settings.home
        prepare(self.settings)
        async with AsyncExitStack() as stack:
            stack.callback((lock := LockFile(home, "leader.lock")).close)
            stack.callback(setattr, self, "is_following", False)
            if not await self._become_leader(lock, started):
                return
            stack.callback((family := LockFile(home, "tasks.lock")).close)
            if not family.try_lock():
                await asyncio.to_thread(outlast_survivors, family.descriptor, family.path)
            launcher = Launcher(self.settings, family.descriptor, self.clock)
            stack.push_async_callback(launcher.close)
            if self._dags is None and self.scheduling:
                launcher.parent()  # it starts while the store is being opened
            self._database = database = await Database.open(self.settings.store_file)
            stack.push_async_callback(database.close)
            runtime = Runtime(
                self.settings,
                self.clock,
                database,
                launcher,
                self.resources,
                scheduling=self.scheduling,
                unpause=self._unpause,
            )
            runtime.attempts.serve_command = self._serve_task
            runtime.attempts.run_listeners += self._run_listeners
            if self._dags is None:
                runtime.use_folder(self.settings.dags_folder)
            runtime.use_dags(
                [*(dag for dag in self._dags or () if dag.dag_id not in self._added), *self._added.values()]
            )
            if self.scheduling and self.is_embedded:  # or the first warning would hold up the host's requests
                runtime.shop.threads.start(journal.structured)
            await self._take_calls(stack)
            stack.callback(self._step_down)
            self._leading, self.is_following = runtime, False
            self._start_retention()
            if self._admin_password is not None and self.scheduling:
                self._admin_is_set = asyncio.ensure_future(self._set_admin_password(self._admin_password))
                stack.push_async_callback(_abandon, self._admin_is_set)
            if not started.done():
                started.set_result(None)
            try:
                with self._sharing_process(runtime):
                    await runtime.run(self._stopping, self._hurry)
            except ExceptionGroup as faults:
                raise faults.exceptions[0] from None

    async def _take_calls(self, stack: AsyncExitStack) -> None:
        """Open the home's socket, for followers and the CLI."""
        self._switchboard = Switchboard(self, self.settings.home, self.scheduling)
        stack.push_async_callback(self._switchboard.close, 0.1)
        await self._switchboard.open()

    @contextmanager
    def _sharing_process(self, runtime: Runtime) -> Generator[None]:
        """Route attempts' output to their logs. A write from outside any attempt fails, since it would be lost."""
        outside = Host()
        outside.settings = self.settings
        process_wide.append(outside)
        try:
            with captured(runtime.driver.masker, self.settings.airflow.logging_level):
                yield
        finally:
            process_wide.remove(outside)

    async def _become_leader(self, lock: LockFile, started: asyncio.Future[None]) -> bool:
        """Follow until the home is free. A CLI call that holds it is only waited for. False if stopped first."""
        while not lock.try_lock():
            with suppress(NotLeader):
                if not self.is_following:
                    greeting, _, link = await follower.connect(self.settings.home)
                    link.close()
                    if not self.scheduling:
                        raise HomeTaken(f"Process {greeting.pid} leads the home {self.settings.home}.")
                    if greeting.scheduling:
                        self.is_following = True
                        started.set_result(None)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _TAKEOVER_CHECK)
                return False
        return True

    def _step_down(self) -> None:
        self._leading = None
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(EngineStopped("The engine stopped before the run had ended."))


async def _abandon(work: asyncio.Future[None]) -> None:
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)


class Caretaker(Engine):
    """Holds the home for a CLI call while no daemon does."""

    scheduling = False

    async def hand_over(self) -> None:
        """Let the other CLI calls that found this one finish."""
        await self._switchboard.close(None)
