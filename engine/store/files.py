"""The store and its key as files.

Closing any descriptor of the store that is not SQLite's drops all of this process's locks on it.
"""

import fcntl
import json
import os
import sqlite3
import struct
import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

_IN_USE = (("", 0x4000_0002, 510), ("-shm", 128, 1))
"""The bytes that each open connection has a read lock on, in the store and in the WAL's index."""
HAS_DESCRIPTOR_LOCKS = sys.platform == "linux"
_HOLDER = """
import fcntl, json, os, sys
for path, start, length in json.loads(sys.argv[1]):
    fcntl.lockf(os.open(path, os.O_RDONLY), fcntl.LOCK_SH, length, start)
print(flush=True)
sys.stdin.read()
"""


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )


def held_open(store: Path) -> AbstractContextManager[Callable[[], None]]:
    """Repeat the locks by which SQLite tells other programs that the store is in use, in a way that lasts.

    A task that merely reads the home's files drops SQLite's own. The next program to close the store would then
    delete the WAL, and every later commit would be lost. This yields the call that lets go.
    """
    ranges = [(f"{store.resolve()}{suffix}", start, length) for suffix, start, length in _IN_USE]
    return _held_by_descriptors(ranges) if HAS_DESCRIPTOR_LOCKS else _held_by_process(ranges)


@contextmanager
def _held_by_descriptors(ranges: list[tuple[str, int, int]]) -> Generator[Callable[[], None]]:
    descriptors: list[tuple[int, int, int]] = []

    def lock(kind: int) -> None:
        for descriptor, start, length in descriptors:
            if sys.platform == "linux":
                with suppress(OSError):  # an old kernel
                    fcntl.fcntl(
                        descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, start, length, 0)
                    )

    try:
        for path, start, length in ranges:
            descriptors.append((os.open(path, os.O_RDONLY), start, length))
        lock(fcntl.F_RDLCK)
        yield lambda: lock(fcntl.F_UNLCK)
    finally:
        for descriptor, _, _ in descriptors:
            os.close(descriptor)


@contextmanager
def _held_by_process(ranges: list[tuple[str, int, int]]) -> Generator[Callable[[], None]]:
    """Where locks belong to a process, have one hold them that runs no task. It ends when this one does."""
    import subprocess

    command = [sys.executable, "-ISc", _HOLDER, json.dumps(ranges)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as holder:

        def let_go() -> None:
            holder.kill()
            holder.wait()

        try:
            if holder.stdout is None or not holder.stdout.readline():
                raise OSError("the process that was to hold its locks has ended")
            yield let_go
        finally:
            let_go()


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
