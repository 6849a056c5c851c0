"""The errors that come out of the store."""

import sqlite3

StoreError = sqlite3.Error
"""What a read or a copy of a damaged store raises."""

_PASSING = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
}


class CommitDelayed(Exception):
    """A commit wrote nothing, for a reason that may pass, such as a full disk. It can be repeated as it is."""


def may_pass(error: sqlite3.Error) -> bool:
    """Whether the same commit may succeed later. The class cannot tell: `OperationalError` also covers bad SQL."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in _PASSING
