"""The SQLite file: one connection that writes, on its own thread, and read-only ones for everyone else."""

import sqlite3
import threading
from pathlib import Path
from typing import Any, Self

import aiosqlite

from ..model.errors import HomeError
from .batch import APPLY, PREPARE, Batch

VERSION = 1


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection) -> None:
        self._uri = f"{path.as_uri()}?mode=ro"
        self._writer = writer
        self._idle_readers: list[sqlite3.Connection] = []
        self._closed = threading.Event()

    @classmethod
    async def open(cls, path: Path) -> Self:
        # SQLite would make the file readable by all, and its WAL takes the same mode.
        if not path.exists():
            path.touch(0o600)
        writer = await aiosqlite.connect(path, isolation_level=None)
        try:
            [(version,)] = await writer.execute_fetchall("PRAGMA user_version")
            if version > VERSION:
                raise HomeError(
                    f"{path} has store format {version}, and this Tideloop reads up to {VERSION}. Upgrade Tideloop."
                )
            await writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;"
            )
            if version == 0:
                schema = "".join(file.read_text() for file in sorted(Path(__file__).parent.glob("*.sql")))
                await writer.executescript(f"BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT;")
            await writer.executescript(PREPARE)
        except BaseException as error:
            await writer.close()
            if isinstance(error, sqlite3.Error):
                raise HomeError(f"Cannot open the store {path}: {error}.") from error
            raise
        return cls(path, writer)

    async def commit(self, batch: Batch, rows: tuple[str | None, ...]) -> None:
        """Write all of the batch or none of it. Only one call may be in flight, and it is never cancelled."""
        writer = self._writer
        if not batch.statements:
            await writer.execute_fetchall(APPLY, rows)
            return
        try:
            for sql, parameters in (
                ("BEGIN IMMEDIATE", ()),
                *batch.statements,
                (APPLY, rows),
                ("COMMIT", ()),
            ):
                await writer.execute_fetchall(sql, parameters)
        except sqlite3.Error:
            await writer.rollback()
            raise

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        """Query from any thread. A reader never waits under WAL, so the loop itself may look up a row."""
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = sqlite3.connect(self._uri, uri=True, isolation_level=None, check_same_thread=False)
        try:
            return reader.execute(sql, parameters).fetchall()
        finally:
            if self._closed.is_set():
                reader.close()
            else:
                self._idle_readers.append(reader)

    async def close(self) -> None:
        self._closed.set()
        while self._idle_readers:
            self._idle_readers.pop().close()
        await self._writer.close()
