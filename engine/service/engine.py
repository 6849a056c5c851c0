"""The Engine: a scheduler inside the caller's event loop. Its public names are those that the manual lists."""

import inspect
import math
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ..model.callers import capture_caller
from ..model.conf import Conf
from ..model.dates import When
from ..model.views import RunInfo
from .assets import AssetService
from .backfills import BackfillService
from .cleaning import CleaningService
from .config import ConfigService
from .dags import DagService
from .deleting import DeleteService
from .events import EventService
from .history import HistoryService
from .inputs import InputService
from .lifecycle import BaseEngine
from .logs import LogService
from .lookup import RunId
from .rendering import RenderingService
from .repair import RepairService
from .report import ReportService
from .run_control import RunControlService
from .runs import RunService
from .schedules import ScheduleService
from .services import Services
from .upkeep import UpkeepService
from .versions import VersionService
from .why import WhyService

P = ParamSpec("P")
R = TypeVar("R")


def services_of(engine: BaseEngine) -> Services:
    """Give a front end the services behind an engine."""
    return engine._services  # pyright: ignore[reportPrivateUsage]


def _delegate(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[BaseEngine, P], R]:
    """Offer a service's method on the Engine, with its signature and docstring."""

    def call(self: BaseEngine, *args: Any, **kwargs: Any) -> Any:
        return services_of(self).bound[method](*args, **kwargs)

    async def call_async(self: BaseEngine, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    delegate = call_async if inspect.iscoroutinefunction(method) else call
    return cast("Callable[Concatenate[BaseEngine, P], R]", wraps(method)(delegate))


class Engine(BaseEngine):
    """Use it as `async with Engine(home, dags=...) as engine`.

    `dags` is a list of DAG objects, or the path of a folder or file. With `unpause=False`, new DAGs start
    paused. `resources` are your own objects, which tasks get as `resources`. Any setting can be given by name.

    The first engine on a home leads it. Any other follows: it passes commands on, and takes over if the leader dies.
    """

    # Running
    async def trigger(
        self,
        dag_id: str,
        conf: Conf | None = None,
        *,
        run_id: RunId | None = None,
        logical_date: When | None = None,
        run_after: When | timedelta | None = None,
        exist_ok: bool = False,
    ) -> RunInfo:
        """Create a manual run. It is durable when this returns, and starts no earlier than `run_after`.

        `run_after` is a time, or a delay from now.
        With `exist_ok`, a run that already has the id is returned as it is. With no id, the logical date names it.
        Its tasks get the current trace, and the current values of the engine's `context_vars`.
        """
        if isinstance(run_after, timedelta):
            run_after = self.clock.now() + run_after
        return await self._services.runs.trigger(
            dag_id,
            conf,
            run_id=None if run_id is None else str(run_id),
            logical_date=logical_date,
            run_after=run_after,
            exist_ok=exist_ok,
            caller=capture_caller(self._context_vars),
        )

    cancel = _delegate(RunControlService.cancel)
    poke = _delegate(RunControlService.poke)
    wait = _delegate(RunService.wait)
    wait_for_task = _delegate(RunService.wait_for_task)
    wait_until_idle = _delegate(RunService.wait_until_idle)

    # DAGs
    dags = _delegate(DagService.dags)
    dag = _delegate(DagService.dag)
    task_ids = _delegate(DagService.task_ids)
    graph = _delegate(DagService.graph)
    import_errors = _delegate(DagService.import_errors)
    pause = _delegate(DagService.pause)
    unpause = _delegate(DagService.unpause)
    preview_unpause = _delegate(DagService.preview_unpause)
    backlog = _delegate(DagService.backlog)
    next_runs = _delegate(DagService.next_runs)
    dag_versions = _delegate(VersionService.dag_versions)
    version_source = _delegate(VersionService.version_source)
    version_changes = _delegate(VersionService.version_changes)
    why_dag = _delegate(WhyService.why_dag)

    # Stored schedules
    set_schedule = _delegate(ScheduleService.set_schedule)
    delete_schedule = _delegate(ScheduleService.delete_schedule)
    schedule = _delegate(ScheduleService.schedule)
    schedules = _delegate(ScheduleService.schedules)

    # History
    runs = _delegate(HistoryService.runs)
    find_run = _delegate(HistoryService.find_run)
    task_instances = _delegate(HistoryService.task_instances)
    task_instance = _delegate(HistoryService.task_instance)
    attempts = _delegate(HistoryService.attempts)
    rendered_fields = _delegate(RenderingService.rendered_fields)
    extra_links = _delegate(RenderingService.extra_links)
    deadlines = _delegate(HistoryService.deadlines)
    xcom = _delegate(HistoryService.xcom)
    log = _delegate(LogService.log)
    log_file = _delegate(LogService.log_file)
    report = _delegate(ReportService.report)
    why_task = _delegate(WhyService.why_task)

    # Input from outside
    questions = _delegate(InputService.questions)
    respond = _delegate(InputService.respond)
    signal = _delegate(InputService.signal)

    # Events
    events = _delegate(EventService.events)

    # Repair
    clear = _delegate(RepairService.clear)
    mark_task = _delegate(RepairService.mark_task)
    mark_run = _delegate(RunControlService.mark_run)
    preview_mark_run = _delegate(RepairService.preview_mark_run)
    delete_run = _delegate(DeleteService.delete_run)
    delete_dag = _delegate(DeleteService.delete_dag)

    # Backfills
    backfill = _delegate(BackfillService.backfill)
    backfills = _delegate(BackfillService.backfills)
    backfill_status = _delegate(BackfillService.backfill_status)
    wait_for_backfill = _delegate(BackfillService.wait_for_backfill)
    pause_backfill = _delegate(BackfillService.pause_backfill)
    unpause_backfill = _delegate(BackfillService.unpause_backfill)
    cancel_backfill = _delegate(BackfillService.cancel_backfill)

    # Assets
    assets = _delegate(AssetService.assets)
    asset = _delegate(AssetService.asset)
    asset_events = _delegate(AssetService.asset_events)
    add_asset_event = _delegate(AssetService.add_asset_event)
    preview_asset_event = _delegate(AssetService.preview_asset_event)

    # Variables, connections and pools
    variables = _delegate(ConfigService.variables)
    variable = _delegate(ConfigService.variable)
    set_variable = _delegate(ConfigService.set_variable)
    delete_variable = _delegate(ConfigService.delete_variable)
    import_variables = _delegate(ConfigService.import_variables)
    connections = _delegate(ConfigService.connections)
    add_connection = _delegate(ConfigService.add_connection)
    delete_connection = _delegate(ConfigService.delete_connection)
    import_connections = _delegate(ConfigService.import_connections)
    pools = _delegate(ConfigService.pools)
    set_pool = _delegate(ConfigService.set_pool)
    set_pools = _delegate(ConfigService.set_pools)
    delete_pool = _delegate(ConfigService.delete_pool)

    # Upkeep
    backup = _delegate(UpkeepService.backup)
    restore = _delegate(UpkeepService.restore)
    check_store = _delegate(UpkeepService.check_store)
    clean = _delegate(CleaningService.clean)
    rotate_key = _delegate(UpkeepService.rotate_key)


class DaemonEngine(Engine):
    """The engine of `tideloop serve`, which has its process to itself."""

    _is_embedded = False

    @property
    def is_stopping(self) -> bool:
        return self._backend.stop.is_asked

    def drain(self, *, leaves_tasks: bool, now: bool = False) -> None:
        """Begin a stop that is meant to cost no try. The tasks that it does not leave running are waited for."""
        grace = math.inf if self.settings.shutdown_grace is None else self.settings.shutdown_grace
        self._backend.stop.ask(0 if now else grace, leaves_tasks=leaves_tasks)

    def count_working(self, only_bound: bool = False) -> int:
        return self._backend.count_working(only_bound)


class OfflineEngine(Engine):
    """Holds the home for a CLI call while no daemon does. It schedules nothing."""

    _is_scheduling = False

    async def hand_over(self) -> None:
        """Let the other CLI calls that found this one finish."""
        await self._server.close(None)
