"""The host of code that runs in the engine's own process: on its loop, or on a thread."""

from __future__ import annotations

import asyncio
import contextvars
import os
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from inspect import iscoroutinefunction
from threading import get_ident
from typing import Any

from ..authoring.host import HOST, Host, is_pending
from ..authoring.secret_backends import CONNECTION, VARIABLE
from ..execution.context import task_environment
from ..execution.engine_calls import would_block_loop
from ..execution.run import AttemptHost
from ..model.errors import AirflowException, EngineStopped, describe
from ..model.instants import Micros
from ..model.records import Command
from ..model.requests.attempts import Sleep
from ..model.requests.base import Answer, Request, SlowRequest, Write
from ..model.requests.secrets import GetSecret, ListSecrets, Mask, Redact
from ..model.requests.xcoms import GetXComs
from ..model.settings import Settings
from .base import Handler
from .infrastructure import SHORTAGE_PAUSE, SHORTAGES, Infrastructure
from .process.jobs import CommandProcess

_SECRET_READS = (GetSecret, ListSecrets, Mask, Redact)
_READS = (*_SECRET_READS, GetXComs)
"""The requests that a thread may answer for itself while the loop stands still."""
_LOOK_AGAIN = 0.05
_LOOKS_TO_DEADLOCK = 3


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
            return self._wait_for(lambda: self._handler.answer(request), isinstance(request, _READS))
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
        ended: Future[None] = Future()
        scope = contextvars.copy_context()

        def work() -> Any:
            try:
                return scope.run(function, *arguments)
            finally:
                ended.set_result(None)

        working = self._infra.threads.submit(work)
        self.adopt_call(ended)
        result, error = await working
        if error is not None:
            raise error
        return await self.resolve(result)

    def adopt_call(self, call: Future[Any]) -> None:
        """Hear of a function that its code has handed to another thread."""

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
            self._infra.require_spare_descriptors()
            self._command = CommandProcess(self._infra.launcher.parent(), self._handler, command)
            return self._command.result

        if get_ident() == self._infra.loop_thread:
            raise AirflowException(
                "A Bash command would block the event loop. Run it from a task that is not async."
            )
        if command.env is None:
            command.env = dict(os.environ) | task_environment(self.context)
        while True:
            try:
                return self._wait_for(start)
            except OSError as error:
                if error.errno not in SHORTAGES:
                    raise
            finally:
                self._command = None
            time.sleep(SHORTAGE_PAUSE)

    def kill(self) -> bool:
        if self._command is not None:
            self._command.kill()
        return False

    def _wait_for(self, call: Callable[[], Any], is_read: bool = False) -> Any:
        """From a thread: make a call on the loop, and block until it, or the future that it returns, is done."""
        done: Future[Any] = Future()

        def copy(answer: asyncio.Future[Any]) -> None:
            if error := (asyncio.CancelledError() if answer.cancelled() else answer.exception()):
                done.set_exception(error)
            else:
                done.set_result(answer.result())

        def on_loop() -> None:
            if not done.set_running_or_notify_cancel():
                return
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
        looks_while_blocked = 0
        while not wait([done], _LOOK_AGAIN if is_read else 1).done:
            if self._infra.loop.is_closed():
                raise EngineStopped("The engine has stopped.")
            looks_while_blocked = looks_while_blocked + 1 if self._is_loop_waiting_for_thread() else 0
            if is_read and looks_while_blocked and done.cancel():
                return call()
            if looks_while_blocked >= _LOOKS_TO_DEADLOCK and self._has_the_loop() and done.cancel():
                raise AirflowException(
                    "This thread needs the engine, whose loop its async task blocks by waiting for the thread. "
                    "Await it with asyncio.to_thread, or make the task a plain def."
                )
        return done.result()

    def _is_loop_waiting_for_thread(self) -> bool:
        """Tell whether code on the loop is blocked in `Future.result`, `Thread.join` or the like."""
        frame = sys._current_frames().get(self._infra.loop_thread)  # pyright: ignore[reportPrivateUsage]
        return frame is not None and frame.f_globals.get("__name__") == "threading"

    def _has_the_loop(self) -> bool:
        """Tell whether it is this host's own code that the loop is running."""
        return False


class OutsideHost(Host):
    """Serves code in the engine's process that is in no attempt. It may only read Variables and connections."""

    def __init__(self, infra: Infrastructure, handler: Handler) -> None:
        self.settings = infra.settings
        self._inside = InlineHost(infra, handler)
        self._pid = os.getpid()

    def ask(self, request: Request[Answer]) -> Answer:
        if _is_for_tasks_only(request):
            return super().ask(request)
        kind = type(request)
        if os.getpid() == self._pid and kind in _SECRET_READS:
            return self._inside.ask(request)
        if kind in (GetSecret, ListSecrets):
            raise AirflowException(
                "A fork of an async or thread task cannot reach the engine. "
                "Pass it the Variable or connection, or give the task executor='process'."
            )
        return super().ask(request)


def _is_for_tasks_only(request: Request[Any]) -> bool:
    """Recognise a request for a key, such as that of the secrets in XComs."""
    return isinstance(request, GetSecret | ListSecrets) and request.kind not in (VARIABLE, CONNECTION)


async def guarded(work: Any) -> Any:
    """Await `work`, and turn `SystemExit` and `KeyboardInterrupt` into errors, since they would stop the loop."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise AirflowException(f"A subtask raised {describe(error)}") from error
