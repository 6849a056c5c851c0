"""A follower's call to the leader. `wire` describes the messages."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from ..model.errors import NotLeader
from .home import socket_path
from .wire import LONGEST_LINE, Greeting, read_reply, request, unanswered


async def connect(home: str) -> tuple[Greeting, asyncio.StreamReader, asyncio.StreamWriter]:
    writer = None
    try:
        with socket_path(home) as path:
            reader, writer = await asyncio.open_unix_connection(path, limit=LONGEST_LINE)
        return msgspec.json.decode(await reader.readline(), type=Greeting), reader, writer
    except BaseException as error:
        if writer is not None:
            writer.close()
        if isinstance(error, OSError | msgspec.DecodeError):
            raise NotLeader("No leader answers.") from None
        raise


async def call(home: str, name: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
    """Yield the items of a stream, or else the one result."""
    message = request(name, arguments)
    _, reader, writer = await connect(home)
    try:
        writer.write(message)
        while True:
            try:
                kind, content = read_reply(await reader.readline())
            except OSError:
                raise unanswered() from None
            if kind != "end":
                yield content
            if kind != "item":
                return
    finally:
        writer.close()
