"""Giving loads their turns, each in a fork of a process that holds the libraries which its file imports."""

import asyncio
import os
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from ..executors.base import Handler
from ..executors.process.advice import ImportCosts
from ..executors.process.children import Forks
from ..executors.process.launcher import Launcher
from ..executors.process.load_process import LoadProcess
from ..executors.process.loads import Loaded, WatchedJob
from ..executors.process.preload import LibraryParent, LibraryParents
from ..model.settings import Settings
from .load import HeldLoads

_PATIENCE = 0.5
"""After this many seconds a load no longer keeps others waiting, since it may hang."""
_MANY_LOADS = 8
"""When this many are under way, files with different imports share a parent that has them all."""
_MOST_STARTS = 10
"""A load that has left this many parents imports all its libraries itself."""


class LoadQueue:
    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler) -> None:
        """`handler` answers what libraries ask as they are imported."""
        self._settings = settings
        self.parents = LibraryParents(launcher.ready, settings, handler)
        self.held = HeldLoads()
        self.import_costs = ImportCosts(settings)
        self._width = 2 * (os.cpu_count() or 1)
        self._urgent: dict[Hashable, asyncio.Future[None]] = {}
        self._others: dict[Hashable, asyncio.Future[None]] = {}
        self._hurried: set[Hashable] = set()
        self._under_way = 0
        self._running = 0
        self._slow = 0

    def hurry(self, key: Hashable) -> None:
        """Let this load, which has not ended, pass those that nobody waits for."""
        self._hurried.add(key)
        if key in self._others:
            self._urgent[key] = self._others.pop(key)
            self._admit()

    async def load(
        self, key: Hashable, job: WatchedJob, handler: Handler, begin: Callable[[], object] = bool
    ) -> tuple[Loaded, Forks | None]:
        """Load a file in a child, and return the result and the child if it stays as a parent.

        The child leaves at an import for which its parent is the wrong one, and the load begins again in a
        better one. `begin` is called just before each fork.
        """
        self._under_way += 1
        try:
            await self.parents.root(job.source)
            await asyncio.sleep(0)  # The other files of a scan are counted meanwhile.
            return await self._load_in_best_parent(key, job, handler, begin)
        finally:
            self._under_way -= 1
            self._hurried.discard(key)

    async def _load_in_best_parent(
        self, key: Hashable, job: WatchedJob, handler: Handler, begin: Callable[[], object]
    ) -> tuple[Loaded, Forks | None]:
        source = job.source
        steps = self.parents.steps_of(source.path)
        is_loose = self._under_way >= _MANY_LOADS and key not in self._hurried
        tried: list[LibraryParent] = []
        while True:
            parent = await self.parents.union(source, steps) if is_loose else None
            if is_loose and (parent is None or parent in tried):
                is_loose = False
                parent = None
            if len(tried) >= _MOST_STARTS:
                parent = await self.parents.root(source)
            parent = parent or await self.parents.likely(source, steps, tried)
            parent.keep()
            given = replace(job, asks=parent not in tried, is_loose=is_loose)
            process = await self._start_in_turn(key, parent, given, handler, begin)
            if process is None:
                continue
            self._slow += 1
            try:
                loaded = await process.loaded
            finally:
                self._slow -= 1
            if not loaded.has_left:
                self.parents.note_steps(source.path, loaded.steps)
                return loaded, process.parent
            tried.append(parent)
            steps = tuple(loaded.steps)

    async def _start_in_turn(
        self,
        key: Hashable,
        parent: LibraryParent,
        job: WatchedJob,
        handler: Handler,
        begin: Callable[[], object],
    ) -> LoadProcess | None:
        """Wait for a turn, and hold it while the load runs, for a while. None if the parent is gone by then."""
        turn = asyncio.get_running_loop().create_future()
        queue = self._urgent if key in self._hurried else self._others
        queue[key] = turn
        self._admit()
        try:
            await turn
            if not parent.is_current:
                return None
            begin()
            process = LoadProcess(parent.forks, handler, job, self._settings)
            # Many slow loads mean a busy machine, where letting in more would only make them all time out.
            await asyncio.wait([process.loaded], timeout=_PATIENCE * (1 + self._slow) ** 2)
            return process
        finally:
            if not turn.cancelled():
                self._running -= 1
            self._admit()

    def _admit(self) -> None:
        for queue, most in ((self._urgent, self._width + 2), (self._others, self._width)):
            while queue and self._running < most:
                turn = queue.pop(next(iter(queue)))
                if not turn.cancelled():
                    self._running += 1
                    turn.set_result(None)
