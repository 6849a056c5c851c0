"""The loop executor: an attempt is an asyncio task on the engine's own loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from ..authoring.host import HOST
from ..execution.run import AttemptHost
from ..model.errors import HandedOver, describe
from ..model.records import Order, Outcome
from .base import AttemptHandler
from .host import InlineHost, guarded
from .infrastructure import Infrastructure


class LoopAttempt(InlineHost):
    """An attempt or a trigger that is running on the loop, and the host of its code."""

    _children: set[asyncio.Future[Any]] | None = None
    """Its subtasks and thread calls. It has not exited until they have."""

    def __init__(
        self,
        infra: Infrastructure,
        handler: AttemptHandler,
        run: Callable[[Any, Order, AttemptHost], Awaitable[None]],
        subject: object,
        order: Order,
    ) -> None:
        """`run` and `subject` are `run_attempt` and a DAG, or `run_trigger` and a trigger's class."""
        self._infra = infra
        self._handler = handler
        self._attempt = handler
        self.settings = infra.settings
        # A plain asyncio task: under an anyio scope, an `await` in the user's `finally` would be cancelled too.
        task = asyncio.Task(self._run(run, subject, order), loop=infra.loop, context=self.scope())
        self._task: asyncio.Task[None] | None = task
        infra.watchdog.watch(task, handler.warn_of_blocked_loop)

    @property
    def is_on_loop(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return get_ident() == self._infra.loop_thread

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
            del self._infra.watchdog.suspects[self._task]
            self._task = None
            self.context = None
        if self._children:
            everyone = asyncio.gather(*self._children, return_exceptions=True)
            everyone.add_done_callback(lambda _: self._attempt.exited(reason))
        else:
            self._attempt.exited(reason)

    def adopt(self, child: asyncio.Future[Any]) -> None:
        if self._children is None:
            self._children = set()
        self._children.add(child)
        self._infra.watchdog.watch(child, self._attempt.warn_of_blocked_loop)
        child.add_done_callback(self._release)

    def _release(self, child: asyncio.Future[Any]) -> None:
        del self._infra.watchdog.suspects[child]
        if self._children:
            self._children.discard(child)

    def end_work(self, error: BaseException | None) -> BaseException | None:
        # A coroutine that blocks past its deadline, or swallows the cancellation, has timed out all the same.
        cause = self._interruption
        if cause is None and self._attempt.is_overdue():
            cause = self._attempt.timeout_error()
        if cause is not None and error is not None and error is not cause:
            cause = cause.with_traceback(error.__traceback__)
        error = cause or error
        if self._children:
            subtasks = [child for child in self._children if isinstance(child, asyncio.Task)]
            # What a successful task leaves running, such as a shared client's upkeep, is no longer the task.
            for subtask in subtasks:
                if error is None:
                    self._children.discard(subtask)
                else:
                    subtask.cancel()
        return error

    def finish(self, outcome: Outcome) -> None:
        self._attempt.record_outcome(outcome)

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


@contextmanager
def guarding_subtasks() -> Generator[None]:
    """Have the tasks that attempts create guarded and tracked. The host's own tasks are made as before."""
    loop = asyncio.get_running_loop()
    previous: Any = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any], **options: Any) -> Any:
        host = HOST.get()
        wrapped = guarded(work) if isinstance(host, LoopAttempt) else work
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
