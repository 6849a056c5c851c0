"""Giving loads their turns, and sparing a crowd of them the import of the same providers."""

import asyncio
import os
import time
from collections.abc import Callable, Hashable

from ..model.settings import Settings
from .children import Forks
from .contract import Desk
from .frames import Loaded, Source
from .launcher import Launcher
from .process import LoadProcess

_PATIENCE = 0.5
"""After this many seconds a load no longer keeps others waiting, since it may hang."""
_CROWD = 8
"""So many loads must be waiting before a process is started for them."""
_LINGER = 2.0


class LoadQueue:
    def __init__(self, launcher: Launcher, settings: Settings, desk: Desk) -> None:
        """`desk` answers what providers ask as they are imported."""
        self._settings, self._nursery = settings, _Nursery(launcher, settings, desk)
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
            parent = await self._nursery.parent(len(self._urgent) + len(self._others))
            begin()
            began, process = time.monotonic(), LoadProcess(parent, desk, source, self._settings, job)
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
            self._hurried.discard(key)
        self._nursery.note(source.path, loaded.providers, time.monotonic() - began)
        return loaded, process.parent

    def _admit(self) -> None:
        for queue, most in ((self._urgent, self._width + 2), (self._others, self._width)):
            while queue and self._running < most:
                if not (turn := queue.pop(next(iter(queue)))).cancelled():
                    self._running += 1
                    turn.set_result(None)


class _Nursery:
    """A fork server that has imported the provider modules that several files use. It lasts while loads keep coming."""

    def __init__(self, launcher: Launcher, settings: Settings, desk: Desk) -> None:
        self._launcher, self._settings, self._desk = launcher, settings, desk
        self._first_users: dict[str, str] = {}
        self._common: dict[str, None] = {}
        self._server: Forks | None = None
        self._building = asyncio.Lock()
        self._retiring: asyncio.TimerHandle | None = None
        self._cost = self._wasted = 0.0
        """Seconds that the last server took to start, and that loads have since spent on imports that it lacks."""

    def note(self, path: str, modules: list[str], seconds: float) -> None:
        common = [name for name in modules if self._first_users.setdefault(name, path) != path]
        self._common |= dict.fromkeys(common)
        self._wasted += seconds if common else 0

    async def parent(self, waiting: int) -> Forks:
        async with self._building:
            if waiting >= _CROWD and self._wasted > self._cost:
                await self._build()
        if self._server is None or not self._server.is_usable:
            return await self._launcher.ready()
        if waiting or self._retiring is None:
            if self._retiring is not None:
                self._retiring.cancel()
            self._retiring = asyncio.get_running_loop().call_later(_LINGER, self._server.retire)
        return self._server

    async def _build(self) -> None:
        began, source = time.monotonic(), Source("", [], modules=list(self._common))
        process = LoadProcess(await self._launcher.ready(), self._desk, source, self._settings, "preload")
        await process.loaded
        if self._server is not None:
            self._server.retire()
        self._server, self._retiring, self._wasted = process.parent, None, 0.0
        # An import that crashes or starts a thread will do so again.
        self._cost = time.monotonic() - began if process.parent else float("inf")
