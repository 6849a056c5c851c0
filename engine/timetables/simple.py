"""Timetables with no period: never, once, back to back, and on given dates."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from ..model.instants import Micros, to_datetime, to_micros
from ..model.records import Slot
from .base import Bounds, BuiltinTimetable, Span


class NullTimetable(BuiltinTimetable):
    description = "Never, external triggers only"
    run_ordering = ("logical_date",)
    periodic = can_be_scheduled = False

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        return None

    @property
    def summary(self) -> str:
        return "None"


class OnceTimetable(BuiltinTimetable):
    description = "Once, as soon as possible"
    run_ordering = ("logical_date",)
    periodic = False

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        at = now if bounds.earliest is None else bounds.earliest
        return Slot(at, at, at) if last is None and bounds.allow(at) else None

    @property
    def summary(self) -> str:
        return "@once"


class ContinuousTimetable(BuiltinTimetable):
    periodic = False
    active_runs_limit = 1

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        start = now if bounds.earliest is None else bounds.earliest
        if last is not None:
            start = max(last[1], last[0] + 1)  # two runs cannot share a logical date
        end = max(start, now)
        return Slot(start, end, end) if bounds.allow(end) else None

    @property
    def summary(self) -> str:
        return "@continuous"


class EventsTimetable(BuiltinTimetable):
    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,
        description: str | None = None,
    ) -> None:
        self.event_dates = sorted(event_dates, key=to_micros)
        self._events = [to_micros(event) for event in self.event_dates]
        self.restrict_to_events = restrict_to_events
        self.description = description or f"{len(self._events)} events"

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        floors = (bounds.earliest, None if bounds.catchup else now, last[1] + 1 if last else None)
        index = max((bisect_left(self._events, floor) for floor in floors if floor is not None), default=0)
        if index == len(self._events):
            return None
        at = self._events[index]
        return Slot(at, at, at) if bounds.allow(at) else None

    def manual_span(self, at: Micros) -> Span:
        if self.restrict_to_events and self._events:
            at = self._events[max(0, bisect_right(self._events, at) - 1)]
        return at, at

    @property
    def summary(self) -> str:
        return self.description

    def serialize(self) -> dict[str, Any]:
        return {"events": self._events, "restrict": self.restrict_to_events}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(map(to_datetime, data["events"]), data["restrict"])
