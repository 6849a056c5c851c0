"""One service for each feature, put together. This is what the front ends call."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from ..model.clock import Clock
from ..model.settings import Settings
from .accounts import AccountService
from .alerts import AlertService
from .api_tokens import TokenService
from .arrivals import ArrivalService
from .asset_queues import AssetQueueService
from .assets import AssetService
from .audit import AuditService
from .backend import Backend
from .backfills import BackfillService
from .cleaning import CleaningService
from .commands import COMMANDS, Service
from .config import ConfigService
from .control import ControlService
from .dags import DagService
from .deleting import DeleteService
from .directory import DirectoryService
from .events import EventService
from .history import HistoryService
from .imported_history import ImportService
from .inputs import InputService
from .installation import InstallationService
from .logs import LogService
from .overview import OverviewService
from .rendering import RenderingService
from .repair import RepairService
from .report import ReportService
from .roles import RoleService
from .run_control import RunControlService
from .runs import RunService
from .schedules import ScheduleService
from .search import SearchService
from .status import StatusService
from .steering import SteeringService
from .stored_values import StoredValueService
from .task_test import TaskTestService
from .upkeep import UpkeepService
from .versions import VersionService
from .why import WhyService


class Services:
    """The services of one engine. A command's name is its method's, so no two services may share one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.audit = AuditService(backend)
        self.roles = RoleService(backend)
        self.accounts = AccountService(backend, self.audit, self.roles)
        self.arrivals = ArrivalService(backend, self.accounts, self.audit)
        self.tokens = TokenService(backend, self.accounts)
        self.alerts = AlertService(backend)
        self.asset_queues = AssetQueueService(backend)
        self.assets = AssetService(backend)
        self.backfills = BackfillService(backend)
        self.config = ConfigService(backend)
        self.control = ControlService(backend)
        self.dags = DagService(backend)
        self.deleting = DeleteService(backend)
        self.cleaning = CleaningService(backend)
        self.directory = DirectoryService(backend)
        self.events = EventService(backend)
        self.history = HistoryService(backend)
        self.imports = ImportService(backend)
        self.inputs = InputService(backend)
        self.installation = InstallationService(backend)
        self.logs = LogService(backend)
        self.overview = OverviewService(backend)
        self.rendering = RenderingService(backend)
        self.repair = RepairService(backend)
        self.report = ReportService(backend)
        self.run_control = RunControlService(backend, self.repair)
        self.runs = RunService(backend, self.deleting)
        self.schedules = ScheduleService(backend)
        self.search = SearchService(backend)
        self.status = StatusService(backend)
        self.steering = SteeringService(backend)
        self.stored_values = StoredValueService(backend, self.steering)
        self.task_test = TaskTestService(backend)
        self.upkeep = UpkeepService(backend)
        self.versions = VersionService(backend)
        self.why = WhyService(backend)

        self.bound = self._bind_methods()
        """Each method of a service's class, bound to that service."""
        self.commands = {each.__name__: bound for each, bound in self.bound.items() if each in COMMANDS}
        """What another process may call, by name."""

    @property
    def settings(self) -> Settings:
        return self._backend.settings

    @property
    def clock(self) -> Clock:
        return self._backend.clock

    def _bind_methods(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        services = [each for each in vars(self).values() if isinstance(each, Service)]
        return {
            method: MethodType(method, service)
            for service in services
            for method in vars(type(service)).values()
            if inspect.isfunction(method)
        }
