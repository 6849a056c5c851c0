"""One worker process beside a Dask worker, which only relays its bytes and keeps its seats."""

from __future__ import annotations

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ...model.errors import describe
from ..process.channel import Channel
from ..worker.folder import Folder
from ..worker.local import outlast, start_worker
from . import code_sync
from .link import (
    Claim,
    Code,
    Connection,
    Ended,
    FromSession,
    Opening,
    Relayed,
    Release,
    Sit,
    ToSession,
    Unpacked,
    Vacate,
    decode_to_session,
)

_LOOK_AGAIN = 0.2
"""Seconds between looks at a worker process that has no engine."""


class Session:
    """It serves the engine that opened it, and then each that comes to take up its attempts."""

    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self.takes_seats = True
        """The engine that opened it is still there."""
        self._why_ending: str | None = None
        self._has_ended = asyncio.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._folder: Folder | None = None
        self._connection: Connection[ToSession, FromSession] | None = None
        self._channel: Channel | None = None
        self._has_hung_up = asyncio.Event()
        self._offered: dict[str, asyncio.Event] = {}
        self._taken: dict[int, asyncio.Event] = {}
        """Each of these two has the seats' signs of release: by their tokens, and then by their jobs."""
        self._attempts: dict[int, asyncio.Event] = {}
        """The signs of their ends."""
        self._root = ""
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, comm: Any, scratch: str) -> Ended:
        """Start the worker process, and return when it and all below it are dead."""
        self._connection = Connection(comm, decode_to_session, self._receive)
        is_whole = True
        try:
            self._start(scratch, self._connection)
            is_whole = await self._outlast()
        except OSError as error:
            self._why_ending = f"it could not start Tideloop's processes ({describe(error)})"
        finally:
            self._begin_ending("its worker process has ended")
            for sign in (*self._offered.values(), *self._taken.values(), *self._attempts.values()):
                sign.set()
            await asyncio.to_thread(shutil.rmtree, self._root, ignore_errors=True)
            self._has_ended.set()
        ended = Ended(self._why_ending or "", is_whole)
        self._connection.send(ended)
        await self._connection.flush()
        self._connection.close()
        return ended

    async def take_up(self, comm: Any) -> None:
        """Serve another engine in place of the last. Return when the session has ended."""
        link = self._folder and self._folder.connect()
        self._hang_up()
        self._connection = Connection(comm, decode_to_session, self._receive)
        if link is not None:
            self._relay(self._connection, link)
        await self._has_ended.wait()
        await self._connection.flush()

    async def end(self, why: str) -> None:
        """Return once every process of this session is dead."""
        self._begin_ending(why)
        await self._has_ended.wait()

    async def keep_seat(self, token: str) -> None:
        """Offer a seat to the engine, and return when it is released."""
        released = asyncio.Event()
        self._offered[token] = released
        self._tell(Claim(token))
        try:
            await released.wait()
        finally:
            self._offered.pop(token, None)

    async def outlast_attempt(self, job: int) -> None:
        if job in self._attempts:
            await self._attempts[job].wait()

    def _start(self, scratch: str, connection: Connection[ToSession, FromSession]) -> None:
        opening = self.opening
        self._root = tempfile.mkdtemp(prefix="tideloop-", dir=scratch)
        config = Path(self._root, ".airflow.cfg")
        config.write_text(opening.airflow_config, encoding="utf-8")
        settings = msgspec.structs.replace(opening.settings, airflow_config_file=str(config))
        self._folder = Folder.new(Path(self._root, ".workers"), settings.key_file)
        environment = dict(os.environb) | opening.environment
        self._process, link, first = start_worker(
            settings, opening.has_virtual_clock, self._folder, environment, is_leased=True
        )
        self._relay(connection, link).send(first)

    async def _outlast(self) -> bool:
        assert self._process is not None
        assert self._folder is not None
        while self._process.poll() is None:
            if self._has_hung_up.is_set():
                await asyncio.sleep(0.002)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_hung_up.wait(), _LOOK_AGAIN)
        await outlast(self._folder)
        return self._process.returncode == 0

    def _relay(self, connection: Connection[ToSession, FromSession], link: socket.socket) -> Channel:
        def pass_on(buffer: bytearray) -> None:
            connection.send(Relayed(bytes(buffer)))
            buffer.clear()

        async def serve() -> None:
            await connection.serve()
            if self._connection is connection:
                self._hang_up()

        self._channel = Channel(link, pass_on, self._has_hung_up.set)
        self._spawn(serve())
        return self._channel

    def _hang_up(self) -> None:
        """Part from an engine. The worker process goes on with its attempts for the rest of its lease."""
        self.takes_seats = False
        for released in self._offered.values():
            released.set()
        if self._channel is not None:
            self._channel.on_close = lambda: None
            self._channel.close()
            self._channel = None
        if self._connection is not None:
            self._connection.close()

    def _receive(self, message: ToSession) -> None:
        match message:
            case Relayed(data) if self._channel is not None:
                self._channel.send(data)
            case Release(token) if token in self._offered:
                self._offered[token].set()
            case Sit(token, job):
                self._taken[job] = self._offered.pop(token, asyncio.Event())
                self._attempts[job] = asyncio.Event()
            case Vacate(job, has_ended):
                if job in self._taken:
                    self._taken.pop(job).set()
                if has_ended and job in self._attempts:
                    self._attempts.pop(job).set()
            case Code():
                self._spawn(self._unpack(message))
            case _:
                pass

    async def _unpack(self, code: Code) -> None:
        try:
            await asyncio.to_thread(code_sync.unpack, self._root, code.removed, code.chunk)
        except OSError as error:
            self._begin_ending(f"it could not store the DAG folder ({describe(error)})")
        else:
            self._tell(Unpacked(os.fsencode(self._root)))

    def _tell(self, message: FromSession) -> None:
        if self._connection is not None:
            self._connection.send(message)

    def _spawn(self, work: Any) -> None:
        task: asyncio.Task[None] = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _begin_ending(self, why: str) -> None:
        self._why_ending = self._why_ending or why
        self.takes_seats = False
        self._has_hung_up.set()
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
