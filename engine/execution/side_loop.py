"""A second event loop, on a thread, for providers' triggers.

They import libraries, build clients and read files as they go. Here that stalls only others of their kind.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from ..model.settings import Settings

T = TypeVar("T")
_LEAVE_THE_JOB = "__airflow_user_action__"
"""Cancelled with this message, a trigger leaves the fate of its remote job to `on_kill`."""


class ContextExecutor(ThreadPoolExecutor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """What is handed to `run_in_executor` needs its attempt's host, to find connections and the log."""
        return super().submit(copy_context().run, fn, *args, **kwargs)


class SideLoop:
    def __init__(self, _: Settings) -> None:
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_default_executor(ContextExecutor())
        threading.Thread(target=self._serve, name="tideloop-triggers", daemon=True).start()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """If this is cancelled, it waits for the work to unwind."""
        ended: Future[None] = Future()
        started: list[asyncio.Task[T]] = []

        def start() -> None:
            started.append(self._loop.create_task(work))
            started[0].add_done_callback(lambda _: ended.set_result(None))

        self._loop.call_soon_threadsafe(start)
        waiting = asyncio.wrap_future(ended)
        try:
            await asyncio.shield(waiting)
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(lambda: started[0].cancel(_LEAVE_THE_JOB))
            await asyncio.shield(waiting)
            raise
        return started[0].result()

    async def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # the task that raised it fails, and no other
                self._loop.run_forever()
                self._loop.close()
                return
