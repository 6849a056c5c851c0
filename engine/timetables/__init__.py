"""Schedules: when runs are due and which data they cover."""

from .base import BuiltinTimetable, DagRunInfo, DataInterval, TimeRestriction, Timetable
from .interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
from .simple import ContinuousTimetable, EventsTimetable, NullTimetable, OnceTimetable
from .trigger import CronTriggerTimetable, DeltaTriggerTimetable, MultipleCronTriggerTimetable

BUILTIN: dict[str, type[BuiltinTimetable]] = {
    kind.__name__: kind
    for kind in (
        ContinuousTimetable,
        CronDataIntervalTimetable,
        CronTriggerTimetable,
        DeltaDataIntervalTimetable,
        DeltaTriggerTimetable,
        EventsTimetable,
        MultipleCronTriggerTimetable,
        NullTimetable,
        OnceTimetable,
    )
}
"""The timetables that the engine can rebuild from a spec, without loading the DAG's file."""

__all__ = [
    "BUILTIN",
    "BuiltinTimetable",
    "ContinuousTimetable",
    "CronDataIntervalTimetable",
    "CronTriggerTimetable",
    "DagRunInfo",
    "DataInterval",
    "DeltaDataIntervalTimetable",
    "DeltaTriggerTimetable",
    "EventsTimetable",
    "MultipleCronTriggerTimetable",
    "NullTimetable",
    "OnceTimetable",
    "TimeRestriction",
    "Timetable",
]
