"""Dates as people give them."""

import re
from datetime import date, datetime, time, timedelta

from .errors import AirflowBadRequest
from .instants import DAY, EPOCH, Micros, Zone, span, to_micros, with_zone

When = datetime | date | str
"""A day alone is its midnight. Without a zone, the time is in that of the setting `default_timezone`."""
_LENGTH = r"(\d{1,9}(?:\.\d+)?) ?(weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[wdhms])"
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


_TIME = re.compile(r"\d:\d|\dT\d|\d\s*[AP]M|^\s*\d[\d-]{7,9}\s+\d", re.IGNORECASE)


def as_datetime(when: When | None, zone: Zone = "UTC") -> datetime | None:
    if when is None:
        return None
    if isinstance(when, datetime):
        return with_zone(when, zone)
    if isinstance(when, date):
        return with_zone(datetime.combine(when, time()), zone)
    try:
        return read_date(str(when), zone)
    except ValueError as error:
        raise AirflowBadRequest(str(error)) from None


def moment_ago(when: When | timedelta, now: Micros, zone: Zone = "UTC") -> Micros:
    """Return the time that lies a length such as "90m" or "1d 12h" before now, or else the date that is given."""
    length = _length_of(when)
    return _moment_of(when, zone) if length is None else max(0, now - length)


def moment_ahead(when: When | timedelta, now: Micros, zone: Zone = "UTC") -> Micros:
    """Return the time that lies such a length after now, or else the date that is given."""
    length = _length_of(when)
    if length is not None and length > 100 * 366 * DAY:
        raise AirflowBadRequest(f"The length of time {when} is over a century. Give a shorter one.")
    return _moment_of(when, zone) if length is None else now + length


def _length_of(when: When | timedelta) -> Micros | None:
    if isinstance(when, str) and re.fullmatch(rf"(\s*{_LENGTH})+\s*", when, re.IGNORECASE):
        parts = re.findall(_LENGTH, when.lower())
        return sum(span(float(amount) * _SECONDS[unit[0]]) for amount, unit in parts)
    return span(when) if isinstance(when, timedelta) else None


def _moment_of(when: When | timedelta, zone: Zone) -> Micros:
    assert not isinstance(when, timedelta)
    try:
        return to_micros(as_datetime(when, zone) or EPOCH)
    except AirflowBadRequest as error:
        raise AirflowBadRequest(f"{error} Or give a length of time, such as 90m, 12h or 2d.") from None


def day_in(when: When, zone: Zone) -> When:
    """Read a day that has no time as its midnight in this zone. Anything else is left as it is."""
    names_a_time = isinstance(when, datetime) or (isinstance(when, str) and _TIME.search(when))
    return when if names_a_time else as_datetime(when, zone) or when


def read_date(text: str, zone: Zone = "UTC") -> datetime:
    """A date as people type it, in `zone` unless it has an offset. Raises ValueError with the reason."""
    moment = parse_date(text)
    if not 1000 < moment.year < 9000:
        raise ValueError(f"{text.strip()!r} is out of range.")
    return with_zone(moment, zone)


def parse_date(text: str) -> datetime:
    """The date in a text, with a zone only if the text has one. Raises ValueError with the reason."""
    text = text.strip()
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        return _read_loosely(text)


def _read_loosely(text: str) -> datetime:
    import warnings

    from dateutil import parser

    year_first = bool(re.match(r"\d{4}", text))
    try:
        with warnings.catch_warnings(action="error"):  # an unknown zone name would be dropped
            # Two defaults show whether a part is missing, and two orders whether day and month can swap.
            readings = {
                parser.parse(text, default=datetime(year, month, month), dayfirst=dayfirst and not year_first)
                for year, month in ((2000, 1), (2004, 3))
                for dayfirst in (False, True)
            }
    except (ValueError, OverflowError, Warning):
        raise ValueError(
            f"{text!r} is not a date. Write it as 2024-01-31 or 2024-01-31T09:00+01:00."
        ) from None
    if len(readings) > 1:
        raise ValueError(
            f"{text!r} could be more than one date. Write year, month and day, as in 2024-01-31."
        )
    return readings.pop()
