"""Work on a store's file that needs no engine. Tab completion imports this, so it must stay light."""

import sqlite3
from contextlib import closing
from pathlib import Path

from .files import open_reader


def stored_dag_ids(store: Path) -> list[str]:
    """The ids of the DAGs, in order, from a store of any format. One that cannot be read has none."""
    try:
        with closing(open_reader(store)) as reader:
            return [dag_id for (dag_id,) in reader.execute("SELECT dag_id FROM dag_spec ORDER BY dag_id")]
    except sqlite3.Error:
        return []
