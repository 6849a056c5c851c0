"""Sensors that wait for a time. Each is one timer on the engine's clock, which follows jumps of the wall clock."""

from __future__ import annotations

from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from ..engine.authoring.arguments import Checker, NoEffect
from ..engine.authoring.computed import computed
from ..engine.authoring.host import Context, current_host, now
from ..engine.model.instants import DAY, Micros, span, to_datetime, to_micros, to_pendulum
from ..engine.model.requests.watches import Moment
from ..operators.dates import Days, read_days, read_moment, run_date
from .base import NativeSensor

if TYPE_CHECKING:
    from ..engine.runtime.waits import Wait


class MomentWatch:
    __slots__ = ("_at", "_timer", "_timers")

    def __init__(self, sought: Moment) -> None:
        self._at = sought.at

    def __str__(self) -> str:
        return f"the time {to_datetime(self._at).isoformat()}"

    def start(self, wait: Wait) -> None:
        alarm = wait.driver.wall
        self._timers = alarm.timers
        self._timer = alarm.timers.add(self._at, wait.fire)
        alarm.arm()

    def cancel(self) -> None:
        self._timers.cancel(self._timer)


class _MomentSensor(NativeSensor):
    def __init__(
        self,
        *,
        start_from_trigger: NoEffect[bool] = False,
        end_from_trigger: NoEffect[bool] = False,
        trigger_kwargs: NoEffect[dict[str, Any] | None] = None,
        **kwargs: Any,
    ) -> None:
        """The trigger arguments spare Airflow a worker. No worker is used here in any case."""
        super().__init__(**kwargs)
        self.end_from_trigger = end_from_trigger

    def tl_event(self, context: Context) -> datetime:
        return to_pendulum(self.tl_moment(context))

    def tl_moment(self, context: Context) -> Micros:
        raise NotImplementedError

    async def tl_check(self, context: Context) -> bool:
        return current_host().now() >= self.tl_moment(context)

    def tl_watcher(self, context: Context) -> Moment:
        return Moment(self.tl_moment(context))


class TimeSensor(_MomentSensor):
    """Waits for a time of day in the DAG's time zone, on the day on which it starts."""

    def __init__(self, *, target_time: time, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(target_time, time):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise Checker(f"The sensor {self.task_id!r}").error("target_time", target_time, "a datetime.time")
        self.target_time = target_time

    @computed
    def target_datetime(self) -> datetime:
        return to_pendulum(self.tl_moment(current_host().context or {}))

    def tl_moment(self, context: Context) -> Micros:
        zone = self.target_time.tzinfo or self.dag.timezone
        today = to_datetime(self.tl_began(context)).astimezone(zone).date()
        return to_micros(datetime.combine(today, self.target_time, zone))


class TimeDeltaSensor(_MomentSensor):
    """Waits until `delta` after the end of the run's data interval."""

    template_fields = ("delta",)

    def __init__(self, *, delta: timedelta | float | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def tl_moment(self, context: Context) -> Micros:
        end = context.get("data_interval_end") or to_datetime(context["dag_run"].row.run_after)
        return to_micros(to_datetime(to_micros(end)) + _length(self, "delta"))


def _length(sensor: NativeSensor, name: str) -> timedelta:
    """A templated argument that is a length of time. A number is minutes."""
    value = getattr(sensor, name)
    if isinstance(value, timedelta) or hasattr(value, "leapdays"):
        return value
    try:
        return timedelta(minutes=float(value))
    except (TypeError, ValueError):
        wanted = "a timedelta or a number of minutes"
        raise Checker(f"The sensor {sensor.task_id!r}").error(name, value, wanted) from None


class DateTimeSensor(_MomentSensor):
    template_fields = ("target_time",)

    def __init__(self, *, target_time: datetime | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def tl_moment(self, context: Context) -> Micros:
        return to_micros(read_moment("target_time", self.target_time))


class WaitSensor(_MomentSensor):
    """Waits for a length of time from its start. A number is minutes."""

    template_fields = ("time_to_wait",)

    def __init__(self, time_to_wait: timedelta | float | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.time_to_wait = time_to_wait

    def execute(self, context: Context) -> Any:
        self.timeout = _length(self, "time_to_wait").total_seconds() + 1  # as in Airflow, it cannot time out
        return super().execute(context)

    def tl_moment(self, context: Context) -> Micros:
        return self.tl_began(context) + span(_length(self, "time_to_wait"))


class _Deferring(NativeSensor):
    def __init__(self, **kwargs: Any) -> None:
        kwargs["deferrable"] = True
        super().__init__(**kwargs)


class TimeSensorAsync(_Deferring, TimeSensor):
    pass


class TimeDeltaSensorAsync(_Deferring, TimeDeltaSensor):
    pass


class DateTimeSensorAsync(_Deferring, DateTimeSensor):
    pass


class DayOfWeekSensor(NativeSensor):
    """Waits until it is one of these days in UTC; or only looks at the day of the logical date."""

    def __init__(
        self,
        *,
        week_day: Days,
        use_task_logical_date: bool = False,
        use_task_execution_day: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self.use_task_logical_date = use_task_logical_date or use_task_execution_day
        self._tl_days = read_days(self, week_day)

    async def tl_check(self, context: Context) -> bool:
        return (run_date(context) if self.use_task_logical_date else now()).isoweekday() in self._tl_days

    def tl_watcher(self, context: Context) -> Moment:
        return Moment((current_host().now() // DAY + 1) * DAY, ends_sensor=False)
