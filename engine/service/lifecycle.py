"""The life of an engine: it starts, leads its home or follows the leader, and stops."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from itertools import count
from typing import Any, Self, Unpack

from ..authoring.configuration import verify_settings
from ..authoring.dag import DAG
from ..authoring.host import process_wide
from ..execution.capture import captured
from ..executors import subprocesses, survivors
from ..executors.host import OutsideHost
from ..executors.process.launcher import Launcher
from ..model import engine_log
from ..model.callers import ContextVars, checked_variables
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
from ..model.setting_arguments import SettingArguments
from ..model.settings import Settings, load_settings, take_secret
from ..runtime.load_handlers import LoadHandler
from ..runtime.runtime import Runtime
from ..runtime.stopping import StopRequest
from ..store.database import Database
from .backend import Backend
from .home import LockFile, prepare
from .leader import LeaderServer
from .services import Services
from .task_requests import ServiceHandler
from .wire import Call, OtherRelease

PathLike = str | os.PathLike[str]
_TAKEOVER_CHECK = 0.05
_CHECKS_BEFORE_TELLING = 20


class BaseEngine:
    """The start and stop of an engine, and the DAG objects that it is given. `Engine` adds the commands."""

    _is_scheduling = True
    """False for an engine that does only what it is asked to."""
    _is_embedded = True

    def __init__(
        self,
        home: PathLike | None = None,
        dags: Iterable[DAG] | DAG | PathLike | None = None,
        *,
        clock: Clock | None = None,
        unpause: bool = True,
        resources: Mapping[str, Any] | None = None,
        context_vars: ContextVars = (),
        **settings: Unpack[SettingArguments],
    ) -> None:
        self._dags: list[DAG] | None = None
        if isinstance(dags, str | os.PathLike):
            settings["dags_folder"] = os.fspath(dags)
        elif dags is not None:
            self._dags = _dag_objects(dags)
        self._backend = Backend(load_settings(home, **settings), clock or Clock(), self._is_embedded)
        self._services = Services(self._backend)
        self._unpause = unpause
        self._resources = dict(resources or {})
        self._context_vars = checked_variables(context_vars)
        self._added: dict[tuple[str, int], DAG] = {}
        self._admin_password = take_secret("TIDELOOP_ADMIN_PASSWORD")
        self._services.accounts.client_secret = take_secret("TIDELOOP_OIDC_CLIENT_SECRET")
        self._life: asyncio.Task[None] | None = None

    @property
    def settings(self) -> Settings:
        return self._backend.settings

    @property
    def clock(self) -> Clock:
        return self._backend.clock

    @property
    def is_leader(self) -> bool:
        return self._backend.is_leader

    @property
    def _runtime(self) -> Runtime:
        return self._backend.runtime

    async def __aenter__(self) -> Self:
        if self._life is not None:
            raise AirflowBadRequest("This engine is already running.")
        self._backend.stop = StopRequest(leaves_after_fault=self._is_scheduling and not self._is_embedded)
        folder = self.settings.dags_folder
        is_missing = self._dags is None and folder is not None and not os.path.exists(folder)
        # A home that has been served before waits for its folder, which a deploy may be replacing.
        if self._is_scheduling and is_missing and not self.settings.store_file.exists():
            raise HomeError(f"The DAG folder {folder} does not exist.")
        if self._is_scheduling:
            await asyncio.to_thread(verify_settings, self.settings)
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # The engine lives in a task of its own, so that it shares no cancel scope with the caller's code.
        life = asyncio.create_task(self._live(started), name="tideloop")
        self._life = life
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

    async def __aexit__(self, error: object = None, *_: object) -> None:
        life = self._life
        if life is None:
            return
        if error is not None:
            self._backend.stop.note_fault()
        if not self._backend.stop.is_asked:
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
        self._backend.stop.ask(0 if now else self.settings.grace_before_ending)

    async def stopped(self) -> None:
        """Wait until the engine has stopped, because of `stop` or of a fault."""
        if self._life is not None:
            await asyncio.wait([self._life])

    def add_dag(self, dag: DAG) -> None:
        """Add a DAG object, or replace the one with its id and version. A follower cannot."""
        self._refuse_on_follower("add_dag")
        if self.is_leader:
            others = [each for each in self._given(dag.dag_id) if each.tl_version != dag.tl_version]
            self._runtime.use_dags([*others, dag])
        else:
            dag.validate()
        self._added[dag.dag_id, dag.tl_version] = dag

    def remove_dag(self, dag_id: str, version: int | None = None) -> None:
        """Take a DAG object out, in one version or all. Its unfinished runs wait until it is added again."""
        self._refuse_on_follower("remove_dag")
        versions = {dag.tl_version for dag in self._given(dag_id)}
        if not versions:
            hint = nearest(dag_id, {dag.dag_id for dag in self._given()})
            raise AirflowNotFoundException(f"This engine was given no DAG object {dag_id!r}.{hint}")
        if version is not None and version not in versions:
            raise AirflowNotFoundException(
                f"This engine has the versions {sorted(versions)} of the DAG {dag_id!r}, and not {version!r}."
            )
        gone = {(dag_id, each) for each in versions if version in (None, each)}
        self._added = {key: dag for key, dag in self._added.items() if key not in gone}
        if self._dags is not None:
            self._dags = [dag for dag in self._dags if (dag.dag_id, dag.tl_version) not in gone]
        if self.is_leader and (left := self._given(dag_id)):
            self._runtime.use_dags(left)
        elif self.is_leader:
            self._runtime.catalog.withhold(dag_id)

    def _refuse_on_follower(self, method: str) -> None:
        if self._backend.is_following:
            raise NotLeader(
                f"{method} cannot take effect here: another worker leads this home, and a DAG object cannot travel "
                "to it. Give every Engine its DAGs before it starts, and use set_schedule for what varies."
            )

    def _given(self, dag_id: str | None = None) -> list[DAG]:
        """List the DAG objects that this engine has now: all, or the versions of one."""
        first = [dag for dag in self._dags or () if (dag.dag_id, dag.tl_version) not in self._added]
        return [dag for dag in (*first, *self._added.values()) if dag_id in (None, dag.dag_id)]

    def problem(self) -> str | None:
        """Tell why the engine is not scheduling, or return None if it is."""
        is_stopping = self._backend.stop.is_asked
        if is_stopping and self.is_leader:
            return self._backend.describe_draining()
        if is_stopping or not (self.is_leader or self._backend.is_following):
            return "The engine is stopping or has stopped."
        return self._runtime.driver.trouble if self.is_leader else None

    async def _live(self, started: asyncio.Future[None]) -> None:
        """Follow until the home is free, and then lead it until asked to stop."""
        prepare(self.settings)
        async with AsyncExitStack() as stack:
            lock = stack.enter_context(closing(LockFile(self.settings.home, "leader.lock")))
            stack.callback(self._backend.stop_following)
            if not await self._become_leader(lock, started):
                return
            launcher = self._open_launcher(stack)
            for left in subprocesses.left_by_dead_engines(self.settings.home):
                await asyncio.to_thread(subprocesses.end_all_of, left)
            database = await Database.open(self.settings.store_file)
            stack.push_async_callback(database.close)
            runtime = self._make_runtime(database, launcher)
            stack.callback(survivors.announce, self.settings.home, runtime.infra.unstopped)
            await self._take_calls(stack)
            stack.callback(self._backend.step_down)
            self._backend.take_lead(runtime, database)
            self._services.cleaning.start_retention()
            self._services.upkeep.start_backups()
            self._services.alerts.start_alerts()
            if self._admin_password is not None and self._is_scheduling:
                accounts = self._services.accounts
                await stack.enter_async_context(accounts.setting_admin_password(self._admin_password))
            if not started.done():
                started.set_result(None)
            try:
                with self._sharing_process(runtime):
                    await runtime.run(self._backend.stop)
            except ExceptionGroup as faults:
                raise faults.exceptions[0] from None

    def _open_launcher(self, stack: AsyncExitStack) -> Launcher:
        """Prepare to start tasks' processes, and to take up those of an earlier engine."""
        launcher = Launcher(self.settings, self.clock, has_home=True)
        stack.push_async_callback(launcher.close)
        if self._dags is None and self._is_scheduling:
            with suppress(OSError):  # The first load tries again, and reports it.
                launcher.parent()  # It starts while the store is being opened.
        return launcher

    def _make_runtime(self, database: Database, launcher: Launcher) -> Runtime:
        """Put the runtime together, with this engine's DAGs and the services that listen to it."""
        runtime = Runtime(
            self.settings,
            self.clock,
            database,
            launcher,
            self._resources,
            scheduling=self._is_scheduling,
            unpause=self._unpause,
        )
        runtime.infra.context_vars = self._context_vars
        runtime.dispatcher.serve_request = ServiceHandler(self._services).serve
        runtime.events.run_ended.subscribe(
            self._services.overview.count_run, *self._services.status.run_listeners
        )
        if self._dags is None:
            runtime.use_folder(self.settings.dags_folder)
        runtime.use_dags(self._given())
        if self._is_scheduling and self._is_embedded:
            # The logger is slow to import, and the first warning would hold up the program's own requests.
            runtime.infra.threads.start(engine_log.structured)
        return runtime

    async def _take_calls(self, stack: AsyncExitStack) -> None:
        """Open the home's socket, for followers and the CLI."""
        self._server = LeaderServer(self._services, self._backend, self._is_scheduling)
        stack.push_async_callback(self._server.close, 0.1)
        await self._server.open()

    @contextmanager
    def _sharing_process(self, runtime: Runtime) -> Generator[None]:
        """Route attempts' output to their logs. A write from outside any attempt fails, since it would be lost."""
        outside = OutsideHost(runtime.infra, LoadHandler(runtime.secrets, set()))
        process_wide.append(outside)
        try:
            with captured(
                runtime.driver.masker,
                self.settings.airflow.logging_level,
                self._is_embedded and self._is_scheduling,
            ):
                yield
        finally:
            process_wide.remove(outside)

    async def _become_leader(self, lock: LockFile, started: asyncio.Future[None]) -> bool:
        """Follow until the home is free. A CLI call that holds it is asked to give way. False if stopped first."""
        obstacle = None
        for checks in count():
            if lock.try_lock():
                break
            if not self._backend.is_following:
                with suppress(EngineStopped, OtherRelease):
                    obstacle = await self._meet_leader(started)
            if checks == _CHECKS_BEFORE_TELLING and self._is_scheduling and not started.done():
                detail = f"Scheduling begins after the end of {obstacle or 'a command that holds the home'}."
                engine_log.log_event(logging.WARNING, "home_held", detail=detail)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._backend.stop.asked.wait(), _TAKEOVER_CHECK)
                return False
        return True

    async def _meet_leader(self, started: asyncio.Future[None]) -> str | None:
        """Follow a leader that schedules. Ask any other to give way, and return what that waits for."""
        home = self.settings.home
        link = await self._backend.follower.connect()
        link.writer.close()
        greeting = link.greeting
        if not self._is_scheduling:
            raise HomeTaken(f"Process {greeting.pid} leads the home {home}.")
        if greeting.scheduling:
            self._backend.follow()
            started.set_result(None)
            return None
        arguments = {"dags_folder": self.settings.dags_folder if self._dags is None else os.devnull}
        return await self._backend.follower.call(Call("give_way", (), arguments), None)


def _dag_objects(dags: Iterable[DAG] | DAG) -> list[DAG]:
    given = [dags] if isinstance(dags, DAG) else list(dags)
    for dag in given:
        if not isinstance(dag, DAG):  # pyright: ignore[reportUnnecessaryIsInstance]
            hint = " Call a @dag function to get its DAG." if callable(dag) else ""
            raise AirflowBadRequest(f"`dags` must be DAG objects or one path, and has {dag!r}.{hint}")
    return given
