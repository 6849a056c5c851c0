"""Branches that decide by the date or the time."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from enum import IntEnum
from typing import Any

from ..engine.authoring.arguments import Checker
from ..engine.authoring.defaults import in_default_zone
from ..engine.authoring.host import Context, current_host, now
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import AirflowFailException, ArgumentError
from ..engine.model.instants import to_datetime, to_micros
from ..engine.model.states import RunType
from .branch import BaseBranchOperator


class WeekDay(IntEnum):
    MONDAY = 1
    TUESDAY = 2
    WEDNESDAY = 3
    THURSDAY = 4
    FRIDAY = 5
    SATURDAY = 6
    SUNDAY = 7

    @classmethod
    def get_weekday_number(cls, week_day_str: str) -> WeekDay:
        return getattr(cls, week_day_str.strip().upper())

    @classmethod
    def convert(cls, day: str | WeekDay) -> WeekDay:
        return day if isinstance(day, WeekDay) else cls.get_weekday_number(day)

    @classmethod
    def validate_week_day(cls, week_day: Days) -> set[WeekDay]:
        days = [week_day] if isinstance(week_day, str | WeekDay) else week_day
        return {cls.convert(day) for day in days}


Days = str | WeekDay | Iterable[str | WeekDay]


def read_days(task: BaseOperator, week_day: Days) -> set[WeekDay]:
    try:
        return WeekDay.validate_week_day(week_day)
    except (TypeError, AttributeError):
        wanted = "the English name of a day, or a collection of them"
        raise Checker(f"The task {task.task_id!r}").error("week_day", week_day, wanted) from None


def read_moment(name: str, value: object) -> datetime:
    """A templated argument that is a time."""
    import pendulum

    try:
        parsed = value if isinstance(value, datetime) else pendulum.parse(str(value).strip(), tz=None)
    except ValueError:
        parsed = None
    if not isinstance(parsed, datetime):
        raise AirflowFailException(f"The {name} {value!r} is no time. Write it as 2024-01-31T09:00+01:00.")
    return in_default_zone(parsed)


def run_date(context: Context) -> datetime:
    """The logical date, or for a run that has none, the time for which it was triggered."""
    given = context.get("logical_date") or context.get("execution_date")
    return to_datetime(to_micros(given) if given else context["dag_run"].row.run_after)


class LatestOnlyOperator(BaseBranchOperator):
    """Skips what follows it once the next scheduled run is due. A manual run always goes on."""

    ui_color = "#e9ffdb"

    def choose_branch(self, context: Context) -> list[str]:
        run = context["dag_run"]
        is_second = run.dag.tl_dialect.airflow == 2
        is_manual = run.external_trigger if is_second else run.run_type is RunType.MANUAL
        if not is_manual and (following := run.following()) is not None:
            since = following.start if is_second else run.row.interval_start or 0
            if not since <= current_host().now() < following.end:
                return []
        return sorted(self.downstream_task_ids)


class _EitherOr(BaseBranchOperator):
    def __init__(
        self,
        *,
        follow_task_ids_if_true: str | Iterable[str],
        follow_task_ids_if_false: str | Iterable[str],
        use_task_logical_date: bool = False,
        use_task_execution_date: bool = False,
        use_task_execution_day: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.follow_task_ids_if_true = follow_task_ids_if_true
        self.follow_task_ids_if_false = follow_task_ids_if_false
        self.use_task_logical_date = (
            use_task_logical_date or use_task_execution_date or use_task_execution_day
        )

    def tl_holds_at(self, moment: datetime) -> bool:
        raise NotImplementedError

    def choose_branch(self, context: Context) -> str | Iterable[str]:
        holds = self.tl_holds_at(run_date(context) if self.use_task_logical_date else now())
        return self.follow_task_ids_if_true if holds else self.follow_task_ids_if_false


class BranchDateTimeOperator(_EitherOr):
    """As in Airflow, a time of day is in the DAG's zone and on the date in UTC; an upper one may be on the next day."""

    def __init__(
        self, *, target_lower: datetime | time | None, target_upper: datetime | time | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if target_lower is None and target_upper is None:
            raise ArgumentError(f"The task {self.task_id!r} needs a target_lower, a target_upper or both.")
        self.target_lower = target_lower
        self.target_upper = target_upper

    def tl_holds_at(self, moment: datetime) -> bool:
        lower, upper = (self._tl_on_day(target, moment) for target in (self.target_lower, self.target_upper))
        has_time = isinstance(self.target_lower, time) or isinstance(self.target_upper, time)
        if has_time and lower and upper and upper < lower:
            upper += timedelta(days=1)
        return (lower or moment) <= moment <= (upper or moment)

    def _tl_on_day(self, target: datetime | time | None, moment: datetime) -> datetime | None:
        at = datetime.combine(moment.astimezone(UTC), target) if isinstance(target, time) else target
        return at if at is None or at.tzinfo else at.replace(tzinfo=self.dag.timezone)


class BranchDayOfWeekOperator(_EitherOr):
    """Today is the day in the DAG's zone, and the logical date's day is that in UTC."""

    def __init__(self, *, week_day: Days, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self._tl_days = read_days(self, week_day)

    def tl_holds_at(self, moment: datetime) -> bool:
        local = moment if self.use_task_logical_date else moment.astimezone(self.dag.timezone)
        return local.isoweekday() in self._tl_days
