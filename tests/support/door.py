"""An engine that serves its console and API on the test's own loop, so that it can have a virtual clock."""

import asyncio
import socket
from contextlib import asynccontextmanager

from support.web import call
from tideloop.engine.web.port import Port


class Door:
    def __init__(self, engine, port):
        self.engine, self.url = engine, f"http://127.0.0.1:{port}"

    async def __call__(self, method, path, body=None, **headers):
        return await asyncio.to_thread(call, method, self.url + path, body, **headers)

    async def token(self, name, password):
        return await self("POST", "/auth/token", {"username": name, "password": password})

    async def bearer(self, name, role="admin"):
        reply = await self.token(name, await self.engine._services.accounts.create_user(name, role))
        return {"Authorization": f"Bearer {reply.json['access_token']}"}

    async def follow_link(self, name):
        link = await self.engine._services.accounts.login_link(name)
        return await self("GET", path := link[link.index("/login") :]), path


@asynccontextmanager
async def opened(engine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = Port(engine)
        try:
            async with engine:
                port.open(listener)
                yield Door(engine, listener.getsockname()[1])
        finally:
            await port.aclose()
