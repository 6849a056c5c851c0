"""Work on a store's file that needs no engine. Tab completion imports this, so it must stay light."""

import sqlite3
from contextlib import closing
from pathlib import Path

from . import formats
from .files import open_reader
from .rows import LAST_RUN_KEY


def stored_dag_ids(store: Path) -> list[str]:
    """The ids of the DAGs, in order, from a store of any format. One that cannot be read has none."""
    try:
        with closing(open_reader(store)) as reader:
            return [dag_id for (dag_id,) in reader.execute("SELECT dag_id FROM dag_spec ORDER BY dag_id")]
    except sqlite3.Error:
        return []


_RAISE_LAST_RUN_KEY = """
    INSERT INTO meta VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = max(value + 0, ?2)
"""


def prepare_copy(copy: Path, last_run_key: int, pause: bool) -> None:
    """Upgrade the copy to the current format, reserve the run keys up to this one, and pause every DAG if asked."""
    with closing(sqlite3.connect(copy)) as connection, connection:
        version = formats.format_of(copy, *connection.execute(formats.IDENTIFY).fetchone())
        if version < formats.CURRENT:
            connection.executescript(formats.upgrade(version))
        connection.execute(_RAISE_LAST_RUN_KEY, (LAST_RUN_KEY, last_run_key))
        if pause:
            connection.execute("UPDATE dag SET is_paused = true")


def remove_wal(store: Path) -> None:
    """Delete the WAL of a store that is about to be replaced. SQLite would play it into the new one."""
    for suffix in ("-wal", "-shm"):
        Path(f"{store}{suffix}").unlink(missing_ok=True)
