"""When a DAG runs and how much of it at once: the part that its dialect and the settings have a say in."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from ..model.dialects import AIRFLOW_2, AIRFLOW_3, NATIVE, Dialect
from ..model.errors import AirflowTimetableInvalid, DefinitionError
from ..model.instants import Zone, zone_of
from ..model.settings import Settings
from ..model.specs import ANY_NUMBER
from ..timetables.base import Timetable
from ..timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
from ..timetables.simple import ContinuousTimetable, NullTimetable, OnceTimetable
from ..timetables.trigger import CronTriggerTimetable, DeltaTriggerTimetable
from .arguments import NOTSET, Checker
from .assets import AssetAll, AssetOrTimeSchedule, BaseAsset, combined
from .computed import computed
from .defaults import cron_means_intervals, default_catchup, delta_means_intervals, move_naive_dates, utc_date

if TYPE_CHECKING:
    from .operator import BaseOperator

_SPECIAL: dict[str, Callable[[], Timetable]] = {"@once": OnceTimetable, "@continuous": ContinuousTimetable}
_DIALECTS = {2: AIRFLOW_2, 3: AIRFLOW_3}


class DagSchedule:
    tl_declared_dialect: ClassVar[Dialect] = NATIVE

    dag_id: str
    default_args: dict[str, Any]
    task_dict: dict[str, BaseOperator]
    _tl_catchup: bool | None
    _tl_max_active_runs: int | None
    _tl_max_active_tasks: int | None
    _tl_most_failures: int | None

    def _tl_read_dates(self, check: Checker, start_date: object, end_date: object) -> None:
        """Store the start and end dates in UTC, and take the DAG's zone from the start date."""
        start = check.moment("start_date", start_date)
        tasks_start = check.moment("start_date", self.default_args.get("start_date"))
        first = start or tasks_start
        if start and not start.tzinfo and self.tl_declared_dialect is AIRFLOW_2:
            first = tasks_start or start
        self._tl_own_zone = zone_of(first.tzinfo) if first and first.tzinfo else None
        self.start_date = utc_date(start)
        self.end_date = check.utc_moment("end_date", end_date)
        for name in self.default_args.keys() & {"start_date", "end_date"}:
            given = self.default_args[name]
            zone = self._tl_own_zone if name == "end_date" and isinstance(given, str) else None
            self.default_args[name] = utc_date(check.moment(name, given), zone)

    def _tl_read_schedule(self, schedule: Any) -> None:
        """Separate the assets that start runs from the times that do."""
        self._tl_given_schedule = schedule
        self._tl_times = schedule
        self.tl_asset_condition: AssetAll | None = None
        if isinstance(schedule, AssetOrTimeSchedule):
            self.tl_asset_condition = schedule.asset_condition
            self._tl_times = schedule.timetable
        elif isinstance(schedule, BaseAsset | list | tuple | set):
            self.tl_asset_condition = combined(self._tl_given_schedule)
            self._tl_times = None

    def tl_configure(self, settings: Settings) -> None:
        """Settle what depends on the settings of the engine that runs this DAG."""
        self.tl_settings = settings
        self.tl_dialect = _DIALECTS.get(settings.airflow_version or 0, self.tl_declared_dialect)
        self._tl_zone: Zone = settings.default_timezone if self._tl_own_zone is None else self._tl_own_zone
        move_naive_dates([self, *self.task_dict.values()], settings.default_timezone)
        try:
            self._tl_timetable = self._tl_build_timetable().in_dialect(self.tl_dialect)
            self._tl_timetable.validate()
        except AirflowTimetableInvalid as error:
            raise AirflowTimetableInvalid(f"The DAG {self.dag_id!r} cannot be scheduled. {error}") from None
        limit = self.timetable.active_runs_limit
        if limit is not None and self.max_active_runs > limit:
            raise DefinitionError(
                f"The DAG {self.dag_id!r} runs {self.timetable.summary}. Set max_active_runs={limit}."
            )
        is_scheduled = self._tl_times is not NOTSET and self.timetable.can_be_scheduled
        has_start = self.start_date or self.default_args.get("start_date")
        if is_scheduled and not has_start and (self.catchup or self.tl_dialect is AIRFLOW_2):
            raise DefinitionError(
                f"The DAG {self.dag_id!r} has a schedule and no start_date. Give it a fixed one."
            )

    def _tl_times_or_default(self) -> Any:
        if self._tl_times is NOTSET:
            return timedelta(days=1) if self.tl_dialect is AIRFLOW_2 else None
        return self._tl_times

    def _tl_build_timetable(self) -> Timetable:
        schedule = self._tl_times_or_default()
        if schedule is None:
            return NullTimetable()
        if isinstance(schedule, str):
            if special := _SPECIAL.get(schedule.strip().lower()):
                return special()
            has_intervals = cron_means_intervals(self.tl_dialect, self.tl_settings)
            kind = CronDataIntervalTimetable if has_intervals else CronTriggerTimetable
            return kind(schedule, timezone=self._tl_zone)
        if isinstance(schedule, timedelta) or hasattr(schedule, "leapdays"):
            has_intervals = delta_means_intervals(self.tl_dialect, self.tl_settings)
            return (DeltaDataIntervalTimetable if has_intervals else DeltaTriggerTimetable)(schedule)
        if not isinstance(schedule, Timetable):
            raise AirflowTimetableInvalid(
                f"The schedule {schedule!r} is not None, a cron string, a timedelta, a Timetable or assets."
            )
        return schedule

    @property
    def schedule(self) -> Any:
        return None if self._tl_given_schedule is NOTSET else self._tl_given_schedule

    @schedule.setter
    def schedule(self, value: Any) -> None:
        self._tl_read_schedule(value)
        self.tl_configure(self.tl_settings)

    @property
    def timetable(self) -> Timetable:
        return self._tl_timetable

    @timetable.setter
    def timetable(self, value: Timetable) -> None:
        self.schedule = value

    @property
    def schedule_interval(self) -> Any:
        if self.tl_asset_condition is not None and not self.timetable.can_be_scheduled:
            return "Dataset"
        times = self._tl_times_or_default()
        return times.summary if isinstance(times, Timetable) else times

    @schedule_interval.setter
    def schedule_interval(self, value: Any) -> None:
        if value != self.schedule_interval:  # Airflow 2 has a new timetable's summary assigned here too
            self.schedule = value

    @computed
    def timezone(self) -> Any:
        import pendulum

        return pendulum.timezone(self._tl_zone)

    @property
    def catchup(self) -> bool:
        if self._tl_catchup is None:
            return default_catchup(self.tl_dialect, self.tl_settings)
        return bool(self._tl_catchup)

    @catchup.setter
    def catchup(self, value: bool) -> None:
        self._tl_catchup = value

    @property
    def max_active_runs(self) -> int:
        """A native DAG with no schedule serves requests, so only its own limit or a changed setting holds it."""
        if self._tl_max_active_runs is not None:
            return self._tl_max_active_runs
        usual = self.tl_settings.max_active_runs_per_dag
        has_schedule = self.timetable.can_be_scheduled or self.tl_asset_condition is not None
        if has_schedule or self.tl_dialect.airflow is not None or usual != Settings().max_active_runs_per_dag:
            return usual
        return ANY_NUMBER

    @max_active_runs.setter
    def max_active_runs(self, value: int) -> None:
        self._tl_max_active_runs = value

    @property
    def max_active_tasks(self) -> int:
        if self._tl_max_active_tasks is None:
            return self.tl_settings.max_active_tasks_per_dag
        return self._tl_max_active_tasks

    @max_active_tasks.setter
    def max_active_tasks(self, value: int) -> None:
        self._tl_max_active_tasks = value

    concurrency = max_active_tasks

    @computed
    def max_consecutive_failed_dag_runs(self) -> int:
        """How many failed runs in a row pause the DAG. In Airflow 2, zero stands for the default too."""
        given = self._tl_most_failures
        if given is None or (given == 0 and self.tl_dialect is AIRFLOW_2):
            return self.tl_settings.airflow.max_consecutive_failed_dag_runs_per_dag
        return given
