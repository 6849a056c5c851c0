"""uvicorn as one part of the daemon, which keeps its signals and its logging."""

import asyncio
import socket
from collections.abc import Generator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import uvicorn

from ..service.engine import Engine
from .app import web_app


class Server(uvicorn.Server):
    def __init__(self, engine: Engine, closing: asyncio.Event) -> None:
        app = web_app(engine)
        # Links get the path of `base_url`. A request is answered with it or without, as a proxy may strip it.
        app.root_path = unquote(urlsplit(engine.settings.base_url).path).rstrip("/")
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
        )
        config.load()
        super().__init__(config)
        self._closing = closing

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield

    async def main_loop(self) -> None:
        """Wait until the daemon closes. uvicorn's own loop wakes ten times a second, which an idle daemon must not."""
        await self._closing.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Close every connection at once. The engine has stopped, so no request has anything to wait for."""
        for server in self.servers:
            server.close()
        if tasks := self.server_state.tasks:
            await asyncio.wait(tasks, timeout=0.1)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if tasks:
            await asyncio.wait(tasks, timeout=1)
