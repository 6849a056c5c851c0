"""The timetables that the engine can rebuild from a spec, without loading the DAG's file."""

from .base import BuiltinTimetable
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
