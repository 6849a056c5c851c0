"""Messages between an engine and a Dask worker. They travel on one of Dask's connections, and so share its TLS.

They belong to the worker protocol, and change under its rules: see `executors/worker/protocol.py`.
"""

import asyncio
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Generic, TypeVar

import msgspec

from ...model.settings import Settings
from ..worker.protocol import Link, Message
from .code_sync import Piece

TOPIC = "tideloop"
"""The events by which a worker asks an engine to connect."""
OPEN = "tideloop_open"
TAKE_UP = "tideloop_take_up"
END = "tideloop_end"
"""The requests that a worker learns to serve."""
CONNECT_SECONDS = 5


class Opening(msgspec.Struct):
    engine: str
    session: str
    settings: Settings
    environment: dict[bytes, bytes]
    has_virtual_clock: bool
    airflow_config: str
    """The text of the `airflow.cfg` that its tasks read."""


class Relayed(Message):
    """Bytes for the worker process, or from it."""

    data: bytes


class Release(Message):
    """The engine has no use for this seat."""

    token: str


class Sit(Message):
    """The seat is this attempt's, whichever engine sees that through."""

    token: str
    job: int


class Vacate(Message):
    """The attempt needs its seat no more, because it only waits or has ended."""

    job: int
    has_ended: bool


class Code(Message):
    removed: list[bytes]
    chunk: list[Piece]


class Claim(Message):
    """A seat is on offer."""

    token: str


class Unpacked(Message):
    root: bytes


class Ended(Message):
    """None of the session's processes is running any more."""

    why: str
    is_whole: bool
    """An engine had committed the end of each of its attempts."""


ToSession = Relayed | Release | Sit | Vacate | Code
FromSession = Relayed | Claim | Unpacked | Ended
decode_to_session = msgspec.msgpack.Decoder(list[ToSession]).decode
decode_from_session = msgspec.msgpack.Decoder(list[FromSession]).decode

In = TypeVar("In")
Out = TypeVar("Out")


@cache
def version() -> str:
    return import_module("importlib.metadata").version("tideloop")


def distributed() -> Any:
    return import_module("distributed")


async def connect(address: str) -> Any:
    """Open one of Dask's connections to a worker."""
    dask = await asyncio.to_thread(distributed)
    security = dask.Security().get_connection_args("client")
    async with asyncio.timeout(2 * CONNECT_SECONDS):  # Dask's own limit leaves out the handshake.
        return await dask.comm.connect(address, CONNECT_SECONDS, **security)


class Connection(Generic[In, Out]):
    """A `Link` on one of Dask's connections."""

    def __init__(
        self, comm: Any, decode: Callable[[bytearray], list[In]], receive: Callable[[In], None]
    ) -> None:
        self._comm = comm
        self._link = Link[In, Out](self._queue, decode, receive)
        self._unsent: list[bytes] = []
        self._writing: asyncio.Task[None] | None = None

    def send(self, message: Out) -> None:
        self._link.send(message)

    async def serve(self) -> None:
        """Receive messages until the connection ends."""
        while True:
            try:
                data = await self._comm.read()
            except OSError:
                return
            self._link.on_data(bytearray(data))
            await asyncio.sleep(0)  # A read does not yield while there is more to read.

    async def flush(self) -> None:
        self._link.flush()
        if self._writing is not None:
            await asyncio.shield(self._writing)

    def close(self) -> None:
        self._comm.abort()

    def _queue(self, data: bytes) -> None:
        self._unsent.append(data)
        self._writing = self._writing or asyncio.create_task(self._write())

    async def _write(self) -> None:
        try:
            while self._unsent:
                data = b"".join(self._unsent)
                self._unsent = []
                await self._comm.write(data)
        except OSError:  # Reading finds that out too.
            self._unsent.clear()
        finally:
            self._writing = None
