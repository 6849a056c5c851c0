"""Points in time. Inside the engine they are whole microseconds since 1970, in UTC.

Whole numbers compare exactly, cost nothing to add, and tell the two passes of a repeated hour apart.
User code gets pendulum objects, as it does from Airflow.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

from .errors import DefinitionError

if TYPE_CHECKING:
    import pendulum

Micros = int
Zone = str | int
"""An IANA name, or a fixed offset in seconds."""

SECOND = 1_000_000
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_micros(moment: datetime) -> Micros:
    """A time without a zone is read as UTC."""
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=UTC)
    return datetime.__sub__(moment, EPOCH) // _MICROSECOND  # pendulum's own `-` rounds through a float


def to_datetime(at: Micros) -> datetime:
    return EPOCH + timedelta(0, 0, at)


def to_pendulum(at: Micros) -> pendulum.DateTime:
    import pendulum

    t = to_datetime(at)
    return pendulum.DateTime(t.year, t.month, t.day, t.hour, t.minute, t.second, t.microsecond, pendulum.UTC)


def maybe_micros(moment: datetime | None) -> Micros | None:
    return None if moment is None else to_micros(moment)


def maybe_datetime(at: Micros | None) -> datetime | None:
    return None if at is None else to_datetime(at)


def maybe_pendulum(at: Micros | None) -> pendulum.DateTime | None:
    return None if at is None else to_pendulum(at)


def span(length: timedelta | float) -> Micros:
    """The length of a timedelta, or of a number of seconds."""
    return round((length.total_seconds() if isinstance(length, timedelta) else length) * SECOND)


def zone_of(tz: tzinfo | Zone | None) -> Zone:
    """Name a zone from zoneinfo, pendulum, pytz, dateutil or `datetime.timezone`."""
    if tz is None:
        return "UTC"
    if isinstance(tz, str | int):
        return "UTC" if tz in ("utc", 0) else tz
    if name := getattr(tz, "key", None) or getattr(tz, "zone", None):
        return name
    if path := getattr(tz, "_filename", None):
        return path.rpartition("zoneinfo/")[2]
    if (offset := tz.utcoffset(None)) is None:
        raise DefinitionError(f"The time zone {tz!r} has no name. Use zoneinfo.ZoneInfo('Area/City').")
    return zone_of(int(offset.total_seconds()))


def to_tzinfo(zone: Zone) -> tzinfo:
    if isinstance(zone, int):
        return timezone(timedelta(seconds=zone))
    try:
        return UTC if zone == "UTC" else ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise DefinitionError(f"Unknown time zone {zone!r}. Use a name such as 'Europe/Berlin'.") from None


def named_zone(name: Zone) -> Zone:
    """A zone as people name it in a setting: in any letter case, or `system` for that of this machine."""
    if isinstance(name, int):
        return zone_of(to_tzinfo(name))
    if name.lower() == "system":
        import pendulum

        return zone_of(pendulum.local_timezone())
    try:
        return zone_of(to_tzinfo("UTC" if name.lower() == "utc" else name))
    except DefinitionError:
        for known in available_timezones():
            if known.lower() == name.lower():
                return known
        raise


def with_zone(moment: datetime, zone: Zone) -> datetime:
    """A time that has no zone is in `zone`. Around a change of the clocks it is the later reading, as in Airflow."""
    if moment.utcoffset() is not None:
        return moment
    local = datetime.combine(moment.date(), moment.time(), to_tzinfo(zone))
    later = max(to_micros(local.replace(fold=fold)) for fold in (0, 1))
    return to_datetime(later).astimezone(local.tzinfo)


def length_of_time(micros: Micros | float | None) -> str:
    """Write a duration in the units that suit its size."""
    if micros is None:
        return ""
    seconds = max(0, micros) / SECOND
    if seconds < 0.9995:
        decimals = 1 if 0 < seconds < 0.01 else 0
        return f"{seconds * 1000:.{decimals}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"
