"""Reading stored schedules. `SaveSchedule`, `MoveSchedules` and `DeleteSchedule` write them."""

from ..model.instants import Micros
from ..model.schedules import ScheduleRow
from .database import Database


class StoredSchedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, dag_id: str, key: str) -> ScheduleRow | None:
        return next(iter(self._select(dag_id, "key = ?", key)), None)

    def page(self, dag_id: str, after: str, limit: int) -> list[ScheduleRow]:
        return self._select(dag_id, "key > ? ORDER BY key LIMIT ?", after, limit)

    def due(self, dag_id: str, now: Micros, limit: int) -> list[ScheduleRow]:
        """Read those that have waited longest."""
        return self._select(dag_id, "due_at <= ? ORDER BY due_at, key LIMIT ?", now, limit)

    def reckoned_after(self, dag_id: str, moment: Micros) -> list[ScheduleRow]:
        return self._select(dag_id, "since > ?", moment)

    def first_due_at(self, dag_id: str) -> Micros | None:
        return self._database.value("SELECT min(due_at) FROM schedule WHERE dag_id = ?", dag_id)

    def _select(self, dag_id: str, condition: str, *parameters: object) -> list[ScheduleRow]:
        sql = f"SELECT * FROM schedule WHERE dag_id = ? AND {condition}"
        return [ScheduleRow(*row) for row in self._database.read(sql, dag_id, *parameters)]
