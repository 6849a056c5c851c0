"""The engine's side of its link to one Dask worker. To the process executor it is one more launcher."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from ..process.children import Child
from ..process.loads import Source
from ..threads import Threads
from . import code_sync
from .leases import Lease
from .link import Link

_TIME_TO_START = 60
"""Seconds that a worker has to start its launcher."""


class WorkerLost(Exception):
    """The link to the worker has ended."""


class WorkerClient:
    """Starts processes on one worker, and renews its lease. Each `on_` method takes a message of the link."""

    def __init__(
        self, link: Link, lease: Lease, threads: Threads, on_claim: Callable[[WorkerClient, str], None]
    ) -> None:
        self.link = link
        self.address = lease.address
        self.launcher = _RemoteLine(self, 0, None)
        self.why_lost: str | None = None
        self._lease = lease
        self._threads = threads
        self._on_claim = on_claim
        self._lines: dict[int, _RemoteLine] = {}
        self._jobs = count(1)
        self._silence = asyncio.timeout(_TIME_TO_START)
        self._may_be_running = False
        self._sent: dict[tuple[str, ...], code_sync.Listing] = {}
        self._sending = asyncio.Lock()
        self._unpacked: asyncio.Future[None] | None = None
        self._root = ""

    async def serve(self) -> str:
        """Handle the worker's messages until the link ends, and return why it did."""
        try:
            with suppress(TimeoutError):
                async with self._silence:
                    await self.link.serve(self)
        finally:
            silent = self._silence.expired()
            self.why_lost = self.why_lost or ("it fell silent" if silent else "its connection broke")
            self.link.close()
            if self._unpacked is not None and not self._unpacked.done():
                self._unpacked.set_result(None)
        return self.why_lost

    async def outlast(self) -> None:
        """Report the worker's processes as lost, but only once they cannot be running: a retry may start at once."""
        try:
            if self._may_be_running:
                for line in self._lines.values():
                    line.write(
                        f"Lost the Dask worker {self.address}: {self.why_lost}. Waiting out its lease.\n"
                    )
                await self._lease.outlast()
            self._lease.forget()
        finally:
            for job in list(self._lines):
                self.on_exited(job, f"was lost with the Dask worker {self.address}: {self.why_lost}")

    async def copy_of(self, source: Source, listing: code_sync.Listing, python_path: list[str]) -> Source:
        """Send what has changed in its folders, and return where the worker has them."""
        async with self._sending:
            key = tuple(source.folders)
            sent = self._sent.get(key, {})
            if sent is not listing and sent != listing:
                removed = [os.fsencode(path) for path in sent.keys() - listing.keys()]
                if removed:
                    await self._send_code(removed, [])
                packing = code_sync.pack([path for path, seen in listing.items() if sent.get(path) != seen])
                while chunk := await self._threads.run(lambda: next(packing, None)):
                    await self._send_code([], chunk)
                self._sent[key] = listing
        return Source(
            self._root + source.path,
            [self._root + folder for folder in source.folders],
            is_copy=True,
            python_path=[self._root + folder for folder in python_path],
        )

    def fork(self, parent: int, child: Child) -> _RemoteLine:
        if self.why_lost is not None:
            raise WorkerLost
        job = next(self._jobs)
        self.link.send("fork", parent, job)
        line = _RemoteLine(self, job, child)
        self._lines[job] = line
        return line

    def on_renew(self, asked_at: float) -> None:
        self._may_be_running = True
        self._lease.renew()
        self._silence.reschedule(asyncio.get_running_loop().time() + self._lease.time_left())
        self.link.send("lease", asked_at)

    def on_claim(self, token: str) -> None:
        self._on_claim(self, token)

    def on_unpacked(self, root: bytes) -> None:
        self._root = os.fsdecode(root)
        if self._unpacked is not None and not self._unpacked.done():
            self._unpacked.set_result(None)

    def on_data(self, job: int, data: bytes) -> None:
        self._lines[job].receive(data)

    def on_output(self, job: int, data: bytes) -> None:
        self._lines[job].write(data)
        self.link.send("taken", len(data))

    def on_closed(self, job: int) -> None:
        self._lines[job].closed()

    def on_exited(self, job: int, how: str) -> None:
        self._lines.pop(job).exited(how)

    def on_ended(self, why: str) -> None:
        self.why_lost = why
        self._may_be_running = False

    async def _send_code(self, removed: list[bytes], chunk: list[code_sync.Piece]) -> None:
        if self.why_lost is None:
            self._unpacked = asyncio.get_running_loop().create_future()
            self.link.send("code", removed, chunk)
            await self._unpacked
        if self.why_lost is not None:
            raise WorkerLost


class _RemoteLine:
    """A process on the worker, and the parent that it may become."""

    def __init__(self, worker: WorkerClient, job: int, child: Child | None) -> None:
        self._worker = worker
        self._job = job
        self._child = child
        self._buffer = bytearray()
        self._is_open = True

    @property
    def is_usable(self) -> bool:
        return self._is_open and self._worker.why_lost is None

    def send(self, data: bytes) -> None:
        self._worker.link.send("data", self._job, data)

    def signal(self, signum: int) -> None:
        self._worker.link.send("signal", self._job, signum)

    def drain_output(self) -> None:
        """The worker does that before it passes a message on."""

    def park(self) -> bool:
        return False

    def become_parent(self) -> _RemoteLine:
        self._worker.link.send("serve", self._job)
        return self

    def fork(self, child: Child) -> _RemoteLine:
        return self._worker.fork(self._job, child)

    def retire(self) -> None:
        self._is_open = False
        self._worker.link.send("retire", self._job)

    def receive(self, data: bytes) -> None:
        self._buffer += data
        if self._child is not None:
            self._child.on_data(self._buffer)

    def write(self, data: bytes | str) -> None:
        if self._child is not None:
            self._child.handler.write(data)

    def closed(self) -> None:
        self._is_open = False
        if self._child is not None:
            self._child.on_close()

    def exited(self, how: str) -> None:
        child = self._child
        self._child = None
        self._is_open = False
        if child is not None:
            child.on_exit(how)
