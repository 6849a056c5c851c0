"""Counting the runs that a DAG's schedule has due, with no engine."""

import time
from typing import NamedTuple

from ..authoring.dag import DAG
from ..model.errors import AirflowTimetableInvalid
from ..model.findings import MOST_COUNTED
from ..model.instants import Micros
from ..model.records import Slot
from ..model.specs import DagSpec
from ..timetables.base import Bounds, BuiltinTimetable, UserTimetable

Interval = tuple[Micros, Micros]


class DueRuns(NamedTuple):
    runs: int = 0
    is_lower_bound: bool = False
    first: Slot | None = None
    last: Slot | None = None


def due_runs(dag: DAG, spec: DagSpec, now: Micros, seconds: float, after: Interval | None = None) -> DueRuns:
    """Count, for at most these seconds, the runs that are due after this one, or in a home that has none."""
    schedule = spec.schedule
    return _count(
        dag, spec, Bounds(schedule.earliest, schedule.latest, schedule.catchup), now, seconds, after
    )


def latest_due(dag: DAG, spec: DagSpec, now: Micros, seconds: float) -> Interval | None:
    """Find the interval of the latest run of a DAG that is up to date."""
    schedule = spec.schedule
    for catchup in (False, True):  # The first goes straight there, but finds nothing once the DAG has ended.
        due = _count(dag, spec, Bounds(schedule.earliest, schedule.latest, catchup), now, seconds, None)
        if due.last is not None:
            return due.last[:2]
    return None


def _count(
    dag: DAG, spec: DagSpec, bounds: Bounds, now: Micros, seconds: float, after: Interval | None
) -> DueRuns:
    deadline = time.process_time() + seconds
    timetable = dag.timetable
    if spec.schedule.timetable is None or not isinstance(timetable, BuiltinTimetable):
        timetable = UserTimetable(timetable)
    most = MOST_COUNTED if timetable.periodic else 1
    first = last = None
    for count in range(most):
        slot = timetable.next_slot(after, bounds, now)
        if slot is None or slot.run_after > now:
            return DueRuns(count, False, first, last)
        if after is not None and slot[:2] <= after:
            raise AirflowTimetableInvalid("Each interval must come after last_automated_data_interval.")
        first = first or slot
        last = slot
        after = slot[:2]
        if count and time.process_time() > deadline:
            return DueRuns(count + 1, True, first, last)
    return DueRuns(most, timetable.periodic, first, last)
