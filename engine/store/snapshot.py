"""Reading a home's Variables, connections and pools with no engine, and without writing to the home."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..model.errors import HomeError
from .files import open_reader
from .vault import Cipher, Entry, read_keys


class Snapshot(NamedTuple):
    secrets: dict[tuple[str, str], Entry]
    """By kind and key."""
    pools: set[str]


def take_snapshot(store: Path, key_file: Path) -> Snapshot:
    """Read what the store has now. A home that has no store yet has nothing."""
    if not store.exists():
        return Snapshot({}, set())
    try:
        with closing(_open(store)) as reader:
            sql = "SELECT kind, key, value FROM secret WHERE kind IN ('variable', 'connection')"
            rows = reader.execute(sql).fetchall()
            pools = {name for (name,) in reader.execute("SELECT name FROM pool")}
    except sqlite3.Error as error:
        raise HomeError(f"Cannot read {store}: {error}. Run `tideloop db check`.") from None
    cipher = Cipher(key_file, read_keys(key_file))
    return Snapshot({(kind, key): json.loads(cipher.unseal(token)) for kind, key, token in rows}, pools)


def _open(store: Path) -> sqlite3.Connection:
    """Open it for reading. With no WAL nobody is using it, and an ordinary reader would leave one behind."""
    if Path(f"{store.resolve()}-wal").exists():
        return open_reader(store)
    return sqlite3.connect(f"{store.as_uri()}?immutable=1", uri=True)
