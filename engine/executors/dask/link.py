"""Messages between an engine and a Dask worker. They travel on one of Dask's connections, and so share its TLS."""

import asyncio
from functools import cache
from importlib import import_module
from typing import Any

import msgspec

from ...model.settings import Settings
from ..process.frames import decode, encode

TOPIC = "tideloop"
"""The events by which a worker asks an engine to connect."""
OPEN = "tideloop_open"
END = "tideloop_end"
"""The requests that a worker learns to serve."""


class Opening(msgspec.Struct):
    engine: str
    session: str
    settings: Settings
    environment: dict[bytes, bytes]
    has_virtual_clock: bool
    airflow_config: str
    """The text of the `airflow.cfg` that its tasks read."""


@cache
def version() -> str:
    return import_module("importlib.metadata").version("tideloop")


def distributed() -> Any:
    return import_module("distributed")


class Link:
    """Messages keep their order, and those of one turn of the loop travel together."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self._unsent: list[tuple[Any, ...]] = []
        self._writing: asyncio.Task[None] | None = None

    def send(self, name: str, *arguments: Any) -> None:
        self._unsent.append((name, *arguments))
        self._writing = self._writing or asyncio.create_task(self._write())

    async def serve(self, receiver: object) -> None:
        """Call `receiver.on_<name>` for each message, until the connection ends."""
        while True:
            try:
                batch = await self._comm.read()
            except OSError:
                return
            for name, *arguments in decode(batch):
                try:
                    getattr(receiver, f"on_{name}")(*arguments)
                except Exception as error:  # as the loop does for a local child, so that the others go on
                    context = {"message": f"The message {name!r} could not be handled", "exception": error}
                    asyncio.get_running_loop().call_exception_handler(context)
            await asyncio.sleep(0)  # a read does not yield while there is more to read

    async def flush(self) -> None:
        if self._writing is not None:
            await asyncio.shield(self._writing)

    def close(self) -> None:
        self._comm.abort()

    async def _write(self) -> None:
        try:
            while self._unsent:
                batch = self._unsent
                self._unsent = []
                await self._comm.write(encode(batch))
        except OSError:  # reading finds that out too
            self._unsent.clear()
        finally:
            self._writing = None
