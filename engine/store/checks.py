"""Looking a store over for damage. Nothing here writes, so it needs no leader."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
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
    WHERE run_type = 'scheduled' AND key NOT IN (SELECT run FROM adopted)
        AND (cursor_start IS NULL OR (interval_start > cursor_start AND interval_end > cursor_end))
"""


def check(store: Path, key_file: Path | None, quick: bool = False, rows: bool = True) -> list[str]:
    """What is wrong, if anything. With `quick`, only the format and the tables are looked at.

    With no key file, the secrets are not tried. Without `rows`, those that disagree with others are let pass.
    """
    if not store.is_file():
        return [f"There is no store at {store}."]
    found: list[str] = []
    try:
        with closing(open_reader(store)) as reader:

            def read(sql: str, *parameters: Any) -> list[Any]:
                return reader.execute(sql, parameters).fetchall()

            keys = read_keys(key_file) if key_file else []
            read("BEGIN")  # every query sees the same commit
            version = formats.format_of(store, *read(formats.IDENTIFY)[0])
            if not version:
                return [f"The store {store} is empty."]
            if not quick:
                damage = [text for (text,) in read("PRAGMA integrity_check(10)") if text != "ok"]
                found += [f"SQLite finds damage: {text}" for text in damage]
            if found or version < formats.current():  # the rest is written for the current format
                return found
            found += _missing(read)
            if not (found or quick):
                found += inconsistencies(read) if rows else ()
                if key_file is not None:  # a rotation may be under way
                    found += unreadable(read, Cipher(key_file, keys + read_keys(key_file)), key_file)
    except HomeError as error:
        found.append(str(error))
    except sqlite3.Error as error:
        found.append(f"SQLite cannot read {store}: {error}.")
    return found


def _missing(read: Read) -> Iterator[str]:
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(formats.schema())
        objects, columns = set(model.execute(_OBJECTS)), set(model.execute(_COLUMNS))
    lacking = objects - set(read(_OBJECTS))
    for kind, name in sorted(lacking):
        yield f"The {kind} {name} is missing."
    for table, name in sorted(columns - set(read(_COLUMNS))):
        if ("table", table) not in lacking:
            yield f"The column {table}.{name} is missing."


def inconsistencies(read: Read) -> Iterator[str]:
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
