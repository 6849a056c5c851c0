"""The daemon's port. The web stack is loaded when the first caller knocks, so it is no part of the start."""

import asyncio
import logging
import socket
from typing import Any

from ..executors.threads import Threads
from ..model.engine_log import note
from ..model.errors import format_error
from ..model.lookup import by_name
from ..service.engine import Engine


class Port:
    def __init__(self, engine: Engine, listener: socket.socket) -> None:
        self._engine, self._listener = engine, listener
        self._closing = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    def open(self) -> None:
        asyncio.get_running_loop().add_reader(self._listener.fileno(), self._knocked)

    async def aclose(self) -> None:
        self._closing.set()
        if self._serving is None:
            asyncio.get_running_loop().remove_reader(self._listener.fileno())
        else:
            await self._serving

    def _knocked(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._serving = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        def load() -> Any:
            return by_name("engine.web.server:Server")(self._engine, self._closing)

        threads = Threads()  # which a busy loop does not starve
        try:
            server = await threads.run(load)
            await server.serve([self._listener.dup()])
        except Exception as error:  # scheduling goes on, and callers are refused instead of left waiting
            note(logging.ERROR, "console_failed", detail=format_error(error))
            self._listener.close()
