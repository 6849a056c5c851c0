"""The instants at which a cron expression ticks in a time zone.

croniter parses the expression and finds the matching days. The ticks of a day are placed here,
because around a clock change croniter's answers are not Airflow's:

- the first tick in the spring gap moves forward by the gap, and the others are dropped;
- a tick in the autumn fold runs on the second pass;
- an expression that covers every hour skips the gap and runs on both passes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from importlib import import_module
from typing import Any

from ..model.errors import AirflowTimetableInvalid
from ..model.instants import SECOND, Micros, Zone, to_datetime, to_micros, to_tzinfo

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
NEVER = to_micros(datetime(9000, 1, 1))
"""What follows the last tick of an expression that names its years."""
BEFORE_ALL = to_micros(datetime(1000, 1, 1))

_ONE_DAY = timedelta(days=1)
_Day = tuple[Micros, Sequence[Micros]]
"""A base instant, and the day's ticks as sorted offsets from it."""


class Cron:
    def __init__(self, expression: str, zone: Zone) -> None:
        self._arguments = expression, zone
        self._tz = to_tzinfo(zone)
        fields = PRESETS.get(expression.strip().lower(), expression).lower().split()
        self._croniter: Any = import_module("croniter").croniter
        try:
            if any(
                part == "r" or part.startswith(("r(", "r/")) for field in fields for part in field.split(",")
            ):
                raise ValueError("'R' picks another time at each load")
            # Given no start, it would read the clock, and no load of a DAG file could be shared.
            expanded = self._croniter(" ".join(fields), datetime(2000, 1, 1)).expanded
        except (ValueError, KeyError) as error:
            raise AirflowTimetableInvalid(
                f"The schedule {expression!r} is not a cron expression: {str(error).rstrip('.')}. Write five fields "
                f"(minute, hour, day, month, weekday) or one of @once, @continuous, {', '.join(PRESETS)}."
            ) from None
        minutes = _values(expanded[0], 60)
        hours = _values(expanded[1], 24)
        seconds = _values(expanded[5], 60) if len(expanded) > 5 else [0]
        self._every_hour = len(hours) == 24
        self._times = [(h * 3600 + m * 60 + s) * SECOND for h in hours for m in minutes for s in seconds]
        self._every_day = all(field == "*" for field in fields[2:5] + fields[6:])
        self._days = " ".join(["0", "0", *fields[2:5], *(["0", fields[6]] if len(fields) > 6 else [])])
        self._last_found = NEVER
        self._matching = lru_cache(64)(self._find_day)
        self._ticks = lru_cache(16)(self._place_ticks)
        if self._matching(date(1970, 1, 1), 1) is None and self._matching(date(2100, 1, 1), -1) is None:
            raise AirflowTimetableInvalid(
                f"The schedule {expression!r} never ticks: no month has that day. Use 'L' for a month's last day."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and dumps, such as dag-factory's YAML, leave the caches out."""
        return Cron, self._arguments

    def after(self, at: Micros) -> Micros:
        """The first tick later than `at`."""
        # The gap can push a tick into the next day, so the days on both sides have a say.
        best = NEVER
        day = self._matching(self._local_day(at) - _ONE_DAY, 1)
        while day is not None:
            base, offsets = self._ticks(day)
            if (index := bisect_right(offsets, at - base)) < len(offsets):
                best = min(best, base + offsets[index])
            if best != NEVER and (offsets is self._times or self._local_day(best) <= day):
                break
            day = self._matching(day + _ONE_DAY, 1)
        self._last_found = best
        return best

    def before(self, at: Micros) -> Micros:
        """The last tick earlier than `at`."""
        best = BEFORE_ALL
        day = self._matching(self._local_day(at) + _ONE_DAY, -1)
        while day is not None and (best == BEFORE_ALL or day >= self._local_day(best) - _ONE_DAY):
            base, offsets = self._ticks(day)
            if index := bisect_left(offsets, at - base):
                best = max(best, base + offsets[index - 1])
            day = self._matching(day - _ONE_DAY, -1)
        return best

    def ceil(self, at: Micros) -> Micros:
        """The first tick at or after a start date.

        Airflow compares the two by the wall clock. So a tick that runs late, on the second pass of the fold or
        moved out of the gap, does not count if its own time has passed.
        """
        at = max(at, BEFORE_ALL)  # `datetime.min` has no day before it to look at
        start = self._local(at)
        second_pass = to_micros(start.replace(fold=1))
        if second_pass > at and not self._every_hour:
            return self.after(second_pass)
        tick = self.after(at - 1)
        if not at < tick < NEVER:
            return tick
        local = self._local(tick)
        was_moved = ((local.hour * 60 + local.minute) * 60 + local.second) * SECOND not in self._times
        if was_moved and start.utcoffset() == local.utcoffset():
            return self.after(tick)
        return tick

    def floor(self, at: Micros) -> Micros:
        return at if at == self._last_found else self.before(at + 1)  # a catchup asks about the last tick

    def _local(self, at: Micros) -> datetime:
        return to_datetime(at).astimezone(self._tz)

    def _local_day(self, at: Micros) -> date:
        return self._local(at).date()

    def _find_day(self, start: date, direction: int) -> date | None:
        """The nearest matching day in that direction, `start` included."""
        if self._every_day:
            return start
        walker = self._croniter(self._days, datetime.combine(start, time()) - timedelta(hours=direction))
        try:
            return (walker.get_next if direction > 0 else walker.get_prev)(datetime).date()
        except ValueError:
            return None

    def _place_ticks(self, day: date) -> _Day:
        midnight = datetime.combine(day, time(), self._tz)
        if midnight.utcoffset() == datetime.combine(day, time.max, self._tz).replace(fold=1).utcoffset():
            return to_micros(midnight), self._times
        ticks: set[Micros] = set()
        gap_has_run = False
        for offset in self._times:
            local = midnight + timedelta(0, 0, offset)
            first = to_micros(local)
            second = to_micros(local.replace(fold=1))
            if first <= second:
                ticks.update((first, second) if self._every_hour else (second,))
            elif not (self._every_hour or gap_has_run):  # zoneinfo gives a gap's readings in reverse order
                ticks.add(first)
                gap_has_run = True
        return 0, sorted(ticks)


@lru_cache(1024)
def parse_cron(expression: str, zone: Zone) -> Cron:
    return Cron(expression, zone)


def _values(field: list[Any], size: int) -> list[int]:
    return list(range(size)) if "*" in field else sorted(field)
