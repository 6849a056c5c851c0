"""The daemon's port. The web stack is loaded when the first caller connects, so it is no part of the start."""

import asyncio
import logging
import socket
from typing import TYPE_CHECKING

from ..executors.threads import Threads
from ..model.engine_log import log_event
from ..model.errors import format_error
from ..service.engine import Engine

if TYPE_CHECKING:
    from .server import Server


class Port:
    """Watches a listening socket, and starts the web server on it when it is first needed."""

    def __init__(self, engine: Engine, listener: socket.socket) -> None:
        self._engine = engine
        self._listener = listener
        self._closing = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    def open(self) -> None:
        asyncio.get_running_loop().add_reader(self._listener.fileno(), self._on_first_caller)

    async def aclose(self) -> None:
        self._closing.set()
        if self._serving is None:
            asyncio.get_running_loop().remove_reader(self._listener.fileno())
        else:
            await self._serving

    def _on_first_caller(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._serving = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        def load() -> "Server":
            from .server import Server

            return Server(self._engine, self._closing)

        threads = Threads()  # A busy loop does not starve these threads.
        try:
            server = await threads.run(load)
            await server.serve([self._listener.dup()])
        except Exception as error:  # scheduling goes on, and callers are refused instead of left waiting
            log_event(logging.ERROR, "console_failed", detail=format_error(error))
            self._listener.close()
