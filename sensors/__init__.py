"""The built-in sensors and triggers, under Airflow's names."""

from ..engine.authoring.triggers import BaseEventTrigger, BaseTrigger, TriggerEvent
from ..operators.dates import WeekDay
from .base import BaseSensorOperator, PokeReturnValue
from .bash import BashSensor
from .external_task import ExternalTaskMarker, ExternalTaskSensor
from .file import FileSensor
from .http import HttpSensor
from .python import PythonSensor
from .signals import SignalSensor
from .time import (
    DateTimeSensor,
    DateTimeSensorAsync,
    DayOfWeekSensor,
    TimeDeltaSensor,
    TimeDeltaSensorAsync,
    TimeSensor,
    TimeSensorAsync,
    WaitSensor,
)
from .triggers import (
    DagStateTrigger,
    DateTimeTrigger,
    DirectoryFileDeleteTrigger,
    FailureTrigger,
    FileDeleteTrigger,
    FileTrigger,
    SuccessTrigger,
    TimeDeltaTrigger,
    WorkflowTrigger,
)

__all__ = [
    "BaseEventTrigger",
    "BaseSensorOperator",
    "BaseTrigger",
    "BashSensor",
    "DagStateTrigger",
    "DateTimeSensor",
    "DateTimeSensorAsync",
    "DateTimeTrigger",
    "DayOfWeekSensor",
    "DirectoryFileDeleteTrigger",
    "ExternalTaskMarker",
    "ExternalTaskSensor",
    "FailureTrigger",
    "FileDeleteTrigger",
    "FileSensor",
    "FileTrigger",
    "HttpSensor",
    "PokeReturnValue",
    "PythonSensor",
    "SignalSensor",
    "SuccessTrigger",
    "TimeDeltaSensor",
    "TimeDeltaSensorAsync",
    "TimeDeltaTrigger",
    "TimeSensor",
    "TimeSensorAsync",
    "TriggerEvent",
    "WaitSensor",
    "WeekDay",
    "WorkflowTrigger",
]
