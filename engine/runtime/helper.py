"""A helper process for errands on object stores, and the patience with which a backlog of them is worked off."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..dagfiles.loader import Loader
from ..executors.process.children import Child
from ..executors.process.loads import ServeErrands, Source
from ..model.engine_log import log_event
from ..model.errors import describe
from ..model.requests.base import Request
from ..model.requests.errands import Errand, TakeErrand

_TIME_LIMIT = 300.0
_LINGER = 60.0
"""Seconds for which an idle process stays, since the next would import its provider again."""
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
_FAILURES_PER_ROUND = 10
"""A few errands that can never work then hold up no others, and an outage is not asked about every one."""
_LAST_CHANCE = 10.0
"""How long a stopping engine goes on with a backlog. The next engine does the rest."""


class ErrandFailed(Exception):
    """Its text has no secret."""


class Helper:
    """Does one errand at a time. It has a process only while there are errands."""

    def __init__(self, loader: Loader, dags_folder: Callable[[], str]) -> None:
        self._loader = loader
        self._dags_folder = dags_folder
        self._turn = asyncio.Lock()
        self._process: _Process | None = None
        self._dismissal: asyncio.TimerHandle | None = None

    async def do(self, errand: Errand) -> None:
        async with self._turn:
            if self._dismissal is not None:
                self._dismissal.cancel()
            try:
                async with asyncio.timeout(_TIME_LIMIT):
                    failure = await self._ready_process().do(errand)
            except OSError as error:
                self._dismiss()
                is_late = isinstance(error, TimeoutError)
                failure = f"It took over {_TIME_LIMIT:g} s." if is_late else describe(error)
            except asyncio.CancelledError:
                self._dismiss()
                raise
            self._dismissal = self._loader.infra.loop.call_later(_LINGER, self._dismiss)
        if failure is not None:
            raise ErrandFailed(self._loader.masker.mask(failure))

    def _ready_process(self) -> "_Process":
        if self._process is None or self._process.has_ended:
            folder = self._dags_folder()
            source = Source(folder, self._loader.infra.settings.import_folders(folder))
            self._process = _Process(self._loader, source)
        return self._process

    def _dismiss(self) -> None:
        process = self._process
        self._process = None
        if process is not None and not process.has_ended:
            with suppress(OSError):
                process.signal(signal.SIGKILL)


class _Process(Child):
    def __init__(self, loader: Loader, source: Source) -> None:
        self.has_ended = False
        self._next = asyncio.Future[Errand]()
        self._outcome: asyncio.Future[str | None] | None = None
        self._has_begun = False
        super().__init__(loader.infra.launcher.parent(), loader.new_handler(set()))
        self.send(ServeErrands(source))

    def do(self, errand: Errand) -> Awaitable[str | None]:
        """Hand over an errand. The result says why it has failed, if it has."""
        self._outcome = asyncio.Future()
        self._next.set_result(errand)
        return self._outcome

    def answer(self, request: Request[Any]) -> Any:
        if not isinstance(request, TakeErrand):
            return super().answer(request)
        if self._has_begun:
            self._next = asyncio.Future[Errand]()
            self._conclude(request.failure)
        self._has_begun = True
        return self._next

    def on_exit(self, how: str) -> None:
        self.has_ended = True
        self._conclude(f"Its process {how}.")

    def _conclude(self, failure: str | None) -> None:
        if self._outcome is not None and not self._outcome.done():
            self._outcome.set_result(failure)


class Backlog:
    """Works off stored errands, and tries again after a failure. An outage is logged once, and so is its end."""

    def __init__(self, event: str, complaint: str, do_next: Callable[[int], Awaitable[int | None]]) -> None:
        """`do_next` deals with what follows a key, and returns how far it got, or None at the end."""
        self._event = event
        self._complaint = complaint
        self._do_next = do_next
        self._has_news = asyncio.Event()
        self._has_news.set()
        self._is_resting = asyncio.Event()
        self._is_failing = False
        self.failed_at = 0
        """`do_next` puts a key here before it may fail. Work goes on after it, so that one errand blocks no other."""

    def wake(self) -> None:
        self._has_news.set()
        if not self._is_failing:
            self._is_resting.clear()

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        after: int | None = 0
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            is_whole = after == 0
            failures = 0
            while after is not None and failures < _FAILURES_PER_ROUND:
                try:
                    after = await self._do_next(after)
                except ErrandFailed as error:
                    self._note_failure(error)
                    failures += 1
                    after = self.failed_at
            after = after or 0
            if failures:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            if failures or not is_whole:
                self._has_news.set()
            else:
                pause = _FIRST_PAUSE
                self._note_success()

    async def finish(self) -> None:
        """Give it a little time, as the engine stops."""
        self.wake()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHANCE):
                await self._is_resting.wait()

    def _note_failure(self, error: ErrandFailed) -> None:
        if not self._is_failing:
            log_event(logging.ERROR, f"{self._event}_failed", detail=f"{self._complaint} {error}")
        self._is_failing = True
        self._is_resting.set()

    def _note_success(self) -> None:
        if self._is_failing:
            log_event(logging.INFO, f"{self._event}_recovered", detail="All that was waiting is done.")
        self._is_failing = False
        if not self._has_news.is_set():
            self._is_resting.set()
