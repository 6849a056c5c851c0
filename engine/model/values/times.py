"""Dates, times, lengths of time and zones, of the standard library and of pendulum."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from ..errors import DefinitionError, XComError
from ..instants import Zone, to_pendulum, to_tzinfo, zone_of
from .classes import entry_for
from .tags import Packed, Packer, tagged

_MICROSECOND = timedelta(microseconds=1)

_ZONES: dict[str, Callable[[Any], tuple[str, Any]]] = {
    "datetime.timezone": lambda zone: ("offset", zone.utcoffset(None).total_seconds()),
    "pendulum.FixedTimezone": lambda zone: ("pendulum zone", zone.offset),
    "pendulum.Timezone": lambda zone: ("pendulum zone", zone.key),
    "pytz._FixedOffset": lambda zone: ("pytz offset", zone.utcoffset(None) // timedelta(minutes=1)),
    "zoneinfo.ZoneInfo": lambda zone: ("zone", zone.key),
}


def _known_zone(zone: tzinfo) -> Packed | None:
    describe = entry_for(type(zone), _ZONES)
    if describe is None:
        return None
    tag, name = describe(zone)
    return None if name is None else tagged(tag, name)


def _pack_zone(zone: tzinfo, _: Packer) -> Packed:
    packed = _known_zone(zone)
    if packed is None:
        raise XComError(f"XCom cannot hold the time zone {zone!r}. Use zoneinfo.ZoneInfo('Area/City').")
    return packed


def _zone_at(moment: datetime, pack: Packer) -> Packed:
    """A zone of pytz or dateutil becomes the standard one of its name, or else the offset that it has then."""
    offset = moment.utcoffset()
    if moment.tzinfo is None or offset is None:
        return None
    packed = _known_zone(moment.tzinfo)
    if packed is not None:
        return packed
    try:
        namesake = to_tzinfo(zone_of(moment.tzinfo))
    except DefinitionError:
        namesake = timezone(offset)
    is_equal = datetime.combine(moment, moment.time(), namesake) == moment
    return pack(namesake if is_equal else timezone(offset))


def _moment_packer(tag: str) -> Callable[[datetime, Packer], Packed]:
    return lambda moment, pack: tagged(tag, [datetime.isoformat(moment), moment.fold, _zone_at(moment, pack)])


def _read_moment(parts: list[Any]) -> datetime:
    text, fold, zone = parts
    return datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _read_pendulum(parts: list[Any]) -> datetime:
    moment = _read_moment(parts)
    wall = moment.timetuple()[:6]
    return import_module("pendulum").DateTime(*wall, moment.microsecond, moment.tzinfo, fold=moment.fold)


def _pack_time(value: time, pack: Packer) -> Packed:
    return tagged("time of day", [time.isoformat(value), value.fold, pack(value.tzinfo)])


def _read_time(parts: list[Any]) -> time:
    text, fold, zone = parts
    return time.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _microseconds(length: timedelta) -> int:
    """Exact, which a float of seconds is not beyond a few centuries."""
    return timedelta.__floordiv__(length, _MICROSECOND)


def _pack_duration(length: Any, _: Packer) -> Packed:
    """pendulum's years and months follow the calendar, and count as 365 and 30 days only in the total."""
    return tagged("duration", [_microseconds(length), length.years, length.months])


def _read_duration(parts: list[int]) -> timedelta:
    total, years, months = parts
    rest = timedelta(days=-365 * years - 30 * months, microseconds=total)
    return import_module("pendulum").Duration(
        rest.days, rest.seconds, rest.microseconds, years=years, months=months
    )


def _pack_length(length: timedelta, _: Packer) -> Packed:
    return tagged("microseconds", _microseconds(length))


def _pendulum_zone(zone: Zone) -> Any:
    return import_module("pendulum").timezone(zone)


PACKERS: dict[str, Callable[[Any, Packer], Packed]] = {
    "datetime.date": lambda day, _: tagged("date", date.isoformat(day)),
    "datetime.datetime": _moment_packer("moment"),
    "datetime.time": _pack_time,
    "datetime.timedelta": _pack_length,
    "datetime.tzinfo": _pack_zone,
    "pendulum.Date": lambda day, _: tagged("pendulum date", date.isoformat(day)),
    "pendulum.DateTime": _moment_packer("pendulum"),
    "pendulum.Duration": _pack_duration,
    "pendulum.Interval": _pack_length,
}

READERS: dict[str, Callable[[Any], Any]] = {
    "date": date.fromisoformat,
    "duration": _read_duration,
    "microseconds": lambda count: timedelta(microseconds=count),
    "moment": _read_moment,
    "offset": lambda seconds: timezone(timedelta(seconds=seconds)),
    "pendulum": _read_pendulum,
    "pendulum date": lambda text: import_module("pendulum").Date.fromisoformat(text),
    "pendulum zone": _pendulum_zone,
    "pytz offset": lambda minutes: import_module("pytz").FixedOffset(minutes),
    "time of day": _read_time,
    "zone": ZoneInfo,
    # Stores of release 0.1 hold these.
    "datetime": lambda parts: to_pendulum(parts[0]).in_timezone(_pendulum_zone(parts[1])),
    "naive": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
}
