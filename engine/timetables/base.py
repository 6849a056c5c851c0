"""Airflow's timetable interface, and the whole-number form of it that the engine calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..model.clock import Clock
from ..model.dialects import Dialect
from ..model.instants import Micros, maybe_micros, maybe_pendulum, to_micros, to_pendulum
from ..model.records import Slot
from ..model.refusals import refuses

if TYPE_CHECKING:
    from pendulum import DateTime

Span = tuple[Micros, Micros]


class DataInterval(NamedTuple):
    start: DateTime
    end: DateTime

    @classmethod
    def exact(cls, at: DateTime) -> DataInterval:
        return cls(at, at)


class TimeRestriction(NamedTuple):
    earliest: DateTime | None
    latest: DateTime | None
    catchup: bool


class DagRunInfo(NamedTuple):
    run_after: DateTime
    data_interval: DataInterval

    @classmethod
    def exact(cls, at: DateTime) -> DagRunInfo:
        return cls(at, DataInterval.exact(at))

    @classmethod
    def interval(cls, start: DateTime, end: DateTime) -> DagRunInfo:
        return cls(end, DataInterval(start, end))

    @property
    def logical_date(self) -> DateTime:
        return self.data_interval.start


class Bounds(NamedTuple):
    earliest: Micros | None
    latest: Micros | None
    catchup: bool

    def allow(self, at: Micros) -> bool:
        return self.latest is None or at <= self.latest


def _to_interval(covered: Span | Slot) -> DataInterval:
    return DataInterval(to_pendulum(covered[0]), to_pendulum(covered[1]))


def _to_span(interval: DataInterval) -> Span:
    return to_micros(interval.start), to_micros(interval.end)


@refuses("Timetable")
class Timetable:
    """Subclass this and write `next_dagrun_info` and `infer_manual_data_interval`."""

    description = ""
    periodic = True
    can_be_scheduled = True
    active_runs_limit: int | None = None
    partitioned = False
    partitioned_at_runtime = False
    run_ordering: Sequence[str] = ("data_interval_end", "logical_date")

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        raise NotImplementedError(f"{type(self).__name__} must define next_dagrun_info().")

    def next_dagrun_info_v2(
        self, *, last_dagrun_info: DagRunInfo | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        """What the engine calls, as Airflow 3 does. A subclass writes either this or `next_dagrun_info`."""
        last = last_dagrun_info and last_dagrun_info.data_interval
        return self.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        raise NotImplementedError(f"{type(self).__name__} must define infer_manual_data_interval().")

    def generate_run_id(
        self,
        *,
        run_type: str,
        logical_date: DateTime | None = None,
        run_after: DateTime | None = None,
        **_: Any,
    ) -> str:
        moment = logical_date or run_after
        return f"{run_type}__{moment.isoformat() if moment else ''}"

    def in_dialect(self, dialect: Dialect) -> Self:
        """This timetable, as a DAG of that dialect uses it."""
        return self

    def validate(self) -> None:
        """Raise AirflowTimetableInvalid if the timetable makes no sense."""

    @property
    def summary(self) -> str:
        return type(self).__name__

    @property
    def type_name(self) -> str:
        kind = type(self)
        is_ours = kind.__module__.startswith(f"{__package__}.")
        return kind.__name__ if is_ours else f"{kind.__module__}.{kind.__name__}"

    def serialize(self) -> dict[str, Any]:
        return {}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls()


class BuiltinTimetable(Timetable):
    """A timetable that computes in microseconds and is told the time."""

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        raise NotImplementedError

    def manual_span(self, at: Micros) -> Span:
        return at, at

    def run_id(self, run_type: str, covered: Span, **dates: Micros) -> str | None:
        """The id of a run, if the timetable names runs itself."""
        return None

    def previous_date(self, logical_date: Micros) -> Micros | None:
        """The logical date one step back, for `prev_ds`."""
        return None

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last = last_automated_data_interval and _to_span(last_automated_data_interval)
        bounds = Bounds(
            maybe_micros(restriction.earliest), maybe_micros(restriction.latest), restriction.catchup
        )
        slot = self.next_slot(last, bounds, Clock().wall())
        return slot and DagRunInfo(to_pendulum(slot.run_after), _to_interval(slot))

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return _to_interval(self.manual_span(to_micros(run_after)))


class UserTimetable(BuiltinTimetable):
    """Lets the engine call a user's timetable as it calls its own."""

    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable
        self.periodic = timetable.periodic

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        info = self.timetable.next_dagrun_info_v2(
            last_dagrun_info=last and DagRunInfo.interval(*_to_interval(last)),
            restriction=TimeRestriction(
                maybe_pendulum(bounds.earliest), maybe_pendulum(bounds.latest), bounds.catchup
            ),
        )
        return info and Slot(*_to_span(info.data_interval), to_micros(info.run_after))

    def manual_span(self, at: Micros) -> Span:
        return _to_span(self.timetable.infer_manual_data_interval(run_after=to_pendulum(at)))

    def run_id(self, run_type: str, covered: Span, **dates: Micros) -> str | None:
        if type(self.timetable).generate_run_id is Timetable.generate_run_id:
            return None
        named = {name: to_pendulum(at) for name, at in dates.items()}
        return self.timetable.generate_run_id(run_type=run_type, data_interval=_to_interval(covered), **named)


def builtin_form(timetable: Timetable) -> BuiltinTimetable:
    return timetable if isinstance(timetable, BuiltinTimetable) else UserTimetable(timetable)
