"""What tasks keep across their tries, and about assets. A value is encoded as an XCom is."""

import json

from ..model.instants import Micros
from ..model.records import TaskRow
from ..model.results import StoredState
from .database import Database
from .rows import COUNTS_OWNER

ASSETS = 0
"""Stands in for the run where the owner is an asset."""
CLEARS = "clears"
"""Counts how often a run was cleared after it had ended."""


class StateStore:
    """Reads what is committed. `SaveState` and `IncrementCount` write it."""

    def __init__(self, database: Database) -> None:
        self._read = database.read
        self._value = database.value

    def get(self, run: int, owner: str, key: str, now: Micros) -> str | None:
        sql = "SELECT value FROM state_store WHERE run = ? AND owner = ? AND key = ? AND coalesce(expires_at > ?, true)"
        return self._value(sql, run, owner, key, now)

    def entries(self, run: int, owner: str, now: Micros) -> list[StoredState]:
        sql = "SELECT key, value, expires_at FROM state_store WHERE run = ? AND owner = ?"
        rows = self._read(f"{sql} AND coalesce(expires_at > ?, true) ORDER BY key", run, owner, now)
        return [StoredState(*row) for row in rows]

    def count(self, run: int, name: str) -> int:
        return int(self.get(run, COUNTS_OWNER, name, 0) or 0)

    def links(self, row: TaskRow) -> dict[str, str] | None:
        """Read the extra links that a try has made, if it has."""
        return json.loads(self.get(row.run, COUNTS_OWNER, links(row), 0) or "null")


def links(row: TaskRow) -> str:
    """The name under which this try's extra links are kept."""
    return f"links {row.name} {row.try_number}"


def reschedules(row: TaskRow) -> str:
    """The name of the count of how often this try was rescheduled."""
    return f"reschedules {row.name} {row.try_number}"


def progress(row: TaskRow) -> str:
    """The name under which this try's last report of progress is kept."""
    return f"progress {row.name} {row.try_number}"
