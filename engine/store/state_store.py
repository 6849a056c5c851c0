"""What tasks keep across their tries, and about assets. A value is encoded as an XCom is."""

from ..model.instants import Micros
from ..model.records import TaskRow
from .batch import Statement
from .database import Database

ASSETS = 0
"""Stands in for the run where the owner is an asset."""
_COUNTS = "#"
"""The owner of the engine's own counts about a run. No task's name is like it."""
CLEARS = "clears"
"""Counts how often a run was cleared after it had ended."""


class Kept:
    def __init__(self, database: Database) -> None:
        self._value = database.value

    def get(self, run: int, owner: str, key: str, now: Micros) -> str | None:
        sql = "SELECT value FROM kept WHERE run = ? AND owner = ? AND key = ? AND coalesce(expires_at > ?, true)"
        return self._value(sql, run, owner, key, now)

    def count(self, run: int, name: str) -> int:
        return int(self.get(run, _COUNTS, name, 0) or 0)


def reschedules(row: TaskRow) -> str:
    """The name of the count of how often this try was rescheduled."""
    return f"reschedules {row.name} {row.try_number}"


def count_one(run: int, name: str) -> Statement:
    sql = "INSERT INTO kept VALUES (?, ?, ?, 1, NULL) ON CONFLICT (run, owner, key) DO UPDATE SET value = value + 1"
    return sql, (run, _COUNTS, name)


def keep(run: int, owner: str, key: str | None, value: str | None, expires_at: Micros | None) -> Statement:
    """No value deletes the key, and no key all of the owner's."""
    if value is None:
        return "DELETE FROM kept WHERE run = ?1 AND owner = ?2 AND (?3 IS NULL OR key = ?3)", (
            run,
            owner,
            key,
        )
    return "INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?)", (run, owner, key, value, expires_at)
