"""The store and its key as files.

Closing any descriptor of the store that is not SQLite's drops all of this process's locks on it.
"""

import fcntl
import os
import sqlite3
import struct
import sys
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_IN_USE = (("", 0x4000_0002, 510), ("-shm", 128, 1))
"""The bytes that each open connection has a read lock on, in the store and in the WAL's index."""


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


@contextmanager
def held_open(store: Path) -> Generator[Callable[[], None]]:
    """Repeat the locks by which SQLite tells other programs that the store is in use, in a kind that lasts.

    A task that merely reads the home's files drops SQLite's own. The next program to close the store would then
    delete the WAL, and every later commit would be lost. This yields the call that lets go.
    """
    descriptors: list[tuple[int, int, int]] = []

    def lock(kind: int) -> None:
        for descriptor, start, length in descriptors:
            if sys.platform == "linux":
                with suppress(OSError):  # an old kernel
                    fcntl.fcntl(
                        descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, start, length, 0)
                    )

    try:
        for suffix, start, length in _IN_USE:
            descriptors.append((os.open(f"{store.resolve()}{suffix}", os.O_RDONLY), start, length))
        lock(fcntl.F_RDLCK)
        yield lambda: lock(fcntl.F_UNLCK)
    finally:
        for descriptor, _, _ in descriptors:
            os.close(descriptor)


def copy_store(source: Path, target: Path) -> None:
    """Copy a store as of one commit, while it may be in use. The copy is a single file, and is whole or absent."""
    draft = _new_draft(target)
    try:
        with closing(open_reader(source)) as reader, closing(sqlite3.connect(draft)) as copy:
            reader.backup(copy)  # in one step: a copy in several would start again after each commit
            copy.execute("PRAGMA journal_mode = DELETE")
        replace_durably(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read. After a power cut it is whole, as it was or as it is now."""
    draft = _new_draft(path)
    draft.write_bytes(data)
    replace_durably(draft, path)


def replace_durably(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def _new_draft(path: Path) -> Path:
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    return draft


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
