"""XCom: a key-value store of encoded values, under a run, a task and a key.

A value can be read as soon as it is put. Small values of active runs stay in memory.
"""

from ..model.instants import Micros
from .database import Database

SMALL = 2048
XComRow = tuple[int, str, int, str, str]


class XComs:
    def __init__(self, database: Database) -> None:
        self._read = database.read
        self._memory: dict[int, dict[str, dict[str, str]]] = {}
        self._unsent: list[XComRow] = []

    def put(self, run: int, task_id: str, values: dict[str, str]) -> None:
        self._memory.setdefault(run, {}).setdefault(task_id, {}).update(values)
        for key, text in values.items():
            self._unsent.append((run, task_id, -1, key, text))

    def peek(self, run: int, task_id: str, key: str) -> str | None:
        """The value, if it is in memory."""
        try:
            return self._memory[run][task_id][key]
        except KeyError:
            return None

    def get(self, run: int, task_id: str, key: str) -> str | None:
        if (text := self.peek(run, task_id, key)) is not None:
            return text
        rows = self._read(
            "SELECT value FROM xcom WHERE run = ? AND task_id = ? AND key = ?", run, task_id, key
        )
        return rows[0][0] if rows else None

    def latest(self, run: int, task_id: str | None, key: str | None) -> str | None:
        """The value that was put last; None for the task or the key stands for any."""
        for row in reversed(self._unsent):
            if row[0] == run and task_id in (None, row[1]) and key in (None, row[3]):
                return row[4]
        rows = self._read(
            "SELECT value FROM xcom WHERE rowid = (SELECT max(rowid) FROM xcom"
            " WHERE run = ?1 AND (?2 IS NULL OR task_id = ?2) AND (?3 IS NULL OR key = ?3))",
            *(run, task_id, key),
        )
        return rows[0][0] if rows else None

    def earlier(self, dag_id: str, before: Micros, task_id: str | None, key: str | None) -> str | None:
        """The value from the latest earlier run that has one."""
        rows = self._read(
            "SELECT value FROM run CROSS JOIN xcom ON xcom.run = run.key WHERE dag_id = ?1 AND logical_date < ?2"
            " AND (?3 IS NULL OR task_id = ?3) AND (?4 IS NULL OR xcom.key = ?4)"
            " ORDER BY logical_date DESC, xcom.rowid DESC LIMIT 1",
            *(dag_id, before, task_id, key),
        )
        return rows[0][0] if rows else None

    def pending(self, superseded: set[tuple[int, str]]) -> list[XComRow]:
        """What the next commit writes. The values of superseded tries are dropped; the commit deletes the rest."""
        if superseded:
            self._unsent = [row for row in self._unsent if row[:2] not in superseded]
            for run, task_id in superseded:
                self._memory.get(run, {}).pop(task_id, None)
        return self._unsent[:]

    def committed(self, rows: list[XComRow]) -> None:
        del self._unsent[: len(rows)]
        for run, task_id, _, key, text in rows:
            if len(text) > SMALL and self.peek(run, task_id, key) is text:
                del self._memory[run][task_id][key]

    def forget_run(self, run: int) -> None:
        self._memory.pop(run, None)
