"""Steps of a fixed length, added in UTC as Airflow adds them: a day is always 24 hours."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ..model.errors import AirflowTimetableInvalid
from ..model.instants import DAY, SECOND, Micros, span, to_datetime, to_micros

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta

_RELATIVE = ("years", "months", "days", "leapdays", "hours", "minutes", "seconds", "microseconds")
_ABSOLUTE = ("year", "month", "day", "hour", "minute", "second", "microsecond")


class Step:
    """A timedelta or relativedelta. Every instant is on its grid, so `ceil` and `floor` change nothing."""

    def __init__(self, delta: timedelta | relativedelta) -> None:
        self.delta = delta
        self._length = span(delta) if isinstance(delta, timedelta) else None

    def after(self, at: Micros) -> Micros:
        return to_micros(to_datetime(at) + self.delta) if self._length is None else at + self._length

    def before(self, at: Micros) -> Micros:
        return to_micros(to_datetime(at) - self.delta) if self._length is None else at - self._length

    def ceil(self, at: Micros) -> Micros:
        return at

    floor = ceil

    @property
    def counts_months(self) -> bool:
        return not isinstance(self.delta, timedelta) and bool(self.delta.months or self.delta.years)

    @property
    def nominal_length(self) -> Micros:
        """The length with a month as 30 days and a year as 365."""
        d = self.delta
        if isinstance(d, timedelta):
            return span(d)
        days = d.years * 365 + d.months * 30 + d.days
        return days * DAY + ((d.hours * 60 + d.minutes) * 60 + d.seconds) * SECOND

    def require_positive(self) -> None:
        if self.after(0) <= 0:
            raise AirflowTimetableInvalid(f"A schedule must step forward, and {self.delta!r} does not.")

    def serialize(self) -> Any:
        d = self.delta
        if isinstance(d, timedelta):
            return d.total_seconds()
        fields: dict[str, Any] = {name: getattr(d, name) for name in _RELATIVE + _ABSOLUTE}
        return fields | {"weekday": d.weekday and [d.weekday.weekday, d.weekday.n]}


def deserialize_delta(data: Any) -> timedelta | relativedelta:
    if isinstance(data, int | float):
        return timedelta(seconds=data)
    from dateutil.relativedelta import relativedelta, weekday

    return relativedelta(**data | {"weekday": data["weekday"] and weekday(*data["weekday"])})
