"""What the settings decide for a DAG or task that does not say: its time zone, retries, owner and the like.

A DAG object can be made before the engine that runs it. So a default is looked up when it is read, and a date
that was given without a zone remembers that.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..model.dialects import Dialect
from ..model.instants import Zone, to_micros, to_pendulum, with_zone
from ..model.settings import Settings
from .host import current_host

if TYPE_CHECKING:
    from pendulum import DateTime

_AS_GIVEN = "tl_naive"


class _Configured:
    """An attribute whose default is read from the settings.

    It has no `__set__`, so a task's own value takes precedence.
    """

    def __init__(self, name: str, convert: Callable[[Any], Any] | None) -> None:
        self._name = name
        self._convert = convert

    def __get__(self, task: object, kind: type | None = None) -> Any:
        value = getattr(_settings_of(task).airflow, self._name)
        return value if value is None or self._convert is None else self._convert(value)


def _settings_of(task: object) -> Settings:
    if task is None:  # the class itself is being looked at
        return Settings()
    group = getattr(task, "task_group", None)
    return current_host().settings if group is None else group.dag.tl_settings


def configured(name: str, convert: Callable[[Any], Any] | None = None) -> Any:
    """For an operator's class: an attribute whose default is the field `name` of `AirflowSettings`."""
    return _Configured(name, convert)


def default_zone() -> Zone:
    return current_host().settings.default_timezone


def in_default_zone(moment: datetime) -> datetime:
    return moment if moment.utcoffset() is not None else with_zone(moment, default_zone())


def utc_date(moment: datetime | None, zone: Zone | None = None) -> DateTime | None:
    """A `start_date` or `end_date` in UTC. One without a zone is in `zone`, or else in the default one."""
    import pendulum

    if moment is None or moment.utcoffset() is not None:
        return moment and to_pendulum(to_micros(moment))
    date = to_pendulum(to_micros(pendulum.instance(moment, pendulum.timezone(zone or default_zone()))))
    setattr(date, _AS_GIVEN, moment)
    return date


def move_naive_dates(owners: list[Any], zone: Zone) -> None:
    """Read again, in `zone`, those dates of a DAG and its tasks that were given without one."""
    for owner in owners:
        for name in ("start_date", "end_date"):
            if naive := getattr(getattr(owner, name), _AS_GIVEN, None):
                setattr(owner, name, utc_date(naive, zone))


def default_catchup(dialect: Dialect, settings: Settings) -> bool:
    airflows = settings.airflow.catchup_by_default if dialect.airflow else None
    choices = (settings.catchup_by_default, airflows, dialect.catchup)
    return next(choice for choice in choices if choice is not None)


def cron_means_intervals(dialect: Dialect, settings: Settings) -> bool:
    chosen = settings.airflow.create_cron_data_intervals if dialect.airflow else None
    return dialect.intervals if chosen is None else chosen


def delta_means_intervals(dialect: Dialect, settings: Settings) -> bool:
    """Whether a bare timedelta schedules data intervals.

    Airflow 3 goes by the option for cron strings here too, and a switch must not move a DAG's dates.
    """
    chosen = settings.airflow.create_delta_data_intervals if dialect.airflow else None
    return (dialect.intervals if chosen is None else chosen) or cron_means_intervals(dialect, settings)
