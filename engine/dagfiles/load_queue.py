"""Giving loads their turns."""

import asyncio
import os
import time
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from ..executors.base import Desk
from ..executors.process.children import Forks
from ..executors.process.frames import Loaded, Source
from ..executors.process.jobs import LoadProcess
from ..executors.process.launcher import Launcher
from ..executors.process.preload import Nurseries
from ..model.settings import Settings

_PATIENCE = 0.5
"""After this many seconds a load no longer keeps others waiting, since it may hang."""


class LoadQueue:
    def __init__(self, launcher: Launcher, settings: Settings, desk: Desk) -> None:
        """`desk` answers what providers ask as they are imported."""
        self._settings, self.nurseries = settings, Nurseries(launcher, settings, desk)
        self._width = 2 * (os.cpu_count() or 1)
        self._urgent: dict[Hashable, asyncio.Future[None]] = {}
        self._others: dict[Hashable, asyncio.Future[None]] = {}
        self._hurried: set[Hashable] = set()
        self._running = self._slow = 0

    def hurry(self, key: Hashable) -> None:
        """Let this load, which has not ended, pass those that nobody waits for."""
        self._hurried.add(key)
        if key in self._others:
            self._urgent[key] = self._others.pop(key)
            self._admit()

    async def load(
        self, key: Hashable, source: Source, desk: Desk, job: str, begin: Callable[[], object] = bool
    ) -> tuple[Loaded, Forks | None]:
        """The result, and the process if it stays as a parent. `begin` is called just before the fork."""
        turn = asyncio.get_running_loop().create_future()
        (self._urgent if key in self._hurried else self._others)[key] = turn
        self._admit()
        try:
            await turn
            parent = await self.nurseries.for_attempts(source.path) if key in self._hurried else None
            waiting, given = len(self._urgent) + len(self._others), source
            if parent is None and job == "load":
                parent = await self.nurseries.with_libraries(source.path, waiting)
                given = replace(source, finds_libraries=parent is not None)
            parent = parent or await self.nurseries.with_providers(waiting)
            begin()
            began, process = time.monotonic(), LoadProcess(parent, desk, given, self._settings, job)
            # Many slow loads mean a busy machine, where letting in more would only make them all time out.
            await asyncio.wait([process.loaded], timeout=_PATIENCE * (1 + self._slow) ** 2)
        finally:
            self._running -= not turn.cancelled()
            self._admit()
        self._slow += 1
        try:
            loaded = await process.loaded
        finally:
            self._slow -= 1
            was_hurried = key in self._hurried
            self._hurried.discard(key)
        self.nurseries.note_load(source.path, loaded, time.monotonic() - began)
        if loaded.steers and given.finds_libraries:
            if was_hurried:
                self.hurry(key)
            return await self.load(key, source, desk, job, begin)
        return loaded, process.parent

    def _admit(self) -> None:
        for queue, most in ((self._urgent, self._width + 2), (self._others, self._width)):
            while queue and self._running < most:
                if not (turn := queue.pop(next(iter(queue)))).cancelled():
                    self._running += 1
                    turn.set_result(None)
