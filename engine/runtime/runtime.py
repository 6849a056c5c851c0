"""The parts of a running engine, put together, with their start and their stop."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..authoring.dag import DAG
from ..authoring.describe import describe
from ..dagfiles.file import DagFile
from ..dagfiles.folder import Folder
from ..dagfiles.loader import Loader, SecretId
from ..execution.context import restore_environment
from ..executors.infrastructure import Infrastructure
from ..executors.loop import guarding_subtasks
from ..executors.process.launcher import Launcher
from ..executors.process.loads import Source
from ..model.airflow_command import write_airflow_command
from ..model.clock import Clock
from ..model.errors import DefinitionError
from ..model.instants import Micros
from ..model.settings import Settings, export_environment
from ..model.specs import DEFAULT_POOL
from ..model.states import FORKED, Executor
from ..model.statsd import sends_stats
from ..store import writes
from ..store.database import Database
from ..store.schedules import StoredSchedules
from .backfills import Backfills
from .catalog import Catalog, Code, Entry
from .deadlines import Deadlines
from .dispatch import Dispatcher
from .driver import Driver
from .listeners import Listeners
from .load_handlers import LoadHandler, Secrets
from .object_stores import ObjectStores
from .past import PastKeeper
from .planner import Planner
from .schedules import Schedules
from .slas import Slas
from .state_changes import StateChanges
from .statsd import StatsReporter
from .stopping import StopRequest, wind_down
from .traces import TraceReporter
from .watchers import Watchers
from .wrong_clock import WrongClock

_FOLDER_KEY = "dags_folder"
_GLANCES = 20
"""Code that has used up a virtual clock's patience gets this part of it at each further `advance`."""


class Runtime:
    """Everything that the leading engine runs. The service layer works through its parts."""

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
        self.driver = Driver(settings, clock, database)
        self.events = self.driver.events
        self.infra = Infrastructure(settings, launcher, clock, resources, self.driver.wake)
        launcher.serve(self.driver.masker, self.driver.committed)
        self.secrets = Secrets(self.driver)
        self.secrets.on_change = self._secret_changed
        self.loader = Loader(
            self.infra, self.driver.masker, partial(LoadHandler, self.secrets), lambda: self.driver.cycle
        )
        starts_unpaused = unpause or not settings.airflow.dags_are_paused_at_creation
        self.catalog = Catalog(self.driver, scheduling, starts_unpaused)
        self.planner = Planner(self.loader, self.driver, self.catalog)
        self.dispatcher = Dispatcher(self.loader, self.secrets, self.catalog, self.planner, self._find_dag)
        if scheduling and settings.airflow.check_slas:
            Slas(self.dispatcher)  # It lives on through its subscriptions.
        if scheduling:
            Deadlines(self.dispatcher)
            WrongClock(self.driver, self.catalog)
        self.object_stores = ObjectStores(self.driver, database, self.loader, self._dags_folder)
        self.dispatcher.xcom_purges = self.object_stores.xcom_purges
        self.watchers = Watchers(self.dispatcher)
        self.past = PastKeeper(self.driver)
        self.state_changes = StateChanges(self.driver)
        self._traces = TraceReporter(self.infra, self.state_changes) if settings.airflow.traces_on else None
        self.backfills = Backfills(self.infra, self.driver, self.catalog, self.planner)
        self.schedules = Schedules(self.driver, self.catalog, self.planner, StoredSchedules(database))
        self.driver.planners = [self.backfills.plan, self.schedules.plan, self.planner.plan]
        self.events.run_ended.subscribe(self.backfills.run_ended)
        self.last_steps: list[Callable[[], Awaitable[None]]] = []
        """What is still to do at a planned stop, once the tasks have ended."""
        self.folder: Folder | None = None
        self._own_files: dict[str, DagFile] = {}
        """The files of the DAG objects that have tasks to run in other processes."""
        self.driver.core.set_pool(DEFAULT_POOL, settings.airflow.default_pool_task_slot_count)
        for pool in self.driver.history.pools().values():
            self.driver.core.set_pool(pool.name, pool.slots, pool.rate)

    def use_folder(self, path: str | None) -> None:
        """Take DAGs from this folder, or else from the usual one."""
        if path is not None and self.scheduling:
            self.driver.write(writes.SaveMeta(_FOLDER_KEY, path))
        is_named = path is not None
        path = path or self.usual_folder()
        had_dags = any(file.startswith(f"{path}/") for file in self.driver.history.dag_files().values())
        if os.path.exists(path) or (
            self.scheduling and (is_named or had_dags)
        ):  # A deploy may bring it back.
            self.folder = Folder(path, self.loader, self.catalog, self.scheduling, self.driver.wake)

    def usual_folder(self) -> str:
        """Return the folder last served from this home, or else the default."""
        return self.driver.history.meta(_FOLDER_KEY) or self.driver.settings.default_dags_folder

    def _dags_folder(self) -> str:
        return self.usual_folder() if self.folder is None else self.folder.root

    def use_dags(self, dags: Sequence[DAG]) -> None:
        """Take DAG objects that the embedding program has made: for each id, all the versions that it keeps."""
        settings = self.driver.settings
        subdags = [subdag for dag in dags for subdag in dag.subdags]
        dags = list(dict.fromkeys([*dags, *subdags]))
        for (dag_id, version), count in Counter((dag.dag_id, dag.tl_version) for dag in dags).items():
            if count > 1:
                raise DefinitionError(
                    f"Two DAGs have the id {dag_id!r}, both at version {version}. Give each its own id or version."
                )
        for dag in dags:
            dag.tl_configure(settings)
        # All are described first, so that none is published if one of them is faulty.
        by_id: dict[str, list[Code]] = {}
        for dag in sorted(dags, key=lambda dag: dag.tl_version):
            by_id.setdefault(dag.dag_id, []).append(self._code_of(dag))
        for *older, highest in by_id.values():
            self.catalog.publish(highest.spec, highest.file, highest.given, older=older)

    def _code_of(self, dag: DAG) -> Code:
        spec = describe(dag, Executor.THREAD)
        file = None
        if any(task.executor in FORKED for task in spec.tasks):
            source = Source(dag.fileloc, [dag.folder])
            file = self._own_files.setdefault(dag.fileloc, DagFile(self.loader, source, lambda _: None))
        return Code(spec, file, dag)

    async def run(self, stop: StopRequest) -> None:
        """Run until asked to stop. A fault in any part stops them all; the store then holds what was committed."""
        driver = self.driver
        cause: BaseException | None = None
        driver.clock.sleepers.append(self)
        # A file with loop or thread tasks is imported in this process too.
        environment: dict[str, str | None] = {}
        if self.folder is not None:
            write_airflow_command(driver.settings.home)
            environment = export_environment(driver.settings)
        try:
            with guarding_subtasks():
                async with self.infra.running():
                    self.infra.spawn(driver.run(self.dispatcher.release))
                    self._start_reporting()
                    if self.scheduling:
                        self.dispatcher.survivors.take_up_all()
                        self.backfills.resume_all()
                        self.watchers.start()
                        for backlog in self.object_stores.backlogs:
                            self.infra.spawn(backlog.run())
                            self.last_steps.append(backlog.finish)
                    if self.folder is not None and self.scheduling:
                        self.infra.spawn(self.folder.follow())
                    await stop.asked.wait()
                    if self.folder is not None:
                        self.folder.close()
                    await self.watchers.stop()
                    await wind_down(self.dispatcher, stop)
                    for step in self.last_steps:
                        await step()
        except BaseException as error:
            cause = error
            stop.note_fault()
            raise
        finally:
            restore_environment(environment)
            driver.clock.sleepers.remove(self)
            driver.close(cause)
            self.infra.launcher.leaves_tasks = stop.leaves_tasks
            for attempt in list(self.dispatcher.live.values()):
                if stop.leaves(attempt):
                    attempt.leave()
                    continue
                if attempt.job is not None:
                    attempt.job.kill()
                attempt.abandon()
            if self.folder is not None:
                self.folder.close()
            await self.infra.close()

    def _start_reporting(self) -> None:
        """Start what tells others of the engine's work: plugins' listeners, StatsD and traces."""
        options = self.driver.settings.airflow
        if self.folder is not None:
            listeners = Listeners(self.dispatcher, self.state_changes, self.folder.root, self.scheduling)
            listeners.start()
            self.folder.on_import_error = listeners.on_import_error
            self.folder.after_scan = listeners.look_again
            self.last_steps.append(listeners.stop)
        if self.scheduling and sends_stats(options):
            self.infra.spawn(StatsReporter(self.dispatcher, self.state_changes, self.folder).run())
        if self._traces is not None:
            self.last_steps.append(self._traces.stop)

    def is_settled(self) -> bool:
        """Say whether nothing more happens until time passes."""
        if self.scheduling and self.folder is not None and self.folder.is_busy:
            return False
        all_waiting = len(self.dispatcher.live) == len(self.dispatcher.idle)
        return self.driver.is_quiet and all_waiting and not self.infra.work_in_progress

    def is_idle(self) -> bool:
        """Say whether no run is due, and none can make progress."""
        if self.dispatcher.live or not self.is_settled() or self.driver.core.tasks.slots.awaits_rate:
            return False
        runs = (run for run in self.driver.core.runs.values() if run.active and run.may_start_tasks)
        return not any(task.timer or task.occupant for run in runs for task in run.tasks.values())

    async def catch_up(self) -> None:
        """Leave the pokes and triggers that have long been waiting a moment, in case the test has just woken one."""
        if None in self.dispatcher.patience.attempts.values():
            await asyncio.sleep(self.driver.clock.patience / _GLANCES)

    async def settle(self) -> None:
        """Wait until the engine is settled. A virtual clock does this before each jump."""
        await self.driver.until(self.is_settled)

    def time_to_next(self) -> Micros | None:
        """Tell a virtual clock how far away the next timer is."""
        waits = (self.driver.wall.time_to_next(), self.driver.steady.time_to_next())
        return min((wait for wait in waits if wait is not None), default=None)

    def ring(self) -> None:
        """Fire the timers that are due, after a virtual clock has jumped."""
        self.driver.wall.ring()
        self.driver.steady.ring()

    async def load_folder(self, until: Callable[[], object] | None = None) -> None:
        """Bring the whole folder up to date, or as much of it as it takes for `until` to hold."""
        if self.folder is not None:
            files = await self.folder.scan()
            await self.driver.until(lambda: (until and until()) or not any(file.is_loading for file in files))

    async def load_dag(self, dag_id: str) -> bool:
        """Bring a DAG up to date with its file. Return False if it is in no file that loads."""

        def is_loaded() -> bool:
            return dag_id in self.catalog.entries and self.catalog.entries[dag_id].dag.loaded

        if self.folder is not None:
            await self.folder.load_file_of(dag_id)
        if not is_loaded():
            await self.load_folder(is_loaded)
        return is_loaded()

    async def _find_dag(self, dag_id: str) -> Entry | None:
        return self.catalog.entries[dag_id] if await self.load_dag(dag_id) else None

    def _secret_changed(self, secret: SecretId) -> None:
        """Outdate the loads that may have read a Variable or connection."""
        for file in self._own_files.values():
            file.outdate()
        if self.folder is not None:
            self.folder.secret_changed(secret)
