"""The built-in sensors and triggers, under Airflow's names."""

from typing import TYPE_CHECKING

from ..engine import export_on_use

if TYPE_CHECKING:
    from ..engine.authoring.triggers import BaseEventTrigger as BaseEventTrigger
    from ..engine.authoring.triggers import BaseTrigger as BaseTrigger
    from ..engine.authoring.triggers import TriggerEvent as TriggerEvent
    from ..operators.dates import WeekDay as WeekDay
    from .base import BaseSensorOperator as BaseSensorOperator
    from .base import PokeReturnValue as PokeReturnValue
    from .bash import BashSensor as BashSensor
    from .external_task import ExternalTaskMarker as ExternalTaskMarker
    from .external_task import ExternalTaskSensor as ExternalTaskSensor
    from .file import FileSensor as FileSensor
    from .http import HttpSensor as HttpSensor
    from .python import PythonSensor as PythonSensor
    from .signals import SignalSensor as SignalSensor
    from .time import DateTimeSensor as DateTimeSensor
    from .time import DateTimeSensorAsync as DateTimeSensorAsync
    from .time import DayOfWeekSensor as DayOfWeekSensor
    from .time import TimeDeltaSensor as TimeDeltaSensor
    from .time import TimeDeltaSensorAsync as TimeDeltaSensorAsync
    from .time import TimeSensor as TimeSensor
    from .time import TimeSensorAsync as TimeSensorAsync
    from .time import WaitSensor as WaitSensor
    from .triggers import DagStateTrigger as DagStateTrigger
    from .triggers import DateTimeTrigger as DateTimeTrigger
    from .triggers import DirectoryFileDeleteTrigger as DirectoryFileDeleteTrigger
    from .triggers import FailureTrigger as FailureTrigger
    from .triggers import FileDeleteTrigger as FileDeleteTrigger
    from .triggers import FileTrigger as FileTrigger
    from .triggers import SuccessTrigger as SuccessTrigger
    from .triggers import TimeDeltaTrigger as TimeDeltaTrigger
    from .triggers import WorkflowTrigger as WorkflowTrigger

_NAMES = {
    "..engine.authoring.triggers": "BaseEventTrigger BaseTrigger TriggerEvent",
    "..operators.dates": "WeekDay",
    ".base": "BaseSensorOperator PokeReturnValue",
    ".bash": "BashSensor",
    ".external_task": "ExternalTaskMarker ExternalTaskSensor",
    ".file": "FileSensor",
    ".http": "HttpSensor",
    ".python": "PythonSensor",
    ".signals": "SignalSensor",
    ".time": (
        "DateTimeSensor DateTimeSensorAsync DayOfWeekSensor TimeDeltaSensor TimeDeltaSensorAsync "
        "TimeSensor TimeSensorAsync WaitSensor"
    ),
    ".triggers": (
        "DagStateTrigger DateTimeTrigger DirectoryFileDeleteTrigger FailureTrigger "
        "FileDeleteTrigger FileTrigger SuccessTrigger TimeDeltaTrigger WorkflowTrigger"
    ),
}

export_on_use(globals(), _NAMES)
