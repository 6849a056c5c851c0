"""Worker threads for user code, and fairness between them and the loop."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_IDLE_SECONDS = 10


class GilYielder:
    """Makes a busy loop give up the GIL while it waits for a thread.

    A loop that turns over quickly takes the GIL back before a waiting thread can, and so starves it.
    While anyone is inside this context, and nobody gets out, a busy loop really sleeps each millisecond.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting = 0
        self._is_ticking = False
        self._has_progressed = False
        self._sample = 0.0, 0.0
        """A time, and how long the loop had worked by then."""

    def __enter__(self) -> None:
        self._waiting += 1
        if not self._is_ticking:
            self._is_ticking = True
            self._sample = time.monotonic(), time.thread_time()
            self._loop.call_later(0.001, self._tick, 0.001)

    def __exit__(self, *_: object) -> None:
        self._waiting -= 1
        self._has_progressed = True

    def _tick(self, interval: float) -> None:
        self._is_ticking = self._waiting > 0
        if not self._is_ticking:
            return
        if self._has_progressed:
            self._has_progressed = False
            interval = 0.001
        elif self._is_loop_busy():
            time.sleep(1e-5)
            interval = 0.001
        else:  # an idle loop starves nobody
            interval = min(interval * 2, 0.05)
        self._loop.call_later(interval, self._tick, interval)

    def _is_loop_busy(self) -> bool:
        then, worked_then = self._sample
        now, worked = self._sample = time.monotonic(), time.thread_time()
        return worked - worked_then > (now - then) / 2


class Threads:
    """As many threads as there is work. They are daemons, so one that user code blocks cannot hold up an exit."""

    def __init__(self) -> None:
        self._gil_yielder = GilYielder()
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle: list[None] = []
        """An item for each idle thread. A Semaphore would do, but it is written in Python."""
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_posted = False
        self._is_closed = False

    def start(self, work: Callable[[], None]) -> None:
        """Run `work` on an idle thread, or on a new one."""
        if not self._claim_idle():
            threading.Thread(target=self._serve, name="tideloop-worker", daemon=True).start()
        self._work.put(work)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """From any thread, have the loop make a call. Calls keep their order, and share a wake-up."""
        self.enqueue(call, *arguments)
        self.wake_loop()

    def enqueue(self, call: Callable[..., object], *arguments: Any) -> None:
        """Post a call, which waits until the loop is woken."""
        self._posted.append((call, arguments))

    def wake_loop(self) -> None:
        if self._posted and not self._is_posted:
            self._is_posted = True
            with suppress(RuntimeError):  # the loop has closed
                # A loop runs a callback in its caller's context, and these are the calls of many attempts.
                self._loop.call_soon_threadsafe(self._deliver, context=self._context)

    def submit(
        self, function: Callable[..., T], *arguments: Any
    ) -> asyncio.Future[tuple[T, BaseException | None]]:
        """Call a function on a thread. The future holds its result and its error, since it cannot raise every kind."""
        done: asyncio.Future[Any] = self._loop.create_future()

        def work() -> None:
            try:
                result = function(*arguments), None
            except BaseException as error:
                result = None, error
            self.post(lambda: done.cancelled() or done.set_result(result))

        self.start(work)
        return done

    def call(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """From any thread, call a function on another. The future does not depend on the loop."""
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()

        def work() -> None:
            try:
                done.set_result(function(*arguments))
            except BaseException as error:
                done.set_exception(error)

        self.start(work)
        return done

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a thread, and return its result. Cancelling this abandons the thread."""
        with self._gil_yielder:
            result, error = await self.submit(function, *arguments)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._is_closed = True
        while self._claim_idle():
            self._work.put(None)

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _deliver(self) -> None:
        self._is_posted = False
        for _ in range(len(self._posted)):
            call, arguments = self._posted.popleft()
            try:
                call(*arguments)
            except Exception as error:  # as the loop itself does, so that the other calls are still made
                self._loop.call_exception_handler({"message": "A posted call failed", "exception": error})

    def _serve(self) -> None:
        while True:
            try:
                work = self._work.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._claim_idle():
                    return
                continue
            if work is None:
                return
            work()
            del work
            if self._is_closed:
                return
            self._idle.append(None)
