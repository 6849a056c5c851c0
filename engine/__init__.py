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
    from .authoring.operator import BaseOperator as BaseOperator
    from .authoring.params import Param as Param
    from .authoring.placeholders import XComArg as XComArg
    from .authoring.task_group import TaskGroup as TaskGroup
    from .authoring.variables import Variable as Variable
    from .loading.dagbag import DagBag as DagBag
    from .model.accounts import Role as Role
    from .model.accounts import User as User
    from .model.clock import VirtualClock as VirtualClock
    from .model.errors import AirflowException as AirflowException
    from .model.errors import AirflowFailException as AirflowFailException
    from .model.errors import AirflowSkipException as AirflowSkipException
    from .model.errors import PlanChanged as PlanChanged
    from .model.errors import RunHasEnded as RunHasEnded
    from .model.errors import TideloopError as TideloopError
    from .model.states import RunState as RunState
    from .model.states import TaskState as TaskState
    from .model.states import TriggerRule as TriggerRule
    from .model.views import BackfillInfo as BackfillInfo
    from .model.views import DagInfo as DagInfo
    from .model.views import RunInfo as RunInfo
    from .model.views import TaskInfo as TaskInfo
    from .model.views import TaskRef as TaskRef
    from .runtime.state_changes import Event as Event
    from .service.engine import Engine as Engine
    from .web.app import web_app as web_app

_HOMES = {
    name: module
    for module, names in {
        "authoring.asset_decorator": "asset",
        "authoring.assets": "Asset AssetAlias AssetOrTimeSchedule AssetWatcher Metadata",
        "authoring.connections": "BaseHook Connection",
        "authoring.dag": "DAG",
        "authoring.decorators": "dag setup task task_group teardown",
        "authoring.edges": "Label chain chain_linear cross_downstream",
        "authoring.host": "Context get_current_context mask_secret now sleep",
        "authoring.operator": "BaseOperator",
        "authoring.params": "Param",
        "authoring.placeholders": "XComArg",
        "authoring.task_group": "TaskGroup",
        "authoring.variables": "Variable",
        "loading.dagbag": "DagBag",
        "model.clock": "VirtualClock",
        "model.errors": (
            "AirflowException AirflowFailException AirflowSkipException PlanChanged RunHasEnded TideloopError"
        ),
        "model.states": "RunState TaskState TriggerRule",
        "runtime.state_changes": "Event",
        "model.accounts": "Role User",
        "service.engine": "Engine",
        "model.views": "BackfillInfo DagInfo RunInfo TaskInfo TaskRef",
        "web.app": "web_app",
    }.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
