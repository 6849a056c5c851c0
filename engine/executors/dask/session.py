"""One engine's processes on a Dask worker. The worker only relays their bytes: the engine makes every decision."""

from __future__ import annotations

import asyncio
import os
import shutil
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import cast

import msgspec

from ...model.clock import Clock, VirtualClock
from ...model.errors import describe
from ..base import Handler
from ..process.children import Child, LocalLine, Parent
from ..process.launcher import Launcher
from . import code_sync
from .link import Link, Opening

_WINDOW = 1 << 20
"""Bytes of output that may be on their way. Beyond that a task that prints waits, as it does on a full pipe."""


class Session:
    """Runs a launcher for one engine, under a lease. Each `on_` method takes a message of the link."""

    def __init__(self, link: Link, opening: Opening) -> None:
        self.opening = opening
        self._link = link
        self._why_ending: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._is_leased = False
        self._has_ended = asyncio.Event()
        self._seats: dict[str, asyncio.Event] = {}
        self._parents: dict[int, Parent] = {}
        self._lines: dict[int, LocalLine] = {}
        self._held_up: set[int] = set()
        self._on_their_way = 0
        self._root = ""
        self._unpacking: asyncio.Task[None] | None = None

    @property
    def is_ending(self) -> bool:
        return self._why_ending.done()

    async def run(self, scratch: str) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._serve(scratch, stack)
        except OSError as error:
            self._begin_ending(f"it could not start Tideloop's processes ({describe(error)})")
        finally:
            self._begin_ending("it was shut down")
            self._link.send("ended", self._why_ending.result())
            for seat in self._seats.values():
                seat.set()
            await self._link.flush()
            self._link.close()
            self._has_ended.set()

    async def end(self, why: str) -> None:
        """Return once every process of this session is dead."""
        self._begin_ending(why)
        await self._has_ended.wait()

    async def keep_seat(self, token: str) -> None:
        """Offer a seat to the engine, and return when the engine releases it."""
        released = asyncio.Event()
        self._seats[token] = released
        if self._is_leased:
            self.tell("claim", token)
        try:
            await released.wait()
        finally:
            self._seats.pop(token, None)

    def tell(self, name: str, *arguments: object) -> None:
        # Closing the launcher reports its children as gone a moment before they are.
        if not self.is_ending:
            self._link.send(name, *arguments)

    def pass_output(self, job: int, data: bytes | str) -> None:
        self.tell("output", job, data)
        self._on_their_way += len(data)
        if self._on_their_way > _WINDOW and job in self._lines:
            self._lines[job].follow_output(False)
            self._held_up.add(job)

    def forget(self, job: int) -> None:
        self._lines.pop(job, None)
        self._parents.pop(job, None)

    def on_lease(self, asked_at: float) -> None:
        """Extend the lease from when it was asked for, so that it ends before the engine thinks it does.

        The launcher enforces it, since this process may be frozen, or stuck behind another task's GIL.
        """
        self._parents[0].lease_until(asked_at + self.opening.settings.dask_lease)
        if not self._is_leased:
            self._is_leased = True
            for token in self._seats:
                self.tell("claim", token)

    def on_release(self, token: str) -> None:
        if token in self._seats:
            self._seats[token].set()

    def on_fork(self, parent: int, job: int) -> None:
        try:
            if parent not in self._parents or not self._parents[parent].is_usable:
                raise ChildProcessError("Its parent process has ended.")
            self._lines[job] = cast("LocalLine", _Relay(self._parents[parent], self, job).line)
        except OSError as error:
            self.tell("exited", job, f"could not be started ({describe(error)})")

    def on_data(self, job: int, data: bytes) -> None:
        if job in self._lines:
            self._lines[job].send(data)

    def on_signal(self, job: int, signum: int) -> None:
        if job in self._lines:
            self._lines[job].signal(signum)

    def on_serve(self, job: int) -> None:
        if job in self._lines:
            self._parents[job] = self._lines[job].become_parent()

    def on_retire(self, job: int) -> None:
        if job in self._parents:
            self._parents[job].retire()

    def on_taken(self, size: int) -> None:
        self._on_their_way -= size
        while self._held_up and self._on_their_way <= _WINDOW:
            line = self._lines.get(self._held_up.pop())
            if line is not None:
                line.follow_output(True)

    def on_code(self, removed: list[bytes], chunk: list[code_sync.Piece]) -> None:
        async def unpack() -> None:
            try:
                await asyncio.to_thread(code_sync.unpack, self._root, removed, chunk)
            except OSError as error:
                self._begin_ending(f"it could not store the DAG folder ({describe(error)})")
            self.tell("unpacked", os.fsencode(self._root))

        self._unpacking = asyncio.create_task(unpack())

    def on_end(self) -> None:
        self._begin_ending("its engine stopped")

    def _begin_ending(self, why: str) -> None:
        if not self.is_ending:
            self._why_ending.set_result(why)

    async def _serve(self, scratch: str, stack: AsyncExitStack) -> None:
        opening = self.opening
        self._root = tempfile.mkdtemp(prefix="tideloop-", dir=scratch)
        stack.push_async_callback(asyncio.to_thread, shutil.rmtree, self._root, ignore_errors=True)
        # Leases do the work of the launcher's lock here. The file keeps the emptied copy from being pruned.
        no_lock = os.open(f"{self._root}/.keep", os.O_WRONLY | os.O_CREAT, 0o600)
        stack.callback(os.close, no_lock)
        clock = VirtualClock() if opening.has_virtual_clock else Clock()
        config = Path(self._root, ".airflow.cfg")
        config.write_text(opening.airflow_config, encoding="utf-8")
        settings = msgspec.structs.replace(opening.settings, airflow_config_file=str(config))
        launcher = Launcher(settings, no_lock, clock, dict(os.environb) | opening.environment)
        stack.push_async_callback(launcher.close)
        stack.callback(self._begin_ending, "it was shut down")
        parent = await launcher.ready()
        self._parents[0] = parent
        died = parent.channel.on_close

        def launcher_died() -> None:
            self._begin_ending("its launcher was killed, or its lease ran out")
            died()

        parent.channel.on_close = launcher_died
        reading = asyncio.create_task(self._link.serve(self))
        reading.add_done_callback(lambda _: self._begin_ending("its connection to the engine broke"))
        began = time.monotonic()
        while not self.is_ending:
            self.tell("renew", time.monotonic())
            await asyncio.wait([self._why_ending], timeout=opening.settings.dask_lease / 6)
            if not self._is_leased and time.monotonic() > began + opening.settings.dask_lease:
                self._begin_ending("the engine never answered")


class _Relay(Child):
    """A process whose messages and output are passed on to the engine unread."""

    def __init__(self, parent: Parent, session: Session, job: int) -> None:
        self._session = session
        self._job = job
        super().__init__(parent, cast("Handler", self))

    def write(self, data: bytes | str) -> None:
        self._session.pass_output(self._job, data)

    def on_data(self, buffer: bytearray) -> None:
        self.line.drain_output()
        self._session.tell("data", self._job, bytes(buffer))
        buffer.clear()

    def on_close(self) -> None:
        self.line.drain_output()
        self._session.tell("closed", self._job)

    def on_exit(self, how: str) -> None:
        self._session.forget(self._job)
        self._session.tell("exited", self._job, how)
