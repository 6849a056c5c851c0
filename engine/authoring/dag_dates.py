"""What a task may ask its DAG about other dates and runs."""

from datetime import datetime
from typing import Any

from ..model.instants import maybe_pendulum, to_micros
from ..model.lookup import by_name
from ..timetables import Timetable
from ..timetables.base import Bounds, builtin_form


class DagDates:
    dag_id: str
    timetable: Timetable

    def following_schedule(self, dttm: datetime) -> datetime | None:
        at, timetable = to_micros(dttm), builtin_form(self.timetable)
        slot = timetable.next_slot(None, Bounds(at, None, True), at)
        if slot is not None and slot.start <= at:
            slot = timetable.next_slot(slot[:2], Bounds(at, None, True), at)
        return maybe_pendulum(slot and slot.start)

    def previous_schedule(self, dttm: datetime) -> datetime | None:
        return maybe_pendulum(builtin_form(self.timetable).previous_date(to_micros(dttm)))

    def get_dagrun(
        self, execution_date: datetime | None = None, run_id: str | None = None, session: object = None
    ) -> Any:
        return self._last(execution_date=execution_date, run_id=run_id)

    def get_last_dagrun(self, session: object = None, include_externally_triggered: bool = False) -> Any:
        return self._last(external_trigger=None if include_externally_triggered else False)

    def get_latest_execution_date(self, session: object = None) -> datetime | None:
        return (run := self._last()) and run.logical_date

    def get_active_runs(self) -> list[datetime]:
        return [run.logical_date for run in self._find(state="running")]

    def _last(self, **conditions: Any) -> Any:
        return next(iter(self._find(latest=1, **conditions)), None)

    def _find(self, **conditions: Any) -> list[Any]:
        return by_name("engine.execution.other_runs:find_runs")(self.dag_id, **conditions)
