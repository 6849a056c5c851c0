"""`airflow.utils.dates` and `airflow.utils.timezone`. A time without a zone is in the default one."""

import datetime as dt
from typing import Any

import pendulum

from ..authoring.defaults import default_zone
from ..authoring.host import now

utc = pendulum.UTC
parse_timezone = pendulum.timezone
local_timezone = pendulum.local_timezone


def __getattr__(name: str) -> Any:
    if name != "TIMEZONE":
        raise AttributeError(name)
    return _default()


def _default() -> Any:
    return pendulum.timezone(default_zone())


def utc_epoch() -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=utc)


def from_timestamp(timestamp: float, tz: Any = utc) -> pendulum.DateTime:
    is_local = isinstance(tz, str) and tz.lower() == "local"
    return pendulum.from_timestamp(timestamp).in_timezone(local_timezone() if is_local else tz)


def utcnow() -> dt.datetime:
    return now().astimezone(utc)


def days_ago(n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> dt.datetime:
    return utcnow().replace(hour=hour, minute=minute, second=second, microsecond=microsecond) - dt.timedelta(
        n
    )


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    return dt.datetime(*args, **{"tzinfo": _default()} | kwargs)


def parse(string: str, timezone: Any = None, *, strict: bool = False) -> Any:
    return pendulum.parse(string, tz=timezone or _default(), strict=strict)


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def is_localized(value: dt.datetime) -> bool:
    return not is_naive(value)


def make_aware(value: dt.datetime | None, timezone: dt.tzinfo | None = None) -> pendulum.DateTime | None:
    if value is None:
        return None
    if is_localized(value):
        raise ValueError(f"make_aware expects a time without a zone, not {value}.")
    return pendulum.instance(value.replace(fold=1), timezone or _default())


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"make_naive expects a time with a zone, not {value}.")
    local = value.astimezone(timezone or _default())
    return dt.datetime.combine(local.date(), local.time())


def coerce_datetime(v: dt.datetime | None, tz: dt.tzinfo | None = None) -> pendulum.DateTime | None:
    return v and (make_aware(v, tz) if is_naive(v) else pendulum.instance(v))


def convert_to_utc(value: dt.datetime | None) -> pendulum.DateTime | None:
    return value and pendulum.instance(value, _default()).in_timezone(utc)
