"""The leader's server, which runs the commands of followers and the CLI. `wire` describes the messages."""

import asyncio
import inspect
import logging
import os
import socket
from collections.abc import Callable
from contextlib import aclosing, suppress
from types import MethodType
from typing import Any, cast

from ..model.engine_log import log_event
from ..model.errors import EngineStopped, NotLeader, TideloopError, format_error, pack_error
from ..model.sockets import keep_from_forks, socket_path
from . import wire
from .actor import Actor, acting_as
from .backend import Backend
from .commands import COMMANDS
from .result_types import describe_result
from .services import Services

_NOT_LEADING = "The leader is starting or stopping."


class LeaderServer:
    """Listens on the home's socket, which only the home's owner may open."""

    def __init__(self, services: Services, backend: Backend, scheduling: bool) -> None:
        self._services = services
        self._backend = backend
        self._home = backend.settings.home
        self._greeting = wire.encode_message(wire.Greeting(os.getpid(), scheduling, wire.VERSION))
        self._is_closing = False
        self._server: asyncio.Server | None = None
        self._callers: dict[asyncio.Task[Any], asyncio.Task[None] | None] = {}
        """The task that serves each connection, and the one that answers its latest request."""

    async def open(self) -> None:
        """Start to listen, in the place of any socket that a dead leader left behind."""
        listener = socket.socket(socket.AF_UNIX)
        with socket_path(self._home) as path:
            with suppress(FileNotFoundError):
                os.remove(path)
            listener.bind(path)
            os.chmod(path, 0o600)
        self._server = await asyncio.start_unix_server(
            self._serve, sock=listener, limit=wire.LONGEST_LINE, backlog=4096
        )
        keep_from_forks(self, listener)

    async def close(self, timeout: float | None) -> None:
        """Take no more callers, and give those that are connected this long to finish.

        Once the engine has stepped down, only the commands under way are waited for.
        """
        if self._server is None or self._is_closing:
            return
        self._is_closing = True
        self._server.close()
        with suppress(FileNotFoundError):
            os.remove(f"{self._home}/leader.sock")
        await asyncio.sleep(0)  # A connection that was just accepted joins the callers.
        awaited = [*self._callers] if self._backend.is_leader else [*filter(None, self._callers.values())]
        if awaited and not self._backend.is_giving_way:
            await asyncio.wait(awaited, timeout=timeout)
        for caller in self._callers:
            caller.cancel()
        await asyncio.gather(*self._callers, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one caller's requests until it disconnects, which cancels a command that is under way."""
        caller = asyncio.current_task()
        assert caller is not None
        self._callers[caller] = None
        answering: asyncio.Task[None] | None = None
        try:
            keep_from_forks(writer, writer.get_extra_info("socket"))
            writer.write(self._greeting)
            # Reading on while a command runs is how a caller that has gone is noticed.
            while request := await reader.readline():
                answering = asyncio.create_task(self._answer(request, writer))
                self._callers[caller] = answering
        except (OSError, ValueError, asyncio.CancelledError):
            pass
        finally:
            is_idle = answering is None or answering.done()
            if answering is not None:
                answering.cancel()
                await asyncio.gather(answering, return_exceptions=True)
            if self._backend.is_giving_way or (self._is_closing and is_idle):
                # Its command, or else its next one, is for the next leader.
                with suppress(OSError, RuntimeError):
                    writer.write(wire.encode_message(wire.Failure(pack_error(NotLeader(_NOT_LEADING)))))
            writer.close()
            del self._callers[caller]

    async def _answer(self, request: bytes, writer: asyncio.StreamWriter) -> None:
        try:
            reply = await self._run(request, writer)
        except ConnectionError:
            return
        except Exception as error:
            if isinstance(error, EngineStopped) and self._backend.is_giving_way:
                return  # The caller is sent on to the daemon when its connection is closed.
            if not isinstance(error, TideloopError):
                log_event(logging.ERROR, "command_failed", detail=format_error(error))
            reply = wire.Failure(pack_error(error))
        writer.write(wire.encode_message(reply))

    async def _run(self, request: bytes, writer: asyncio.StreamWriter) -> wire.Result | wire.End:
        """Run the command in a request, send any items that it yields, and return the reply's last message."""
        call, actor = wire.decode_request(request)
        command = self._services.commands.get(call.name)
        if command is None:
            raise wire.refusal_of_other_release()
        must_end = not COMMANDS[cast("MethodType", command).__func__]
        if not self._backend.is_leader or (must_end and self._backend.is_giving_way):
            raise NotLeader(_NOT_LEADING)
        self._backend.commands_that_must_end += must_end
        try:
            return await self._carry_out(command, call, actor, writer)
        finally:
            self._backend.commands_that_must_end -= must_end

    async def _carry_out(
        self, command: Callable[..., Any], call: wire.Call, actor: Actor | None, writer: asyncio.StreamWriter
    ) -> wire.Result | wire.End:
        result_type = describe_result(inspect.unwrap(command))
        with acting_as(actor):
            outcome = command(*call.args, **call.kwargs)
            if not inspect.isasyncgen(outcome):
                return wire.Result.of(result_type, await outcome)
        async with aclosing(outcome):
            async for item in outcome:
                writer.write(wire.encode_message(wire.Item.of(result_type, item)))
                await writer.drain()
        return wire.End()
