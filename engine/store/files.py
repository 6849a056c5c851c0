"""The store and its key as files.

Only SQLite may open the store: closing any other descriptor of it drops all of this process's locks on it.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


def copy_store(source: Path, target: Path) -> None:
    """Copy it as of one commit, while it may be in use. The copy is a single file, and is whole or absent."""
    draft = _new_draft(target)
    try:
        with closing(open_reader(source)) as reader, closing(sqlite3.connect(draft)) as copy:
            reader.backup(copy)  # in one step: a copy in several would start again after each commit
            copy.execute("PRAGMA journal_mode = DELETE")
        replace_durably(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(path: Path, data: bytes) -> None:
    """For its owner alone. After a power cut the file is whole, as it was or as it is now."""
    draft = _new_draft(path)
    draft.write_bytes(data)
    replace_durably(draft, path)


def replace_durably(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _new_draft(path: Path) -> Path:
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    return draft


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
