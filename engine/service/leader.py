"""The leader's socket, from the leader's side."""

import asyncio
import inspect
import logging
import os
import socket
from contextlib import aclosing, suppress
from typing import Any

from ..model import values
from ..model.engine_log import note
from ..model.errors import AirflowBadRequest, NotLeader, TideloopError, format_error, pack_error
from .audit import AuditCommands, account_of
from .commands import COMMANDS
from .home import socket_path
from .wire import LONGEST_LINE, Greeting, line


class Switchboard:
    def __init__(self, engine: AuditCommands, home: str, scheduling: bool) -> None:
        self._engine, self._home = engine, home
        self._greeting = line(Greeting(os.getpid(), scheduling))
        self._is_closing = False
        self._server: asyncio.Server | None = None
        self._callers: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        link = socket.socket(socket.AF_UNIX)
        with socket_path(self._home) as path:
            with suppress(FileNotFoundError):
                os.remove(path)
            link.bind(path)
            os.chmod(path, 0o600)
        self._server = await asyncio.start_unix_server(
            self._serve, sock=link, limit=LONGEST_LINE, backlog=4096
        )

    async def close(self, patience: float | None) -> None:
        """Take no more callers, and give those that are connected this long to finish."""
        if self._server is None or self._is_closing:
            return
        self._is_closing = True
        self._server.close()
        with suppress(FileNotFoundError):
            os.remove(f"{self._home}/leader.sock")
        await asyncio.sleep(0)
        if self._callers:
            await asyncio.wait(self._callers, timeout=patience)
        for caller in self._callers:
            caller.cancel()
        await asyncio.gather(*self._callers, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = asyncio.current_task()
        assert caller is not None
        self._callers.add(caller)
        answering: asyncio.Task[None] | None = None
        try:
            writer.write(self._greeting)
            # Reading on while a command runs is how a caller that has gone is noticed.
            while request := await reader.readline():
                answering = asyncio.create_task(self._answer(request, writer))
        except (OSError, ValueError, asyncio.CancelledError):
            pass
        finally:
            if answering is not None:
                answering.cancel()
                await asyncio.gather(answering, return_exceptions=True)
            writer.close()
            self._callers.discard(caller)

    async def _answer(self, request: bytes, writer: asyncio.StreamWriter) -> None:
        try:
            name, arguments, person = _parse(request)
            if not self._engine.is_leader:
                raise NotLeader("The leader is starting or stopping.")
            result = COMMANDS[name](self._engine, **arguments)
            if inspect.isasyncgen(result):
                async with aclosing(result):
                    async for item in result:
                        writer.write(line(["item", item]))
                        await writer.drain()
                reply = line(["end", None])
            else:
                reply = line(["result", result := await result])
            if person is not None and (account := account_of(name, arguments, result)):
                await self._engine.record(person, "cli", *account)
        except ConnectionError:
            return
        except Exception as error:
            if not isinstance(error, TideloopError):
                note(logging.ERROR, "command_failed", detail=format_error(error))
            reply = line(["error", pack_error(error)])
        writer.write(reply)


def _parse(request: bytes) -> tuple[str, dict[str, Any], str | None]:
    name, arguments, person = values.decode(request.decode())
    if name not in COMMANDS:
        raise AirflowBadRequest(f"The daemon has no command {name!r}. Restart it, if Tideloop was upgraded.")
    return name, arguments, person
