"""What tasks keep across their tries, and about assets. A value is encoded as an XCom is."""

from ..model.instants import Micros
from .batch import Statement
from .database import Database

ASSETS = 0
"""Stands in for the run where the owner is an asset."""


class Kept:
    def __init__(self, database: Database) -> None:
        self._value = database.value

    def get(self, run: int, owner: str, key: str, now: Micros) -> str | None:
        sql = "SELECT value FROM kept WHERE run = ? AND owner = ? AND key = ? AND coalesce(expires_at > ?, true)"
        return self._value(sql, run, owner, key, now)


def keep(run: int, owner: str, key: str | None, value: str | None, expires_at: Micros | None) -> Statement:
    """No value deletes the key, and no key all of the owner's."""
    if value is None:
        return "DELETE FROM kept WHERE run = ?1 AND owner = ?2 AND (?3 IS NULL OR key = ?3)", (
            run,
            owner,
            key,
        )
    return "INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?)", (run, owner, key, value, expires_at)
