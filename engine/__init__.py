"""Tideloop's public names. Each is imported when first used, so a CLI call and a task's process stay light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .authoring.asset_decorator import asset as asset
    from .authoring.assets import Asset as Asset
    from .authoring.assets import AssetAlias as AssetAlias
    from .authoring.assets import AssetOrTimeSchedule as AssetOrTimeSchedule
    from .authoring.assets import AssetWatcher as AssetWatcher
    from .authoring.assets import Metadata as Metadata
    from .authoring.connections import BaseHook as BaseHook
    from .authoring.connections import Connection as Connection
    from .authoring.dag import DAG as DAG
    from .authoring.deadlines import AsyncCallback as AsyncCallback
    from .authoring.deadlines import BaseDeadlineReference as BaseDeadlineReference
    from .authoring.deadlines import DeadlineAlert as DeadlineAlert
    from .authoring.deadlines import DeadlineReference as DeadlineReference
    from .authoring.deadlines import SyncCallback as SyncCallback
    from .authoring.deadlines import VariableInterval as VariableInterval
    from .authoring.decorators import dag as dag
    from .authoring.decorators import setup as setup
    from .authoring.decorators import task as task
    from .authoring.decorators import task_group as task_group
    from .authoring.decorators import teardown as teardown
    from .authoring.edges import Label as Label
    from .authoring.edges import chain as chain
    from .authoring.edges import chain_linear as chain_linear
    from .authoring.edges import cross_downstream as cross_downstream
    from .authoring.host import Context as Context
    from .authoring.host import get_current_context as get_current_context
    from .authoring.host import mask_secret as mask_secret
    from .authoring.host import now as now
    from .authoring.host import sleep as sleep
    from .authoring.links import BaseOperatorLink as BaseOperatorLink
    from .authoring.operator import BaseOperator as BaseOperator
    from .authoring.params import Param as Param
    from .authoring.placeholders import XComArg as XComArg
    from .authoring.placeholders import literal as literal
    from .authoring.progress import progress as progress
    from .authoring.resumable import ResumableJobMixin as ResumableJobMixin
    from .authoring.secret_backends import BaseSecretsBackend as BaseSecretsBackend
    from .authoring.secret_search import SecretsBackendError as SecretsBackendError
    from .authoring.task_group import TaskGroup as TaskGroup
    from .authoring.variables import Variable as Variable
    from .loading.dagbag import DagBag as DagBag
    from .model.accounts import Role as Role
    from .model.accounts import User as User
    from .model.clock import VirtualClock as VirtualClock
    from .model.errors import AirflowBadRequest as AirflowBadRequest
    from .model.errors import AirflowClusterPolicySkipDag as AirflowClusterPolicySkipDag
    from .model.errors import AirflowClusterPolicyViolation as AirflowClusterPolicyViolation
    from .model.errors import AirflowConfigException as AirflowConfigException
    from .model.errors import AirflowException as AirflowException
    from .model.errors import AirflowFailException as AirflowFailException
    from .model.errors import AirflowNotFoundException as AirflowNotFoundException
    from .model.errors import AirflowSensorTimeout as AirflowSensorTimeout
    from .model.errors import AirflowSkipException as AirflowSkipException
    from .model.errors import AirflowTaskTerminated as AirflowTaskTerminated
    from .model.errors import AirflowTaskTimeout as AirflowTaskTimeout
    from .model.errors import AlreadyExists as AlreadyExists
    from .model.errors import BackfillEnded as BackfillEnded
    from .model.errors import BadRunId as BadRunId
    from .model.errors import DateOutOfRange as DateOutOfRange
    from .model.errors import DefinitionError as DefinitionError
    from .model.errors import EngineStopped as EngineStopped
    from .model.errors import HomeError as HomeError
    from .model.errors import NotAssigned as NotAssigned
    from .model.errors import NotLeader as NotLeader
    from .model.errors import NotWaiting as NotWaiting
    from .model.errors import ParamValidationError as ParamValidationError
    from .model.errors import PlanChanged as PlanChanged
    from .model.errors import RunHasEnded as RunHasEnded
    from .model.errors import TideloopError as TideloopError
    from .model.errors import VariableNotFound as VariableNotFound
    from .model.errors import XComError as XComError
    from .model.errors import XComNotFound as XComNotFound
    from .model.events import Event as Event
    from .model.records import BackfillState as BackfillState
    from .model.schedules import ScheduleInfo as ScheduleInfo
    from .model.states import RunState as RunState
    from .model.states import RunType as RunType
    from .model.states import TaskState as TaskState
    from .model.states import TriggerRule as TriggerRule
    from .model.views import BackfillInfo as BackfillInfo
    from .model.views import DagInfo as DagInfo
    from .model.views import RunInfo as RunInfo
    from .model.views import TaskInfo as TaskInfo
    from .model.views import TaskRef as TaskRef
    from .service.engine import Engine as Engine
    from .timetables.base import DagRunInfo as DagRunInfo
    from .timetables.base import DataInterval as DataInterval
    from .timetables.base import TimeRestriction as TimeRestriction
    from .timetables.base import Timetable as Timetable
    from .timetables.interval import CronDataIntervalTimetable as CronDataIntervalTimetable
    from .timetables.interval import DeltaDataIntervalTimetable as DeltaDataIntervalTimetable
    from .timetables.simple import EventsTimetable as EventsTimetable
    from .timetables.trigger import CronTriggerTimetable as CronTriggerTimetable
    from .timetables.trigger import DeltaTriggerTimetable as DeltaTriggerTimetable
    from .timetables.trigger import MultipleCronTriggerTimetable as MultipleCronTriggerTimetable
    from .web.app import web_app as web_app

_NAMES = {
    ".authoring.asset_decorator": "asset",
    ".authoring.assets": "Asset AssetAlias AssetOrTimeSchedule AssetWatcher Metadata",
    ".authoring.connections": "BaseHook Connection",
    ".authoring.dag": "DAG",
    ".authoring.deadlines": (
        "AsyncCallback BaseDeadlineReference DeadlineAlert DeadlineReference SyncCallback VariableInterval"
    ),
    ".authoring.decorators": "dag setup task task_group teardown",
    ".authoring.edges": "Label chain chain_linear cross_downstream",
    ".authoring.host": "Context get_current_context mask_secret now sleep",
    ".authoring.links": "BaseOperatorLink",
    ".authoring.operator": "BaseOperator",
    ".authoring.params": "Param",
    ".authoring.placeholders": "XComArg literal",
    ".authoring.progress": "progress",
    ".authoring.resumable": "ResumableJobMixin",
    ".authoring.secret_backends": "BaseSecretsBackend",
    ".authoring.secret_search": "SecretsBackendError",
    ".authoring.task_group": "TaskGroup",
    ".authoring.variables": "Variable",
    ".loading.dagbag": "DagBag",
    ".model.accounts": "Role User",
    ".model.clock": "VirtualClock",
    ".model.errors": (
        "AirflowBadRequest AirflowClusterPolicySkipDag AirflowClusterPolicyViolation "
        "AirflowConfigException AirflowException AirflowFailException AirflowNotFoundException "
        "AirflowSensorTimeout AirflowSkipException AirflowTaskTerminated AirflowTaskTimeout "
        "AlreadyExists BackfillEnded BadRunId DateOutOfRange DefinitionError EngineStopped HomeError "
        "NotAssigned NotLeader NotWaiting ParamValidationError PlanChanged RunHasEnded TideloopError "
        "VariableNotFound XComError XComNotFound"
    ),
    ".model.events": "Event",
    ".model.records": "BackfillState",
    ".model.schedules": "ScheduleInfo",
    ".model.states": "RunState RunType TaskState TriggerRule",
    ".model.views": "BackfillInfo DagInfo RunInfo TaskInfo TaskRef",
    ".service.engine": "Engine",
    ".timetables.base": "DagRunInfo DataInterval TimeRestriction Timetable",
    ".timetables.interval": "CronDataIntervalTimetable DeltaDataIntervalTimetable",
    ".timetables.simple": "EventsTimetable",
    ".timetables.trigger": "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable",
    ".web.app": "web_app",
}


def export_on_use(package: dict[str, Any], names: dict[str, str]) -> None:
    """Give a package the names that are listed for each module, and import each when it is first used.

    A package that imported its own modules would form a cycle with them, since each of them imports it first.
    Of two threads that entered that cycle at once, one would fail.
    """
    homes = {name: module for module, listed in names.items() for name in listed.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        package[name] = getattr(import_module(homes[name], package["__name__"]), name)
        return package[name]

    package.update(__all__=sorted(homes), __getattr__=find, __dir__=lambda: [*{*package, *homes}])


export_on_use(globals(), _NAMES)
