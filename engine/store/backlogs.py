"""What is still to be done on object stores: logs to upload, and XComs for their backend to purge."""

from ..model.logs import LogKey
from ..model.requests.errands import StoredXCom
from .database import Database

_PAGE = 100
_DISCARDED = """
    SELECT key, dag_id, run_id, task_id, map_index, name, value, EXISTS (
        SELECT 1 FROM run CROSS JOIN xcom ON xcom.run = run.key
        WHERE (run.dag_id, run.run_id) = (old.dag_id, old.run_id)
            AND (xcom.task_id, xcom.map_index, xcom.value) = (old.task_id, old.map_index, old.value)
    ) FROM discarded_xcom AS old
"""
_HAS_NO_ACTIVE_RUN = """NOT EXISTS (
    SELECT 1 FROM run WHERE (dag_id, run_id) = (old.dag_id, old.run_id) AND state IN ('queued', 'running')
)"""

Discarded = tuple[int, StoredXCom | None]
"""A row's key and its XCom. It has none if the task has pushed the same again, which must then not be purged."""


class Backlogs:
    """Reads what is committed. Each row has a key that is never used again."""

    def __init__(self, database: Database) -> None:
        self._read = database.read

    def unsent_logs(self, after: int) -> list[tuple[int, LogKey]]:
        """Read the next page of the logs that wait for their upload."""
        sql = "SELECT key, run, task, try_number FROM unsent_log WHERE key > ? ORDER BY key LIMIT ?"
        return [(key, LogKey(*names)) for key, *names in self._read(sql, after, _PAGE)]

    def next_discarded(self, after: int) -> Discarded | None:
        """Find a deleted XCom that no try is about to purge, because its run has ended or is gone."""
        found = self._discarded(f"key > ? AND {_HAS_NO_ACTIVE_RUN} ORDER BY key LIMIT 1", after)
        return found[0] if found else None

    def discarded_by(self, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[Discarded]:
        where = "(dag_id, run_id, task_id, map_index) = (?, ?, ?, ?)"
        return self._discarded(where, dag_id, run_id, task_id, map_index)

    def _discarded(self, where: str, *parameters: object) -> list[Discarded]:
        rows = self._read(f"{_DISCARDED} WHERE {where}", *parameters)
        return [(key, None if is_in_use else StoredXCom(*fields)) for key, *fields, is_in_use in rows]
