"""The SQLite file: one connection that writes, on its own thread, and read-only ones for everyone else."""

import asyncio
import math
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import aiosqlite

from ..model.errors import HomeError
from . import formats
from .batch import Batch
from .errors import CommitDelayed, may_pass
from .files import copy_store, held_open, open_reader
from .reserve import Reserve
from .rows import Statement
from .spread import APPLY, PREPARE, EncodedRows

WAL_LIMIT = 16 << 20
_COMMITS_PER_LOOK = 16
_IDLE_READERS = 4
_PAGES_PER_SHRINK = 512


class _Unlogged(tuple[Statement, ...]):
    """Statements that do not show. They hold users' conf and XComs, and aiosqlite logs them at the level DEBUG."""

    def __repr__(self) -> str:
        return "(...)"


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection) -> None:
        self._path = path
        self._writer = writer
        self._idle_readers: list[sqlite3.Connection] = []
        self._closed = threading.Event()
        self._closing = AsyncExitStack()
        self._commits = 0
        self._shrinks = 0
        self._wal_limit = WAL_LIMIT
        self.reserve = Reserve(path)
        self.on_warning: Callable[[str], None] = lambda _: None

    @classmethod
    async def open(cls, path: Path) -> Self:
        """Open the store as its only writer. A missing one is created, and one of an older format is upgraded."""
        Reserve(path).release()  # Even reading takes room, for the WAL's index.
        try:
            # SQLite would make the file readable by all, and its WAL takes the same mode.
            if not path.exists():
                path.touch(0o600)
            async with AsyncExitStack() as stack:
                descriptors = stack.enter_context(ExitStack())  # they are closed after SQLite's
                writer = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
                await _set_up(path, writer)
                # The locks go first, or closing the writer would leave the WAL behind.
                stack.callback(descriptors.enter_context(held_open(path)))
                database = cls(path, writer)
                database.reserve.set_aside()
                database._closing = stack.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise HomeError(f"Cannot open the store {path}: {error}. Run `tideloop db check`.") from error
        return database

    async def commit(self, batch: Batch, rows: EncodedRows) -> None:
        """Write all of the batch or none of it. `rows` is what `batch.encode` returned.

        Only one call may be in flight, and it is never cancelled. After `CommitDelayed`, repeat the call.
        """
        try:
            await self._commit(batch, rows)
        except sqlite3.Error as error:
            if may_pass(error):
                raise CommitDelayed(str(error)) from error
            raise HomeError(f"Cannot write to the store: {error}. Run `tideloop db check`.") from error

    async def _commit(self, batch: Batch, rows: EncodedRows) -> None:
        writer = self._writer
        self._commits += 1
        if batch.afterwards or not self._commits % _COMMITS_PER_LOOK:
            self.reserve.set_aside()
            await self._bound_wal()
        if self._shrinks:
            # Only a script runs this to its end, and a script commits whatever is open. So it goes first.
            self._shrinks -= 1
            await writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_SHRINK})")
        statements = _Unlogged((*batch.statements, (APPLY, rows), *batch.afterwards))
        # Its public methods would go to the writer's thread and back for each statement.
        await writer._execute(_transact, writer._conn, statements)  # pyright: ignore[reportPrivateUsage, reportUnknownMemberType]

    def shrink(self) -> int:
        """Have the next commits each give some free pages back to the file system. Returns how many it takes."""
        self._shrinks = math.ceil(self.value("PRAGMA freelist_count") / _PAGES_PER_SHRINK)
        return self._shrinks

    async def _bound_wal(self) -> None:
        """Empty a WAL that has grown too large.

        SQLite itself does so only at a moment with no reader, which overlapping reads never give it.
        """
        size = 0
        with suppress(OSError):
            size = os.stat(f"{self._path}-wal").st_size
        if size <= WAL_LIMIT:
            self._wal_limit = WAL_LIMIT
        elif size > self._wal_limit:
            [(is_held, *_)] = await self._writer.execute_fetchall("PRAGMA wal_checkpoint(RESTART)")
            if is_held:  # by one long read, such as a backup's: commits must not wait for it again and again
                self._wal_limit = size + max(size // 2, WAL_LIMIT)
                self.on_warning(
                    f"A long read keeps {self._path}-wal from being emptied, and it has {size >> 20:,} MiB. "
                    "Unless a backup or a check is running, close the program that has the store open."
                )

    def read(self, sql: str, *parameters: object) -> list[Any]:
        """Query from any thread. A reader never waits under WAL, so the loop itself may look up a row."""
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = open_reader(self._path)
        try:
            return reader.execute(sql, parameters).fetchall()
        finally:
            if len(self._idle_readers) < _IDLE_READERS:
                self._idle_readers.append(reader)
            else:
                reader.close()
            if self._closed.is_set():
                self._close_readers()

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.read(sql, *parameters)
        return rows[0][0] if rows else None

    def format(self) -> int:
        return self.value(formats.IDENTIFY)

    def _close_readers(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_readers.pop().close()

    async def close(self) -> None:
        self._closed.set()
        self._close_readers()
        await self._closing.aclose()


def _transact(connection: sqlite3.Connection, statements: Sequence[Statement]) -> None:
    """On the writer's thread: carry out all of the statements, or none."""
    if len(statements) == 1:
        connection.execute(*statements[0])
        return
    try:
        connection.execute("BEGIN IMMEDIATE", ())
        for sql, parameters in statements:
            connection.execute(sql, parameters).fetchall()
        connection.execute("COMMIT", ())
    except Exception:
        connection.rollback()
        raise


async def _set_up(path: Path, writer: aiosqlite.Connection) -> None:
    [identity] = await writer.execute_fetchall(formats.IDENTIFY)
    version = formats.format_of(path, *identity)
    if not version:  # this can be chosen only before the first page is written
        await writer.execute_fetchall("PRAGMA auto_vacuum = INCREMENTAL")
    # Where WAL cannot be had, SQLite keeps the old mode and reports no error.
    [(mode,)] = await writer.execute_fetchall("PRAGMA journal_mode = WAL")
    if mode != "wal":
        raise HomeError(f"SQLite cannot use its WAL for {path}. Keep the home on a local disk.")
    await writer.executescript(
        f"PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_LIMIT};"
    )
    if version < formats.CURRENT:
        if version:
            await asyncio.to_thread(copy_store, path, path.with_name(f"format-{version}.db"))
        await writer.executescript(formats.upgrade(version))
    # The timeout is how long a checkpoint waits for readers. A commit that meets a lock is tried again anyway.
    await writer.executescript(f"PRAGMA temp_store = MEMORY; PRAGMA busy_timeout = 500; {PREPARE}")
    await writer.execute_fetchall(formats.IDENTIFY)  # the WAL's files come with the first read
