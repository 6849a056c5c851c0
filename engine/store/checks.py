"""Looking a store over for damage. Nothing here writes, so it needs no leader."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import HomeError
from ..model.specs import DagSpec
from . import formats
from .files import open_reader
from .rows import Read
from .vault import Cipher, read_keys, unreadable

_OBJECTS = "SELECT type, name FROM sqlite_master WHERE sql NOT NULL"
_COLUMNS = (
    "SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns"
    " WHERE tables.type = 'table'"
)
_REPEATING = """
    SELECT DISTINCT dag_id FROM run LEFT JOIN dag USING (dag_id)
    WHERE run_type = 'scheduled' AND logical_date NOT NULL AND key NOT IN (SELECT run FROM imported_run)
        AND (cursor_start IS NULL OR (interval_start > cursor_start AND interval_end > cursor_end))
        AND queued_at < (strftime('%s') + 1) * 1000000 -- Any other was made while the clock was ahead.
"""


def check(store: Path, key_file: Path | None, quick: bool = False, rows: bool = True) -> list[str]:
    """List what is wrong with a store, if anything. With `quick`, only the format and the tables are looked at.

    With no key file, the secrets are not tried. Without `rows`, rows that disagree with others are let pass.
    """
    if not store.is_file():
        return [f"There is no store at {store}."]
    found: list[str] = []
    try:
        keys = read_keys(key_file) if key_file else []
        with ExitStack() as stack:
            connection = stack.enter_context(closing(open_reader(store)))
            connection.execute("BEGIN")  # Every query sees the same commit.
            version = formats.format_of(store, *connection.execute(formats.IDENTIFY).fetchone())
            if not version:
                return [f"The store {store} is empty."]
            if not quick and (damage := _damage(connection)):
                return damage
            if version < formats.CURRENT:
                connection = stack.enter_context(_upgraded_copy(connection, version))
            read = partial(_read, connection)
            found += _missing(read)
            if found or quick:
                return found
            if rows:
                found += inconsistencies(read)
            if key_file is not None:
                # The file is read again, because a rotation may be under way.
                cipher = Cipher(key_file, keys + read_keys(key_file))
                found += unreadable(read, cipher, key_file)
    except HomeError as error:
        found.append(str(error))
    except sqlite3.Error as error:
        found.append(f"SQLite cannot read {store}: {error}.")
    return found


def _read(connection: sqlite3.Connection, sql: str, *parameters: object) -> list[Any]:
    return connection.execute(sql, parameters).fetchall()


def _damage(connection: sqlite3.Connection) -> list[str]:
    findings = connection.execute("PRAGMA integrity_check(10)")
    return [f"SQLite finds damage: {text}" for (text,) in findings if text != "ok"]


@contextmanager
def _upgraded_copy(original: sqlite3.Connection, version: int) -> Generator[sqlite3.Connection]:
    """A temporary copy in the current format, so that an older store gets every check and stays as it is."""
    with closing(sqlite3.connect("")) as copy:
        original.backup(copy)
        copy.executescript(formats.upgrade(version))
        yield copy


def _missing(read: Read) -> Iterator[str]:
    """Name the tables, indexes, triggers and columns that a new store has and this one lacks."""
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(formats.schema())
        objects = set(model.execute(_OBJECTS))
        columns = set(model.execute(_COLUMNS))
    lacking = objects - set(read(_OBJECTS))
    for kind, name in sorted(lacking):
        yield f"The {kind} {name} is missing."
    for table, name in sorted(columns - set(read(_COLUMNS))):
        if ("table", table) not in lacking:
            yield f"The column {table}.{name} is missing."


def inconsistencies(read: Read) -> Iterator[str]:
    """Describe the rows that disagree with others, or cannot be decoded."""
    for table in [table for table, name in read(_COLUMNS) if name == "run"]:
        [(count,)] = read(
            f'SELECT count(*) FROM "{table}" WHERE run != 0 AND run NOT IN (SELECT key FROM run)'
        )
        if count:
            yield f"The table {table} has {count:,} rows of runs that do not exist."
    for (dag_id,) in read(_REPEATING):
        yield f"The DAG {dag_id!r} has scheduled runs beyond the point that its schedule has reached."
    for dag_id, spec in read("SELECT dag_id, spec FROM dag_spec"):
        try:
            msgspec.json.decode(spec, type=DagSpec)
        except msgspec.DecodeError as error:
            yield f"The description of the DAG {dag_id!r} cannot be read: {error}."
