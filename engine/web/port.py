"""The daemon's port. The web stack is loaded when the first caller connects, so it is no part of the start."""

import asyncio
import logging
import os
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

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._listener: socket.socket | None = None
        self._closing = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    def open(self, listener: socket.socket) -> None:
        """Serve on this socket, which is closed at the end."""
        self._listener = listener
        asyncio.get_running_loop().add_reader(listener.fileno(), self._on_first_caller, listener)

    async def aclose(self) -> None:
        self._closing.set()
        if self._listener is None:
            return
        with self._listener:
            if self._serving is None:
                asyncio.get_running_loop().remove_reader(self._listener.fileno())
            else:
                await self._serving

    def _on_first_caller(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(listener.fileno())
        self._serving = asyncio.create_task(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        def load() -> "Server":
            from .server import Server

            return Server(self._engine, self._closing)

        threads = Threads()  # A busy loop does not starve these threads.
        try:
            server = await threads.run(load)
            served = listener.dup()
            os.register_at_fork(after_in_child=served.close)
            await server.serve([served])
        except Exception as error:  # scheduling goes on, and callers are refused instead of left waiting
            log_event(logging.ERROR, "console_failed", detail=format_error(error))
            listener.close()
