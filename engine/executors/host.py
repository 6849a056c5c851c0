"""The host of code that runs in the engine's own process: on its loop, or on a thread."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from inspect import iscoroutinefunction
from threading import get_ident
from typing import Any

from ..authoring.host import HOST, is_pending
from ..execution.context import task_environment
from ..execution.engine_calls import would_block_loop
from ..execution.run import AttemptHost
from ..model.errors import AirflowException, describe
from ..model.instants import Micros
from ..model.records import Command
from ..model.requests.attempts import Sleep
from ..model.requests.base import Answer, Request, SlowRequest, Write
from ..model.settings import Settings
from .base import Handler
from .infrastructure import Infrastructure
from .process.jobs import CommandProcess


class InlineHost(AttemptHost):
    """Serves user code on the loop's thread, which calls the handler directly, and on any other, which waits for it."""

    _command: CommandProcess | None = None
    _interruption: BaseException | None = None

    def __init__(self, infra: Infrastructure, handler: Handler) -> None:
        self._infra = infra
        self._handler = handler
        self.settings = infra.settings

    def scope(self) -> contextvars.Context:
        """Fresh context variables, in which this is the current host."""
        scope = contextvars.Context()
        scope.run(HOST.set, self)
        return scope

    def ask(self, request: Request[Answer]) -> Answer:
        if get_ident() != self._infra.loop_thread:
            return self._wait_for(lambda: self._handler.answer(request))
        if isinstance(request, SlowRequest):
            raise would_block_loop()
        answer: Any = self._handler.answer(request)
        if isinstance(request, Write):
            answer = None  # It is a future for the commit, which the loop cannot wait for.
        return answer

    async def ask_async(self, request: Request[Answer]) -> Answer:
        if get_ident() != self._infra.loop_thread:
            return self.ask(request)
        answer: Any = self._handler.answer(request)
        if asyncio.isfuture(answer):
            return await answer
        return answer

    def tell(self, request: Request[None]) -> None:
        if get_ident() == self._infra.loop_thread:
            self._handler.answer(request)
        else:
            self._infra.threads.post(self._handler.answer, request)

    async def resolve(self, value: Any) -> Any:
        if not is_pending(value):
            return value
        if get_ident() == self._infra.loop_thread:
            return await value
        scope = contextvars.copy_context()
        return self._wait_for(lambda: asyncio.Task(guarded(value), context=scope))

    def resources(self) -> Mapping[str, Any] | None:
        return self._infra.resources

    def now(self) -> Micros:
        return self._infra.clock.wall()

    async def sleep(self, seconds: float) -> None:
        await self.ask_async(Sleep(seconds))

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if iscoroutinefunction(function) or get_ident() != self._infra.loop_thread:
            return await self.resolve(function(*arguments))
        working = self._infra.threads.submit(contextvars.copy_context().run, function, *arguments)
        self.adopt(working)
        result, error = await asyncio.shield(working)
        if error is not None:
            raise error
        return await self.resolve(result)

    def adopt(self, child: asyncio.Future[Any]) -> None:
        """Told of each subtask and thread call that its code starts."""

    def shared(self, kind: Callable[[Settings], Any]) -> Any:
        return self._infra.shared(kind, self.settings)

    def write(self, text: str) -> None:
        if get_ident() == self._infra.loop_thread:
            self._handler.write(text)
        else:
            self._infra.threads.post(self._handler.write, text)

    def run_command(self, command: Command) -> tuple[int, str | None]:
        def start() -> object:
            if self._interruption is not None:
                raise self._interruption
            self._command = CommandProcess(self._infra.launcher.parent(), self._handler, command)
            return self._command.result

        if get_ident() == self._infra.loop_thread:
            raise AirflowException(
                "A Bash command would block the event loop. Run it from a task that is not async."
            )
        if command.env is None:
            command.env = dict(os.environ) | task_environment(self.context)
        try:
            return self._wait_for(start)
        finally:
            self._command = None

    def kill(self) -> bool:
        if self._command is not None:
            self._command.kill()
        return False

    def _wait_for(self, call: Callable[[], Any]) -> Any:
        """From a thread: make a call on the loop, and block until it, or the future that it returns, is done."""
        done: Future[Any] = Future()

        def copy(answer: asyncio.Future[Any]) -> None:
            if error := (asyncio.CancelledError() if answer.cancelled() else answer.exception()):
                done.set_exception(error)
            else:
                done.set_result(answer.result())

        def on_loop() -> None:
            try:
                answer = call()
            except BaseException as error:
                done.set_exception(error)
                return
            if isinstance(answer, asyncio.Future):
                answer.add_done_callback(copy)  # pyright: ignore[reportUnknownMemberType]
            else:
                done.set_result(answer)

        self._infra.threads.post(on_loop)
        return done.result()


async def guarded(work: Any) -> Any:
    """Await `work`, and turn `SystemExit` and `KeyboardInterrupt` into errors, since they would stop the loop."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise AirflowException(f"A subtask raised {describe(error)}") from error
