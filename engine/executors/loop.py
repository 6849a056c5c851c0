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
from .services import Workshop


class LoopAttempt(InlineHost):
    _offspring: set[asyncio.Future[Any]] | None = None
    """Its subtasks and thread calls. It is not gone until they are."""

    def __init__(
        self,
        shop: Workshop,
        handler: AttemptHandler,
        run: Callable[[Any, Order, AttemptHost], Awaitable[None]],
        subject: object,
        order: Order,
    ) -> None:
        """`run` and `subject` are `run_attempt` and a DAG, or `run_trigger` and a trigger's class."""
        self._shop, self._handler, self._attempt, self.settings = shop, handler, handler, shop.settings
        # A plain asyncio task: under an anyio scope, an `await` in the user's `finally` would be cancelled too.
        task = asyncio.Task(self._run(run, subject, order), loop=shop.loop, context=self.scope())
        self._task: asyncio.Task[None] | None = task
        shop.watchdog.watch(task, handler.warn_of_blocked_loop)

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
            everyone.add_done_callback(lambda _: self._attempt.exited(reason))
        else:
            self._attempt.exited(reason)

    def adopt(self, child: asyncio.Future[Any]) -> None:
        if self._offspring is None:
            self._offspring = set()
        self._offspring.add(child)
        self._shop.watchdog.watch(child, self._attempt.warn_of_blocked_loop)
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
