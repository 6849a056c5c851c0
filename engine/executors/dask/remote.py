"""The engine's side of its link to the worker process beside one Dask worker."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..process.loads import Source
from ..worker.client import WorkerClient, WorkerLost
from ..worker.protocol import Exited, FromWorker, Hello
from ..worker.protocol import Lease as Grant
from . import code_sync
from .leases import Lease
from .link import (
    TAKE_UP,
    Claim,
    Code,
    Connection,
    Ended,
    FromSession,
    Relayed,
    ToSession,
    Unpacked,
    Vacate,
    connect,
    decode_from_session,
)

if TYPE_CHECKING:
    from .cluster import Cluster

_TIME_TO_START = 60
"""Seconds that a worker has to start its launcher."""


class RemoteWorker(WorkerClient):
    """It renews the worker's lease, and reports the attempts there as lost only once that has run out."""

    is_remote = True

    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        super().__init__(lease.session, cluster.infra.launcher.committed)
        self.address = lease.address
        self.connection: Connection[FromSession, ToSession] | None = None
        self._cluster = cluster
        self._lease = lease
        self._threads = cluster.infra.threads
        self._buffer = bytearray()
        self._silence: asyncio.Timeout | None = None
        self._ended: Ended | None = None
        self._waiting: set[int] = set()
        self._sent: dict[tuple[str, ...], code_sync.Listing] = {}
        self._sending = asyncio.Lock()
        self._unpacked: asyncio.Future[None] | None = None
        self._root = ""

    def __str__(self) -> str:
        return f"the Dask worker {self.address}"

    def reach(self) -> None:
        self._cluster.follow(self, self._take_up())

    def remove_record(self) -> None:
        self._lease.forget()

    def tell(self, message: ToSession) -> None:
        if self.connection is not None:
            self.connection.send(message)

    async def flush(self) -> None:
        """Wait until all that was sent is on its way."""
        if self.link is not None and self.connection is not None:
            self.link.flush()
            await self.connection.flush()

    async def serve(self, comm: Any) -> None:
        """Handle the messages of a session that this engine has opened, until all its processes have ended."""
        self.is_settled = True
        await self._listen(comm, _TIME_TO_START)
        await self._outlast()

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

    def receive(self, message: FromWorker) -> None:
        super().receive(message)
        if isinstance(message, Exited):
            self._waiting.discard(message.job)
            self.tell(Vacate(message.job, has_ended=True))
        elif isinstance(message, Hello):
            for held in message.attempts:
                if held.exit is not None:
                    self.tell(Vacate(held.job, has_ended=True))

    def on_renew(self, asked_at: float) -> None:
        """Extend the lease from when it was asked for, so that it ends there before it does here."""
        self._lease.renew()
        if self._silence is not None and not self._silence.expired():
            self._silence.reschedule(asyncio.get_running_loop().time() + self._lease.time_left())
        self.send(Grant(asked_at))

    def on_waiting(self, job: int) -> None:
        """Free its seat. Otherwise sensors could take every seat from the task that they wait for."""
        if job not in self._waiting:
            self._waiting.add(job)
            self._cluster.start(self._cluster.keep_worker(self, job))

    async def _take_up(self) -> None:
        """Try to reach the session of an earlier engine for as long as its lease may last."""
        lease = self._lease
        while lease.speaks_our_protocol and not lease.has_expired and lease.time_left() > 0:
            with suppress(Exception):  # Whatever stands in the way, waiting is safe.
                async with asyncio.timeout(lease.time_left()):
                    comm = await connect(self.address)
                    await comm.write({"op": TAKE_UP, "reply": False, "session": lease.session})
                await self._listen(comm, lease.time_left())
            if self.is_heard.is_set() or self._ended is not None:
                break
            self.why_lost = None
            await asyncio.sleep(min(1, lease.time_left()))
        await self._outlast()

    async def _listen(self, comm: Any, patience: float) -> None:
        connection = Connection[FromSession, ToSession](comm, decode_from_session, self._receive_from_session)
        self.connection = connection
        self._buffer.clear()
        self.open_link(lambda data: connection.send(Relayed(data)))
        self._silence = asyncio.timeout(patience)
        try:
            with suppress(TimeoutError):
                async with self._silence:
                    await connection.serve()
        finally:
            is_silent = self._silence.expired()
            self.why_lost = self.why_lost or ("it fell silent" if is_silent else "its connection broke")
            self.connection = None
            self.link = None
            connection.close()
            if self._unpacked is not None and not self._unpacked.done():
                self._unpacked.set_result(None)

    async def _outlast(self) -> None:
        """Report the worker's processes as lost, but only once they cannot be running: a retry may start at once."""
        self.why_lost = self.why_lost or "it cannot be reached"
        if self._ended is None or not self._ended.is_whole:
            self._cluster.set_trouble(f"The Dask worker {self.address} was lost: {self.why_lost}.")
        if self._ended is not None and self._ended.is_whole:
            self.is_accounted_for = True
            self._lease.forget()
        elif self._ended is not None:
            self._lease.expire()
        elif not self._lease.has_expired:
            self.write_to_all(f"Lost {self}: {self.why_lost}. Waiting out its lease.\n")
            await self._lease.outlast()
        self.lose(f"was lost with {self}: {self.why_lost}")

    def _receive_from_session(self, message: FromSession) -> None:
        match message:
            case Relayed(data):
                self._buffer += data
                if self.link is not None:
                    self.link.on_data(self._buffer)
            case Claim(token):
                self._cluster.on_claim(self, token)
            case Unpacked(root):
                self._root = os.fsdecode(root)
                if self._unpacked is not None and not self._unpacked.done():
                    self._unpacked.set_result(None)
            case Ended(why):
                self.why_lost = self.why_lost or why
                self._ended = message

    async def _send_code(self, removed: list[bytes], chunk: list[code_sync.Piece]) -> None:
        if self.why_lost is None:
            self._unpacked = asyncio.get_running_loop().create_future()
            self.tell(Code(removed, chunk))
            await self._unpacked
        if self.why_lost is not None:
            raise WorkerLost
