"""The date arithmetic of `airflow.utils.dates` and `airflow.utils.timezone`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import count, islice, takewhile
from typing import cast

from croniter import croniter
from dateutil.relativedelta import relativedelta

from ..timetables.cron import PRESETS
from .dates import is_naive, make_aware, make_naive, parse, utcnow

Delta = str | timedelta | relativedelta
_UNIT_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_FORMAT_SECONDS = {"y": 360 * 86400, "m": 30 * 86400, "d": 86400, "h": 3600, "M": 60, "s": 1}
_FIRST_DATE = datetime.min.replace(tzinfo=UTC)


def date_range(
    start_date: datetime, end_date: datetime | None = None, num: int | None = None, delta: Delta | None = None
) -> list[datetime]:
    """The start and the steps after it, up to `end_date` or now. Or `num` dates, backwards if it is negative."""
    if not delta:
        return []
    if end_date and num:
        raise ValueError("date_range takes either end_date or num, not both.")
    start = _aware(start_date)
    if num:
        return sorted(islice(_steps(start, delta, is_backwards=num < 0), abs(num)))
    end = _aware(end_date or utcnow())
    if end_date and start > end:
        raise ValueError(f"The start_date {start_date} is after the end_date {end_date}.")
    return list(takewhile(lambda date: date <= end, _steps(start, delta, is_backwards=False)))


def _aware(date: datetime, zone: tzinfo | None = None) -> datetime:
    return cast("datetime", make_aware(date, zone)) if is_naive(date) else date


def _steps(date: datetime, delta: Delta, is_backwards: bool) -> Iterator[datetime]:
    while True:
        yield date
        if isinstance(delta, str):
            cron = croniter(PRESETS.get(delta, delta), make_naive(date, date.tzinfo))
            tick = cron.get_prev(datetime) if is_backwards else cron.get_next(datetime)
            date = _aware(tick, date.tzinfo)
        elif is_backwards:
            date -= abs(delta)
        else:
            date += abs(delta)


def round_time(dt: datetime, delta: Delta, start_date: datetime = _FIRST_DATE) -> datetime:
    """The date nearest to `dt` among `start_date` and its steps. With a cron, the tick before `start_date`."""
    if isinstance(delta, str):
        _, before = islice(_steps(start_date, delta, is_backwards=True), 2)
        return before
    dt = dt.replace(microsecond=0)
    steps = 0
    # A step in months has no fixed length to divide by, so the count is found bit by bit.
    highest = next(bit for bit in count() if start_date + delta * 2**bit >= dt)
    for bit in reversed(range(highest)):
        if start_date + delta * (steps + 2**bit) < dt:
            steps += 2**bit
    before = start_date + delta * steps
    after = start_date + delta * (steps + 1)
    return after if after - dt <= dt - before else before


def infer_time_unit(time_seconds_arr: Sequence[float]) -> str:
    """The largest unit of which the longest of these spans has more than two."""
    if not time_seconds_arr:
        return "hours"
    fitting = [unit for unit, seconds in _UNIT_SECONDS.items() if max(time_seconds_arr) > 2 * seconds]
    return fitting[-1] if fitting else "seconds"


def scale_time_units(time_seconds_arr: Sequence[float], unit: str) -> list[float]:
    return [seconds / _UNIT_SECONDS.get(unit, 1) for seconds in time_seconds_arr]


def parse_execution_date(execution_date_str: str) -> datetime:
    return parse(execution_date_str)


def datetime_to_nano(datetime: datetime | None) -> int | None:
    return None if datetime is None else int(datetime.timestamp() * 1_000_000_000)


def td_format(td_object: timedelta | float | None) -> str | None:
    """A span as `1d:2h:3M:4s`. A month has thirty days."""
    if not td_object:
        return None
    rest = int(td_object.total_seconds() if isinstance(td_object, timedelta) else td_object)
    parts: list[str] = []
    for letter, seconds in _FORMAT_SECONDS.items():
        amount, rest = divmod(max(rest, 0), seconds)
        if amount:
            parts.append(f"{amount}{letter}")
    return ":".join(parts) or "<1s"
