"""The loop executor: an attempt is an asyncio task on the engine's own loop."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import get_ident
from types import FrameType
from typing import Any

from ..authoring.host import HOST
from ..execution.run import AttemptHost
from ..model.errors import describe
from ..model.records import Order
from .base import AttemptHandler
from .host import guarded
from .infrastructure import Infrastructure
from .inline import InlineAttempt

_AWAITERS = ("gather", "wait_for", "as_completed", "_AsCompletedIterator")
"""The parts of asyncio that make a task of a coroutine for their caller alone."""


class LoopAttempt(InlineAttempt):
    """An attempt or a trigger that is running on the loop, and the host of its code."""

    _subtasks: dict[asyncio.Task[Any], FrameType] | None = None
    """Its own asyncio tasks, each with the outermost call that awaits it. It has not exited until they have."""

    def __init__(
        self,
        infra: Infrastructure,
        handler: AttemptHandler,
        run: Callable[[Any, Order, AttemptHost], Awaitable[None]],
        subject: object,
        order: Order,
    ) -> None:
        """`run` and `subject` are `run_attempt` and a DAG, or `run_trigger` and a trigger's class."""
        super().__init__(infra, handler, order)
        # A plain asyncio task: under an anyio scope, an `await` in the user's `finally` would be cancelled too.
        work = self._run(run, subject, order)
        task = asyncio.Task(work, loop=infra.loop, name="tideloop-attempt", context=self.scope())
        self._task: asyncio.Task[None] | None = task
        infra.watchdog.watch(task, handler.warn_of_blocked_loop)

    @property
    def is_running(self) -> bool:
        is_on_loop = self._task is not None or bool(self._subtasks)
        return (is_on_loop and not self._infra.loop.is_closed()) or super().is_running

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
        except BaseException as error:
            reason = describe(error)
        finally:
            del self._infra.watchdog.suspects[self._task]
            self._task = None
            self._drop_context()
        if self.is_context_unmade:
            # In the next turn, the ends of all plain calls come in a row, which the processor's caches reward.
            self._infra.loop.call_soon(self._end, reason)
        else:
            self._end(reason)

    def _end(self, reason: str) -> None:
        if self._outcome is not None:
            self._attempt.record_outcome(self._outcome)
        if self._subtasks:
            everyone = asyncio.gather(*self._subtasks, return_exceptions=True)
            everyone.add_done_callback(lambda _: self._exit(reason))
        else:
            self._exit(reason)

    async def await_poke(self, poke: Any, seconds: float | None) -> Any:
        """Await a poke on the engine's clock, and let a stop cut it short."""
        if not self.is_on_loop:
            return await super().await_poke(poke, seconds)
        task = asyncio.current_task()
        assert task is not None
        is_awaiting = True
        cause: BaseException | None = None

        def cut(error: BaseException) -> None:
            nonlocal cause
            if is_awaiting and cause is None:
                cause = error
                task.cancel()

        self._attempt.poke_began(seconds, cut)
        try:
            return await poke
        except asyncio.CancelledError:
            if cause is None or task.uncancel():
                raise
            raise cause from None
        finally:
            is_awaiting = False
            self._attempt.poke_ended()

    def adopt(self, task: asyncio.Task[Any], awaiter: FrameType | None) -> None:
        """Hear of an asyncio task that was made in its context.

        One that `create_task` gave to the code may be shared, as by a cache or a client, and is left alone.
        """
        maker = asyncio.current_task(self._infra.loop)
        if awaiter is not None and maker is not None and self._has_the_loop():
            if self._subtasks is None:
                self._subtasks = {}
            self._subtasks[task] = self._subtasks.get(maker, awaiter)
        self._infra.watchdog.watch(task, self._attempt.warn_of_blocked_loop)
        task.add_done_callback(self._release)

    def adopt_call(self, call: Future[Any]) -> None:
        if not self.is_on_loop or self._has_the_loop():
            super().adopt_call(call)

    def _has_the_loop(self) -> bool:
        task = asyncio.current_task(self._infra.loop)
        return task is not None and (task is self._task or task in (self._subtasks or ()))

    def _release(self, task: asyncio.Task[Any]) -> None:
        del self._infra.watchdog.suspects[task]
        if self._subtasks:
            self._subtasks.pop(task, None)

    def end_work(self, error: BaseException | None) -> BaseException | None:
        # A coroutine that blocks past its deadline, or swallows the cancellation, has timed out all the same.
        cause = self._interruption
        if cause is None and self._attempt.is_overdue():
            cause = self._attempt.timeout_error()
        if cause is not None and error is not None and error is not cause:
            cause = cause.with_traceback(error.__traceback__)
        error = cause or error
        if error is None:
            self._subtasks = None
        elif self._subtasks:
            self._subtasks = {task: call for task, call in self._subtasks.items() if not _is_handed_on(call)}
            for subtask in self._subtasks:
                subtask.cancel()
        self._leave_work_behind(error)
        return error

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


def _find_awaiter() -> FrameType | None:
    """In the task factory: find the call of `gather` or its like by which the current task will await the new one."""
    frame = sys._getframe(2)  # pyright: ignore[reportPrivateUsage]
    while frame is not None and frame.f_globals.get("__package__") == "asyncio":
        name = frame.f_code.co_qualname.partition(".")[0]
        if name == "TaskGroup":  # The group may be the host's.
            return frame if frame.f_locals["self"]._parent_task is asyncio.current_task() else None
        if name in _AWAITERS:
            return frame
        frame = frame.f_back
    return None


def _is_handed_on(call: FrameType) -> bool:
    """Tell whether this made a `gather` that has neither failed nor been cancelled, as one behind a `shield`."""
    gathered = call.f_locals.get("outer") if call.f_code.co_name == "gather" else None
    return gathered is not None and not gathered.done()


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
            host.adopt(task, _find_awaiter())
            task.add_done_callback(lambda _: work.close())  # it was never started, if cancelled at once
        return task

    loop.set_task_factory(create)  # pyright: ignore[reportArgumentType]
    try:
        yield
    finally:
        if loop.get_task_factory() is create:
            loop.set_task_factory(previous)
