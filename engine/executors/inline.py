"""The loop and thread executors: attempts in the engine's own process."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from inspect import iscoroutinefunction
from threading import get_ident
from typing import Any

from ..authoring.dag import DAG
from ..authoring.host import HOST, drive, is_pending
from ..execution.context import task_environment
from ..execution.run import AttemptHost, call_back, run_attempt
from ..model.clock import Clock
from ..model.errors import AirflowException, HandedOver, describe
from ..model.instants import Micros
from ..model.records import Command, Order, Outcome
from ..model.settings import Settings
from .base import AttemptDesk, Desk
from .process.jobs import CommandProcess
from .process.launcher import Launcher
from .threads import Threads
from .watchdog import Watchdog


class Workshop:
    """What all attempts in this process share."""

    def __init__(
        self, settings: Settings, launcher: Launcher, clock: Clock, resources: Mapping[str, Any]
    ) -> None:
        self.resources = resources
        self.settings, self.launcher, self.clock = settings, launcher, clock
        self.threads, self.watchdog = Threads(), Watchdog(settings.loop_block_warning)
        self.services: dict[object, Any] = {}
        self.loop, self.loop_thread = asyncio.get_running_loop(), get_ident()

    async def close(self) -> None:
        for service in self.services.values():
            await service.close()
        self.watchdog.close()
        self.threads.close()


class InlineHost(AttemptHost):
    """Serves user code on the loop's thread and on any other."""

    _command: CommandProcess | None = None
    _interruption: BaseException | None = None

    def __init__(self, shop: Workshop, desk: Desk) -> None:
        self._shop, self._desk, self.settings = shop, desk, shop.settings

    def scope(self) -> contextvars.Context:
        """Fresh context variables, in which this is the current host."""
        scope = contextvars.Context()
        scope.run(HOST.set, self)
        return scope

    def ask(self, request: str, *arguments: Any) -> Any:
        if get_ident() != self._shop.loop_thread:
            return self._wait_for(lambda: self._desk.answer(request, arguments))
        # The loop cannot wait for a commit. The write is visible at once, and durable before the task's result.
        answer = self._desk.answer(request, arguments)
        return None if isinstance(answer, asyncio.Future) else answer

    async def ask_async(self, request: str, *arguments: Any) -> Any:
        if get_ident() != self._shop.loop_thread:
            return self.ask(request, *arguments)
        answer: Any = self._desk.answer(request, arguments)
        return await answer if isinstance(answer, asyncio.Future) else answer  # pyright: ignore[reportUnknownVariableType]

    async def resolve(self, value: Any) -> Any:
        if not is_pending(value):
            return value
        if get_ident() == self._shop.loop_thread:
            return await value
        scope = contextvars.copy_context()
        return self._wait_for(lambda: asyncio.Task(_guarded(value), context=scope))

    def resources(self) -> Mapping[str, Any] | None:
        return self._shop.resources

    def now(self) -> Micros:
        return self._shop.clock.wall()

    async def sleep(self, seconds: float) -> None:
        await self.ask_async("sleep", seconds)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if iscoroutinefunction(function) or get_ident() != self._shop.loop_thread:
            return await self.resolve(function(*arguments))
        working = self._shop.threads.submit(contextvars.copy_context().run, function, *arguments)
        self.adopt(working)
        result, error = await asyncio.shield(working)
        if error is not None:
            raise error
        return await self.resolve(result)

    def adopt(self, child: asyncio.Future[Any]) -> None:
        """Told of each subtask and thread call that its code starts."""

    def shared(self, kind: Callable[[Settings], Any]) -> Any:
        if kind not in self._shop.services:
            self._shop.services[kind] = kind(self.settings)
        return self._shop.services[kind]

    def write(self, text: str) -> None:
        if get_ident() == self._shop.loop_thread:
            self._desk.write(text)
        else:
            self._shop.threads.post(self._desk.write, text)

    def run_command(self, command: Command) -> tuple[int, str | None]:
        def start() -> object:
            if self._interruption is not None:
                raise self._interruption
            self._command = CommandProcess(self._shop.launcher.parent(), self._desk, command)
            return self._command.result

        if get_ident() == self._shop.loop_thread:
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

        self._shop.threads.post(on_loop)
        return done.result()


class LoopAttempt(InlineHost):
    _offspring: set[asyncio.Future[Any]] | None = None
    """Its subtasks and thread calls. It is not gone until they are."""

    def __init__(
        self,
        shop: Workshop,
        desk: AttemptDesk,
        run: Callable[[Any, Order, AttemptHost], Awaitable[None]],
        subject: object,
        order: Order,
    ) -> None:
        """`run` and `subject` are `run_attempt` and a DAG, or `run_trigger` and a trigger's class."""
        self._shop, self._desk, self._attempt, self.settings = shop, desk, desk, shop.settings
        # A plain asyncio task: under an anyio scope, an `await` in the user's `finally` would be cancelled too.
        task = asyncio.Task(self._run(run, subject, order), loop=shop.loop, context=self.scope())
        self._task: asyncio.Task[None] | None = task
        shop.watchdog.watch(task, desk.blame)

    @property
    def is_on_loop(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return get_ident() == self._shop.loop_thread

    async def _run(
        self, run: Callable[[Any, Order, AttemptHost], Awaitable[None]], subject: object, order: Order
    ) -> None:
        reason = "The attempt ended without an outcome."
        try:
            if self._interruption is None:
                await run(subject, order, self)
        except GeneratorExit:
            raise
        except HandedOver:
            return
        except BaseException as error:
            reason = describe(error)
        finally:
            del self._shop.watchdog.suspects[self._task]
            self._task = self.context = None
        if self._offspring:
            everyone = asyncio.gather(*self._offspring, return_exceptions=True)
            everyone.add_done_callback(lambda _: self._attempt.gone(reason))
        else:
            self._attempt.gone(reason)

    def adopt(self, child: asyncio.Future[Any]) -> None:
        if self._offspring is None:
            self._offspring = set()
        self._offspring.add(child)
        self._shop.watchdog.watch(child, self._attempt.blame)
        child.add_done_callback(self._release)

    def _release(self, child: asyncio.Future[Any]) -> None:
        del self._shop.watchdog.suspects[child]
        if self._offspring:
            self._offspring.discard(child)

    def conclude(self, error: BaseException | None) -> BaseException | None:
        # A coroutine that blocks past its deadline, or swallows the cancellation, has timed out all the same.
        cause = self._interruption or (self._attempt.timeout_error() if self._attempt.is_overdue() else None)
        if cause is not None and error is not None and error is not cause:
            cause = cause.with_traceback(error.__traceback__)
        error = cause or error
        if self._offspring:
            subtasks = [child for child in self._offspring if isinstance(child, asyncio.Task)]
            # What a successful task leaves running, such as a shared client's upkeep, is no longer the task.
            for subtask in subtasks:
                if error is None:
                    self._offspring.discard(subtask)
                else:
                    subtask.cancel()
        return error

    def finish(self, outcome: Outcome) -> None:
        self._attempt.finish(outcome)

    def interrupt(self, error: BaseException) -> bool:
        self._interruption = error
        if self._command is not None:
            self._command.interrupt(error)
        if self._task is not None and self.interruptible:
            self._task.cancel()
        return True

    def kill(self) -> bool:
        if self._task is not None:
            self._task.cancel()
        return super().kill()


class ThreadAttempt(InlineHost):
    def __init__(self, shop: Workshop, desk: AttemptDesk, dag: DAG, order: Order) -> None:
        super().__init__(shop, desk)
        self._attempt = desk
        self._outcome: Outcome | None = None
        shop.threads.start(lambda: self.scope().run(self._run, dag, order))

    def _run(self, dag: DAG, order: Order) -> None:
        reason = "The attempt ended without an outcome."
        try:
            drive(run_attempt(dag, order, self))
        except BaseException as error:
            reason = describe(error)
        self.context = None
        self._shop.threads.post(self._end, reason)

    def _end(self, reason: str) -> None:
        if self._outcome is not None:
            self._attempt.finish(self._outcome)
        self._attempt.gone(reason)

    def conclude(self, error: BaseException | None) -> BaseException | None:
        return self._interruption or error

    def finish(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def interrupt(self, error: BaseException) -> bool:
        self._interruption = error
        return self._command is not None and self._command.interrupt(error)

    def kill(self) -> bool:
        # A thread cannot be stopped, but `on_kill` may end what it is blocked on.
        if self.interruptible and (context := self.context) is not None:
            task = context["task"]
            on_kill, task.on_kill = task.on_kill, lambda: None
            self._shop.threads.start(lambda: self.scope().run(drive, call_back(on_kill, self)))
        return super().kill()


async def _guarded(work: Any) -> Any:
    """`SystemExit` or `KeyboardInterrupt` in an asyncio task would stop the whole loop."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise AirflowException(f"A subtask raised {describe(error)}") from error


@contextmanager
def guarding_subtasks() -> Generator[None]:
    """Have the tasks that attempts create guarded and tracked. The host's own tasks are made as before."""
    loop = asyncio.get_running_loop()
    previous: Any = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any], **options: Any) -> Any:
        host = HOST.get()
        wrapped = _guarded(work) if isinstance(host, LoopAttempt) else work
        task: asyncio.Task[Any] = (
            previous(loop, wrapped, **options) if previous else asyncio.Task(wrapped, loop=loop, **options)
        )
        if isinstance(host, LoopAttempt):
            host.adopt(task)
            task.add_done_callback(lambda _: work.close())  # it was never started, if cancelled at once
        return task

    loop.set_task_factory(create)  # pyright: ignore[reportArgumentType]
    try:
        yield
    finally:
        if loop.get_task_factory() is create:
            loop.set_task_factory(previous)
