"""Dates as people give them."""

import re
from datetime import date, datetime, time

from .errors import AirflowBadRequest
from .instants import Zone, with_zone

When = datetime | date | str
"""A day alone is its midnight. Without a zone, the time is in that of the setting `default_timezone`."""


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
