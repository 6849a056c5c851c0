"""Reading stored schedules. `SaveSchedule`, `MoveSchedules` and `DeleteSchedule` write them."""

from typing import NamedTuple

from ..model.instants import Micros, Zone
from ..model.results import Page
from ..model.schedules import ScheduleField, ScheduleQuery, ScheduleRow
from .database import Database
from .query_sql import QuerySql

_EXPRESSIONS: dict[ScheduleField, str] = {"dag_id": "dag_id", "key": "key", "next_run": "due_at"}


class Alike(NamedTuple):
    """Schedules that have the same ticks ahead of them."""

    cron: str
    timezone: Zone
    due_at: Micros
    size: int


class StoredSchedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, dag_id: str, key: str) -> ScheduleRow | None:
        return next(iter(self._select(dag_id, "key = ?", key)), None)

    def page(self, dag_id: str, after: str, limit: int) -> list[ScheduleRow]:
        return self._select(dag_id, "key > ? ORDER BY key LIMIT ?", after, limit)

    def search(self, query: ScheduleQuery) -> Page[ScheduleRow]:
        """Find a page of schedules. It belongs on a thread."""
        sql = QuerySql(self._database, query, _EXPRESSIONS)
        source = f"schedule WHERE {sql.where()}"
        columns = ", ".join(ScheduleRow._fields)
        page = sql.gather(ScheduleRow, columns, f"(SELECT * FROM {source} {sql.page('key')})")
        return Page(page, sql.count(page, source))

    def due(self, dag_id: str, now: Micros, limit: int) -> list[ScheduleRow]:
        """Read those that have waited longest."""
        return self._select(dag_id, "due_at <= ? ORDER BY due_at, key LIMIT ?", now, limit)

    def count_due(self, dag_id: str, now: Micros) -> int:
        sql = "SELECT count(*) FROM schedule WHERE dag_id = ? AND due_at <= ?"
        return self._database.value(sql, dag_id, now)

    def earliest(self, dag_id: str, limit: int) -> list[Alike]:
        """Read this many of those that fire first, in groups. It belongs on a thread."""
        sql = (
            "SELECT *, count(*) FROM (SELECT cron, timezone, due_at FROM schedule"
            " WHERE dag_id = ? AND due_at NOT NULL ORDER BY due_at LIMIT ?) GROUP BY 1, 2, 3"
        )
        return [Alike(*row) for row in self._database.read(sql, dag_id, limit)]

    def reckoned_after(self, dag_id: str, moment: Micros) -> list[ScheduleRow]:
        return self._select(dag_id, "since > ?", moment)

    def first_due_at(self, dag_id: str) -> Micros | None:
        return self._database.value("SELECT min(due_at) FROM schedule WHERE dag_id = ?", dag_id)

    def _select(self, dag_id: str, condition: str, *parameters: object) -> list[ScheduleRow]:
        sql = f"SELECT * FROM schedule WHERE dag_id = ? AND {condition}"
        return [ScheduleRow(*row) for row in self._database.read(sql, dag_id, *parameters)]
