"""Timetables whose runs cover the time between two ticks, and start when it is over."""

from __future__ import annotations

from copy import copy
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Self

from ..model.dialects import Dialect
from ..model.instants import Micros, Zone, to_tzinfo, zone_of
from ..model.records import Slot
from .base import Bounds, Span
from .cron import NEVER, parse_cron
from .delta import Step, deserialize_delta
from .grid import GridTimetable

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta


class IntervalTimetable(GridTimetable):
    as_airflow_2 = False
    """Set by the DAG, since both versions import these classes under one name."""

    def _last_boundary(self, now: Micros, earliest: Micros | None) -> Micros:
        """Where the latest finished interval ends."""
        return self._grid.floor(now)

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        grid = self._grid
        starts: list[Micros] = []
        if last is not None:
            # After a change of schedule the last interval may end between two ticks.
            resume = grid.floor(last[1])
            starts.append(resume if resume > last[0] or self.as_airflow_2 else grid.after(resume))
        if bounds.earliest is not None and not (starts and starts[0] >= bounds.earliest):
            starts.append(grid.ceil(bounds.earliest))
        if not bounds.catchup:
            starts.append(grid.before(self._last_boundary(now, bounds.earliest)))
        start = max(starts, default=None)
        if start is None or not bounds.allow(start):
            return None
        end = grid.after(start)
        return None if end >= NEVER else Slot(start, end, end)

    def in_dialect(self, dialect: Dialect) -> Self:
        twin = copy(self)
        twin.as_airflow_2 = dialect.airflow == 2
        return twin

    def manual_span(self, at: Micros) -> Span:
        end = self._grid.floor(at)
        return self._grid.before(end), end


class CronDataIntervalTimetable(IntervalTimetable):
    def __init__(self, cron: str, timezone: Zone | tzinfo) -> None:
        self._expression = cron
        self._zone = zone_of(timezone)
        self._timezone = to_tzinfo(self._zone)
        self._ticks = parse_cron(cron, self._zone)

    @property
    def summary(self) -> str:
        return self._expression

    def serialize(self) -> dict[str, Any]:
        return {"expression": self._expression, "timezone": self._zone}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(data["expression"], data["timezone"])


class DeltaDataIntervalTimetable(IntervalTimetable):
    def __init__(self, delta: timedelta | relativedelta) -> None:
        self._ticks = self._step = Step(delta)
        self._delta = delta

    def validate(self) -> None:
        self._step.require_positive()

    def _last_boundary(self, now: Micros, earliest: Micros | None) -> Micros:
        step = self._step
        # Airflow 3 counts months from the start date; 2 takes 30-day steps from 1970.
        if self.as_airflow_2 or not step.counts_months:
            return now - now % (step.nominal_length or 1)
        boundary = now if earliest is None else earliest
        while (following := step.after(boundary)) <= now:
            boundary = following
        return boundary

    @property
    def summary(self) -> str:
        return str(self._step.delta)

    def serialize(self) -> dict[str, Any]:
        return {"delta": self._step.serialize()}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(deserialize_delta(data["delta"]))
