"""What a DAG can be asked about its schedule."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..model.errors import AirflowBadRequest
from ..model.instants import DAY, maybe_pendulum, to_micros, to_pendulum
from ..timetables.base import Bounds, DagRunInfo, DataInterval, TimeRestriction, builtin_form
from ..timetables.interval import IntervalTimetable
from ..timetables.trigger import CronTriggerTimetable
from .dag_runs import DagRuns
from .dag_schedule import DagSchedule
from .defaults import in_default_zone
from .host import current_host, now

if TYPE_CHECKING:
    from pendulum import DateTime


def _moment(given: datetime) -> DateTime:
    return to_pendulum(to_micros(in_default_zone(given)))


class DagDates(DagSchedule, DagRuns):
    def following_schedule(self, dttm: datetime) -> datetime | None:
        at = to_micros(in_default_zone(dttm))
        timetable = builtin_form(self.timetable)
        slot = timetable.next_slot(None, Bounds(at, None, True), at)
        if slot is not None and slot.start <= at:
            slot = timetable.next_slot(slot[:2], Bounds(at, None, True), at)
        return maybe_pendulum(slot and slot.start)

    def previous_schedule(self, dttm: datetime) -> datetime | None:
        return maybe_pendulum(builtin_form(self.timetable).previous_date(to_micros(in_default_zone(dttm))))

    def normalize_schedule(self, dttm: datetime) -> datetime:
        """The first moment on the schedule that is not before `dttm`."""
        following = self.following_schedule(dttm)
        if following is None or self.previous_schedule(following) == _moment(dttm):
            return dttm
        return following

    def is_fixed_time_schedule(self) -> bool:
        """Whether the schedule is anything but a cron expression that fires at several times of day."""
        expression = self.timetable.serialize().get("expression")
        if not isinstance(expression, str):
            return True
        in_utc = builtin_form(CronTriggerTimetable(expression, timezone="UTC"))
        at = current_host().now()
        first = in_utc.next_slot(None, Bounds(at, None, True), at)
        second = first and in_utc.next_slot(first[:2], Bounds(at, None, True), at)
        return first is None or second is None or first.start % DAY == second.start % DAY

    def infer_automated_data_interval(self, logical_date: datetime) -> DataInterval:
        """The interval of a scheduled run with this logical date."""
        start = _moment(logical_date)
        end = self.following_schedule(start) if isinstance(self.timetable, IntervalTimetable) else None
        return DataInterval(start, _moment(end or start))

    def get_run_data_interval(self, run: Any) -> DataInterval:
        self._tl_require_own(run)
        if run.data_interval_start is None:
            return self.infer_automated_data_interval(run.logical_date)
        return DataInterval(_moment(run.data_interval_start), _moment(run.data_interval_end))

    def get_next_data_interval(self, dag_model: Any) -> DataInterval | None:
        self._tl_require_own(dag_model)
        return dag_model.next_dagrun_data_interval

    def _tl_require_own(self, subject: Any) -> None:
        if subject.dag_id and subject.dag_id != self.dag_id:
            raise AirflowBadRequest(
                f"{subject!r} belongs to the DAG {subject.dag_id!r}, not to {self.dag_id!r}."
            )

    def tl_restriction(self) -> TimeRestriction:
        """The dates between which it has tasks to run."""
        dag = self._tl_dag
        starts = [owner.start_date for owner in (dag, *dag.tasks) if owner.start_date]
        ends = [task.end_date for task in dag.tasks if task.end_date]
        all_end = bool(ends) and len(ends) == len(dag.tasks)
        latest = dag.end_date or (max(ends) if all_end else None)
        return TimeRestriction(min(starts, default=None), latest, dag.catchup)

    def next_dagrun_info(
        self, last_automated_dagrun: DataInterval | datetime | None, *, restricted: bool = True
    ) -> DagRunInfo | None:
        if self._tl_dag.is_subdag:
            return None
        last = last_automated_dagrun
        if isinstance(last, datetime):
            last = self.infer_automated_data_interval(last)
        restriction = self.tl_restriction() if restricted else TimeRestriction(None, None, True)
        return self.timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)

    def next_dagrun_after_date(self, date_last_automated_dagrun: datetime | None) -> DateTime | None:
        info = self.next_dagrun_info(date_last_automated_dagrun)
        return info and info.run_after

    def iter_dagrun_infos_between(
        self, earliest: datetime | None, latest: datetime, *, align: bool = True
    ) -> Iterator[DagRunInfo]:
        """Yield the scheduled runs between two dates.

        Unless `align`, a start that is off the schedule gets a run of its own, up to the first that is on it.
        """
        earliest = earliest or self.tl_restriction().earliest
        if earliest is None:
            raise AirflowBadRequest(f"The DAG {self.dag_id!r} has no start_date, so give an earliest date.")
        start = _moment(earliest)
        end = _moment(latest)
        scheduled = self.tl_infos(TimeRestriction(start, end, True))
        first = next(scheduled, None)
        if not align and (first is None or first.logical_date != start):
            yield DagRunInfo.interval(start, end if first is None else first.logical_date)
        if first is not None:
            yield first
            yield from scheduled

    def tl_infos(self, restriction: TimeRestriction) -> Iterator[DagRunInfo]:
        last = None
        while info := self.timetable.next_dagrun_info(
            last_automated_data_interval=last, restriction=restriction
        ):
            yield info
            last = info.data_interval

    def get_run_dates(self, start_date: datetime, end_date: datetime | None = None) -> list[DateTime]:
        return [info.logical_date for info in self.iter_dagrun_infos_between(start_date, end_date or now())]

    def date_range(
        self, start_date: datetime, num: int | None = None, end_date: datetime | None = None
    ) -> list[datetime]:
        """List the schedule's dates from `start_date`. With a negative `num`, they lead up to it."""
        if num is None:
            infos = self.iter_dagrun_infos_between(start_date, end_date or now(), align=False)
            return [info.logical_date for info in infos]
        if not self.timetable.periodic:
            return []
        step = self.following_schedule if num > 0 else self.previous_schedule
        dates: list[datetime] = []
        date: datetime | None = _moment(start_date)
        while date is not None and len(dates) < abs(num):
            dates.append(date)
            date = step(date)
        return sorted(dates)
