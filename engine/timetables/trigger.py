"""Timetables that start a run at each tick."""

from __future__ import annotations

from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Self

from ..model.errors import AirflowTimetableInvalid
from ..model.instants import SECOND, Micros, Zone, span, to_tzinfo, zone_of
from ..model.records import Slot
from .base import Bounds, BuiltinTimetable, Span
from .cron import NEVER, parse_cron
from .delta import Step, deserialize_delta
from .grid import GridTimetable

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta


class _TriggerTimetable(GridTimetable):
    _covers: Step

    def _first_tick(self, now: Micros) -> Micros:
        """Where a DAG with no start date begins."""
        return now

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        grid = self._grid
        ticks = [] if last is None else [grid.after(last[1])]
        if bounds.earliest is not None and not (ticks and ticks[0] >= bounds.earliest):
            ticks.append(grid.ceil(bounds.earliest))
        if not ticks:
            ticks.append(self._first_tick(now))
        if not bounds.catchup:
            ticks.append(grid.floor(now))
        tick = max(ticks)
        return Slot(self._covers.before(tick), tick, tick) if tick < NEVER and bounds.allow(tick) else None

    def manual_span(self, at: Micros) -> Span:
        return self._covers.before(at), at


class CronTriggerTimetable(_TriggerTimetable):
    def __init__(
        self,
        cron: str,
        *,
        timezone: Zone | tzinfo,
        interval: timedelta | relativedelta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        self._expression = cron
        self._zone = zone_of(timezone)
        self._timezone = to_tzinfo(self._zone)
        self._ticks = parse_cron(cron, self._zone)
        self._interval = interval
        self._covers = Step(interval)
        self._run_immediately = run_immediately

    def _first_tick(self, now: Micros) -> Micros:
        past = self._grid.floor(now)
        coming = self._grid.ceil(now)
        if isinstance(self._run_immediately, timedelta):
            tolerance = span(self._run_immediately)
        else:
            tolerance = max((coming - past) // 10, 300 * SECOND)
        return past if self._run_immediately is True or now - past <= tolerance else coming

    @property
    def summary(self) -> str:
        return self._expression

    def serialize(self) -> dict[str, Any]:
        eager = self._run_immediately
        return {
            "expression": self._expression,
            "timezone": self._zone,
            "interval": self._covers.serialize(),
            "run_immediately": eager.total_seconds() if isinstance(eager, timedelta) else eager,
        }

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        eager = data["run_immediately"]
        return cls(
            data["expression"],
            timezone=data["timezone"],
            interval=deserialize_delta(data["interval"]),
            run_immediately=eager if isinstance(eager, bool) else timedelta(seconds=eager),
        )


class DeltaTriggerTimetable(_TriggerTimetable):
    def __init__(
        self, delta: timedelta | relativedelta, *, interval: timedelta | relativedelta = timedelta()
    ) -> None:
        self._ticks = self._step = Step(delta)
        self._interval = interval
        self._covers = Step(interval)

    def validate(self) -> None:
        self._step.require_positive()

    @property
    def summary(self) -> str:
        return str(self._step.delta)

    def serialize(self) -> dict[str, Any]:
        return {"delta": self._step.serialize(), "interval": self._covers.serialize()}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(deserialize_delta(data["delta"]), interval=deserialize_delta(data["interval"]))


class MultipleCronTriggerTimetable(BuiltinTimetable):
    def __init__(
        self,
        *crons: str,
        timezone: Zone | tzinfo,
        interval: timedelta | relativedelta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        if not crons:
            raise AirflowTimetableInvalid("MultipleCronTriggerTimetable needs at least one cron expression.")
        self._parts = [
            CronTriggerTimetable(cron, timezone=timezone, interval=interval, run_immediately=run_immediately)
            for cron in crons
        ]

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        slots = [slot for part in self._parts if (slot := part.next_slot(last, bounds, now))]
        due = [slot for slot in slots if slot.run_after <= now]
        return max(due) if due and not bounds.catchup else min(slots, default=None)

    def manual_span(self, at: Micros) -> Span:
        return self._parts[0].manual_span(at)

    @property
    def summary(self) -> str:
        return ", ".join(part.summary for part in self._parts)

    def serialize(self) -> dict[str, Any]:
        return {"parts": [part.serialize() for part in self._parts]}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        timetable = cls.__new__(cls)
        timetable._parts = [CronTriggerTimetable.deserialize(part) for part in data["parts"]]
        return timetable
