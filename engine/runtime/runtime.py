"""The parts of a running engine, put together, with their start and their stop."""

import asyncio
import contextvars
import os
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

import anyio
from anyio.abc import TaskGroup

from ..authoring.dag import DAG
from ..authoring.describe import describe
from ..authoring.host import HOST
from ..dagfiles.file import DagFile, Loader
from ..dagfiles.folder import Folder
from ..executors.inline import Workshop, guarding_subtasks
from ..executors.process.frames import Source
from ..executors.process.launcher import Launcher
from ..model.clock import Clock
from ..model.errors import AirflowTaskTerminated, DefinitionError
from ..model.instants import Micros
from ..model.settings import Settings, export_environment
from ..model.specs import DEFAULT_POOL
from ..model.states import FORKED, Executor
from ..store.database import Database
from ..store.writes import save_note
from .attempt import KILL_GRACE
from .backfills import Backfills
from .catalog import Catalog, Entry
from .dispatch import Attempts
from .driver import Driver
from .events import Feed
from .load_handlers import SecretId, Secrets
from .past import PastKeeper
from .planner import Planner
from .slas import Slas

_FOLDER_NOTE = "dags_folder"


class Runtime:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        database: Database,
        launcher: Launcher,
        resources: Mapping[str, Any],
        *,
        scheduling: bool,
        unpause: bool,
    ) -> None:
        self.scheduling = scheduling
        self.shop = Workshop(settings, launcher, clock, resources)
        self.driver = Driver(settings, clock, database)
        self.secrets = Secrets(self.driver)
        self.secrets.on_change = self._secret_changed
        self.loader = Loader(self.shop, self.secrets, self._spawn)
        self.catalog = Catalog(
            self.driver, scheduling, unpause or not settings.airflow.dags_are_paused_at_creation
        )
        self.planner = Planner(self.loader, self.catalog)
        self.attempts = Attempts(self.loader, self.catalog, self.planner, self._find_dag)
        if scheduling and settings.airflow.check_slas:
            self.catalog.on_published = Slas(self.attempts).follow
        self.past, self.feed = PastKeeper(self.driver), Feed(self.driver)
        self.backfills = Backfills(self.loader, self.catalog, self.planner)
        self.driver.planners = [self.backfills.plan, self.planner.plan]
        self.attempts.run_listeners.append(self.backfills.run_ended)
        self.folder: Folder | None = None
        self._own_files: dict[str, DagFile] = {}
        self._services: TaskGroup | None = None
        self.driver.core.set_pool(DEFAULT_POOL, settings.airflow.default_pool_task_slot_count)
        for name, slots, _ in self.driver.history.pools():
            self.driver.core.set_pool(name, slots)

    def use_folder(self, path: str | None) -> None:
        """With no path, the folder that was last served from this home, or else the default one."""
        history = self.driver.history
        if path is not None and self.scheduling:
            self.driver.write(save_note(_FOLDER_NOTE, path))
        path = path or history.note(_FOLDER_NOTE) or self.driver.settings.default_dags_folder
        if os.path.exists(path):
            self.folder = Folder(path, self.loader, self.catalog, self.scheduling)

    def use_dags(self, dags: Sequence[DAG]) -> None:
        settings = self.driver.settings
        dags = list(dict.fromkeys([*dags, *(subdag for dag in dags for subdag in dag.subdags)]))
        for dag_id, count in Counter(dag.dag_id for dag in dags).items():
            if count > 1:
                raise DefinitionError(f"Two DAGs have the id {dag_id!r}. Give each its own.")
        for dag in dags:
            dag.tl_configure(settings)
        for dag, spec in [(dag, describe(dag, Executor.THREAD)) for dag in dags]:
            file = None
            if any(task.executor in FORKED for task in spec.tasks):
                source = Source(dag.fileloc, [dag.folder])
                file = self._own_files.setdefault(dag.fileloc, DagFile(self.loader, source, lambda _: None))
            self.catalog.publish(spec, file, dag)

    async def run(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        """Run until asked to stop. A fault in any part stops them all; the store then holds what was committed."""
        driver, cause = self.driver, None
        driver.clock.sleepers.append(self)
        # A file with loop or thread tasks is imported in this process too.
        exported = [] if self.folder is None else export_environment(driver.settings)
        try:
            with guarding_subtasks():
                async with anyio.create_task_group() as self._services:
                    self._spawn(driver.run(self.attempts.release))
                    if self.scheduling:
                        self.backfills.resume_all()
                    if self.folder is not None and self.scheduling:
                        self._spawn(self.folder.follow())
                    await stop.wait()
                    await self._wind_down(hurry)
                    self._services.cancel_scope.cancel()
        except BaseException as error:
            cause = error
            raise
        finally:
            for name in exported:
                os.environ.pop(name, None)
            driver.clock.sleepers.remove(self)
            driver.close(cause)
            self.feed.close()
            for attempt in list(self.attempts.live.values()):
                if attempt.job is not None:
                    attempt.job.kill()
                attempt.discard()
            if self.folder is not None:
                self.folder.close()
            self.loader.close()
            await self.shop.close()

    async def _wind_down(self, no_grace: asyncio.Event) -> None:
        """Start nothing new, give what is running its grace period, and store the outcomes."""
        driver, live = self.driver, self.attempts.live
        driver.core.starting = False
        if self.folder is not None:
            self.folder.close()
        await driver.committed()
        stopping = AirflowTaskTerminated("The engine was stopped while this attempt was running.")
        for attempt in list(live.values()):
            attempt.suspend()
        over = asyncio.ensure_future(driver.until(lambda: driver.is_quiet and not live))
        hurry = asyncio.ensure_future(no_grace.wait())
        try:
            await asyncio.wait(
                [over, hurry], timeout=driver.settings.shutdown_grace, return_when=asyncio.FIRST_COMPLETED
            )
            for attempt in [attempt for attempt in live.values() if attempt.is_working]:
                attempt.stop(stopping)
            await asyncio.wait([over], timeout=KILL_GRACE + 1)
        finally:
            over.cancel()
            hurry.cancel()
        await driver.committed()

    def is_settled(self) -> bool:
        """Nothing more happens until time passes."""
        attempts, is_loading = (
            self.attempts,
            self.scheduling and self.folder is not None and self.folder.is_busy,
        )
        return (
            self.driver.is_quiet
            and len(attempts.live) == len(attempts.idle)
            and not (is_loading or self.loader.in_progress)
        )

    def is_idle(self) -> bool:
        """No run is due, and none can make progress."""
        if self.attempts.live or not self.is_settled():
            return False
        runs = (run for run in self.driver.core.runs.values() if run.active and run.may_start_tasks)
        return not any(task.timer or task.occupant for run in runs for task in run.tasks.values())

    async def settle(self) -> None:
        await self.driver.until(self.is_settled)

    def time_to_next(self) -> Micros | None:
        waits = (self.driver.wall.time_to_next(), self.driver.steady.time_to_next())
        return min((wait for wait in waits if wait is not None), default=None)

    def ring(self) -> None:
        self.driver.wall.ring()
        self.driver.steady.ring()

    async def load_folder(self, until: Callable[[], object] | None = None) -> None:
        """Bring the whole folder up to date, or as much of it as it takes for `until` to hold."""
        if self.folder is not None:
            files = await self.folder.scan()
            await self.driver.until(lambda: (until and until()) or not any(file.is_loading for file in files))

    async def load_dag(self, dag_id: str) -> bool:
        """Bring a DAG up to date with its file. False if it is in no file that loads."""

        def is_loaded() -> bool:
            return dag_id in self.catalog.entries and self.catalog.entries[dag_id].dag.loaded

        if self.folder is not None:
            await self.folder.load_file_of(dag_id)
        if not is_loaded():
            await self.load_folder(is_loaded)
        return is_loaded()

    async def _find_dag(self, dag_id: str) -> Entry | None:
        return self.catalog.entries[dag_id] if await self.load_dag(dag_id) else None

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        assert self._services is not None
        if HOST.get() is not None:  # as an attempt's subtask, it would be cancelled along with that attempt
            contextvars.Context().run(self._spawn, work)
        elif (
            asyncio.current_task() is None
        ):  # where sniffio is installed, anyio finds its loop only from a task
            asyncio.ensure_future(self._spawn_from_task(work))  # noqa: RUF006 - it ends in its first step
        else:
            self._services.start_soon(lambda: work)

    async def _spawn_from_task(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            self._spawn(work)
        except RuntimeError:  # the engine has stopped meanwhile
            work.close()

    def _secret_changed(self, secret: SecretId) -> None:
        for file in self._own_files.values():
            file.outdate()
        if self.folder is not None:
            self.folder.secret_changed(secret)
