"""Giving loads their turns."""

import asyncio
import os
import time
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from ..executors.base import Handler
from ..executors.process.children import Forks
from ..executors.process.launcher import Launcher
from ..executors.process.loads import FileJob, Loaded, LoadFile, LoadProcess
from ..executors.process.preload import PreloadServers
from ..model.settings import Settings

_PATIENCE = 0.5
"""After this many seconds a load no longer keeps others waiting, since it may hang."""


class LoadQueue:
    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler) -> None:
        """`handler` answers what providers ask as they are imported."""
        self._settings = settings
        self.preload_servers = PreloadServers(launcher, settings, handler)
        self._width = 2 * (os.cpu_count() or 1)
        self._urgent: dict[Hashable, asyncio.Future[None]] = {}
        self._others: dict[Hashable, asyncio.Future[None]] = {}
        self._hurried: set[Hashable] = set()
        self._running = 0
        self._slow = 0

    def hurry(self, key: Hashable) -> None:
        """Let this load, which has not ended, pass those that nobody waits for."""
        self._hurried.add(key)
        if key in self._others:
            self._urgent[key] = self._others.pop(key)
            self._admit()

    async def load(
        self, key: Hashable, job: FileJob, handler: Handler, begin: Callable[[], object] = bool
    ) -> tuple[Loaded, Forks | None]:
        """Load a file in a child, and return the result and the child if it stays as a parent.

        `begin` is called just before the fork.
        """
        source = job.source
        turn = asyncio.get_running_loop().create_future()
        queue = self._urgent if key in self._hurried else self._others
        queue[key] = turn
        self._admit()
        try:
            await turn
            parent = await self.preload_servers.for_attempts(source.path) if key in self._hurried else None
            waiting = len(self._urgent) + len(self._others)
            given = source
            if parent is None and isinstance(job, LoadFile):
                parent = await self.preload_servers.with_libraries(source.path, waiting)
                given = replace(source, finds_libraries=parent is not None)
            parent = parent or await self.preload_servers.with_providers(waiting)
            begin()
            began = time.monotonic()
            process = LoadProcess(parent, handler, replace(job, source=given), self._settings)
            # Many slow loads mean a busy machine, where letting in more would only make them all time out.
            await asyncio.wait([process.loaded], timeout=_PATIENCE * (1 + self._slow) ** 2)
        finally:
            if not turn.cancelled():
                self._running -= 1
            self._admit()
        self._slow += 1
        try:
            loaded = await process.loaded
        finally:
            self._slow -= 1
            was_hurried = key in self._hurried
            self._hurried.discard(key)
        self.preload_servers.note_load(source.path, loaded, time.monotonic() - began)
        if loaded.steers and given.finds_libraries:
            if was_hurried:
                self.hurry(key)
            return await self.load(key, job, handler, begin)
        return loaded, process.parent

    def _admit(self) -> None:
        for queue, most in ((self._urgent, self._width + 2), (self._others, self._width)):
            while queue and self._running < most:
                turn = queue.pop(next(iter(queue)))
                if not turn.cancelled():
                    self._running += 1
                    turn.set_result(None)
