"""A follower's calls to the leader. `wire` describes the messages."""

import asyncio
import os
import select
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

import msgspec

from ..model.errors import NotLeader
from ..model.sockets import socket_path
from . import wire
from .actor import Actor

_MOST_IDLE = 8


class Link(NamedTuple):
    """A connection to the leader. It carries one call at a time, and closing it cancels that call."""

    greeting: wire.Greeting
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    inode: int
    """That of the socket which it was made to."""


class Follower:
    """Passes commands to a home's leader. It keeps a few connections, since making one costs more than a call."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._idle: list[Link] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    def keep_links(self) -> None:
        """From now on, keep the connections that are made on this loop. No other loop could use them."""
        self._loop = asyncio.get_running_loop()

    def close(self) -> None:
        self._loop = None
        while self._idle:
            self._idle.pop().writer.close()

    async def connect(self) -> Link:
        """Connect to the leader, and read its greeting. The caller closes the writer."""
        writer = None
        try:
            with socket_path(self._home) as path:
                inode = os.stat(path).st_ino
                reader, writer = await asyncio.open_unix_connection(path, limit=wire.LONGEST_LINE)
            greeting = wire.decode_greeting(await reader.readline())
        except BaseException as error:
            if writer is not None:
                writer.close()
            if isinstance(error, OSError | msgspec.DecodeError):
                raise NotLeader("No leader answers.") from None
            raise
        return Link(greeting, reader, writer, inode)

    async def call(self, call: wire.Call, actor: Actor | None) -> Any:
        """Run a command on the leader, and return its result."""
        link = await self._send(call, actor)
        try:
            reply = await _receive(link)
        except BaseException:
            link.writer.close()
            raise
        # A leader that only holds the home for a CLI call waits until its callers have gone.
        if self._is_on_own_loop() and link.greeting.scheduling and len(self._idle) < _MOST_IDLE:
            self._idle.append(link)
        else:
            link.writer.close()
        assert isinstance(reply, wire.Result)
        return reply.decode()

    async def stream(self, call: wire.Call, actor: Actor | None) -> AsyncGenerator[Any]:
        """Run a streaming command on the leader, and yield its items."""
        link = await self._send(call, actor)
        try:
            while isinstance(reply := await _receive(link), wire.Item):
                yield reply.decode()
        finally:
            link.writer.close()

    async def _send(self, call: wire.Call, actor: Actor | None) -> Link:
        request = wire.encode_request(call, actor)
        link = self._take_idle() or await self.connect()
        try:
            link.greeting.require_same_version()
            link.writer.write(request)
        except BaseException:
            link.writer.close()
            raise
        return link

    def _take_idle(self) -> Link | None:
        while self._is_on_own_loop() and self._idle:
            link = self._idle.pop()
            if self._reaches_leader(link):
                return link
            link.writer.close()
        return None

    def _is_on_own_loop(self) -> bool:
        return asyncio.get_running_loop() is self._loop

    def _reaches_leader(self, link: Link) -> bool:
        """Whether an idle connection is still answered. A command that is sent in vain may not be repeated.

        The kernel knows of a leader's end before the loop does. A fork of that leader can keep its end
        of the connection open, so the home must also still have the same socket.
        """
        if link.writer.is_closing():
            return False
        poll = select.poll()
        poll.register(link.writer.get_extra_info("socket"), select.POLLIN)
        try:
            return not poll.poll(0) and os.stat(f"{self._home}/leader.sock").st_ino == link.inode
        except OSError:
            return False


async def _receive(link: Link) -> wire.Result | wire.End:
    try:
        line = await link.reader.readline()
    except BrokenPipeError:  # Only a write gives this, so the request never arrived whole.
        raise NotLeader("No leader answers.") from None
    except OSError:
        raise wire.unanswered() from None
    return wire.decode_reply(line)
