"""A follower's calls to the leader. `wire` describes the messages."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from ..model.errors import NotLeader
from ..model.sockets import socket_path
from . import wire
from .actor import Actor


async def connect(home: str) -> tuple[wire.Greeting, asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect to the home's leader, and read its greeting. The caller closes the writer."""
    writer = None
    try:
        with socket_path(home) as path:
            reader, writer = await asyncio.open_unix_connection(path, limit=wire.LONGEST_LINE)
        greeting = wire.decode_greeting(await reader.readline())
    except BaseException as error:
        if writer is not None:
            writer.close()
        if isinstance(error, OSError | msgspec.DecodeError):
            raise NotLeader("No leader answers.") from None
        raise
    return greeting, reader, writer


async def call(home: str, name: str, arguments: dict[str, Any], actor: Actor | None) -> AsyncGenerator[Any]:
    """Run a command on the leader, and yield its one result or the items of its stream."""
    request = wire.encode_request(wire.Call(name, (), arguments), actor)
    greeting, reader, writer = await connect(home)
    try:
        greeting.require_same_version()
        writer.write(request)
        while isinstance(reply := await _receive(reader), wire.Item):
            yield reply.decode()
        if isinstance(reply, wire.Result):
            yield reply.decode()
    finally:
        writer.close()


async def _receive(reader: asyncio.StreamReader) -> wire.Result | wire.End:
    try:
        line = await reader.readline()
    except OSError:
        raise wire.unanswered() from None
    return wire.decode_reply(line)
