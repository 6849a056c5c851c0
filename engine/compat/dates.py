"""`airflow.utils.dates` and `airflow.utils.timezone`. A time without a zone is in UTC."""

import datetime as dt
from typing import Any

import pendulum

from ..authoring.host import now

utc = pendulum.UTC


def utcnow() -> dt.datetime:
    return now().astimezone(utc)


def days_ago(n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> dt.datetime:
    return utcnow().replace(hour=hour, minute=minute, second=second, microsecond=microsecond) - dt.timedelta(
        n
    )


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    return dt.datetime(*args, **{"tzinfo": utc} | kwargs)


def parse(string: str, timezone: Any = None, *, strict: bool = False) -> Any:
    return pendulum.parse(string, tz=timezone or utc, strict=strict)


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def is_localized(value: dt.datetime) -> bool:
    return not is_naive(value)


def make_aware(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_localized(value):
        raise ValueError(f"make_aware expects a time without a zone, not {value}.")
    return pendulum.instance(value.replace(fold=1), timezone or utc)


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"make_naive expects a time with a zone, not {value}.")
    local = value.astimezone(timezone or utc)
    return dt.datetime.combine(local.date(), local.time())


def coerce_datetime(value: dt.datetime | None, tz: dt.tzinfo | None = None) -> pendulum.DateTime | None:
    return value and pendulum.instance(value, tz or utc)


def convert_to_utc(value: dt.datetime | None) -> pendulum.DateTime | None:
    return value and pendulum.instance(value).in_timezone(utc)
