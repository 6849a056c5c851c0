"""Fork servers that have imported something slow, so that the loads which they fork need not."""

import asyncio
import time
from collections.abc import Iterable

from ...model.settings import Settings
from ..base import Handler
from .children import Forks
from .launcher import Launcher
from .loads import Loaded, LoadProcess, Preload, Source

_MANY_LOADS = 8
"""So many loads must be waiting before anything is imported for them."""
_NEVER = float("-inf")
_MOST_SERVERS = 4
"""Of libraries, since each is a process."""
_SHARED_LINGER = 2.0
_LIBRARIES_LINGER = 30.0


class _PreloadServer:
    """It lasts while loads keep coming."""

    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler, linger: float) -> None:
        self._launcher = launcher
        self._settings = settings
        self._handler = handler
        self._linger = linger
        self._server: Forks | None = None
        self._retiring: asyncio.TimerHandle | None = None
        self.building = asyncio.Lock()
        self.cost = 0.0
        """Seconds that its last server took to start."""

    @property
    def is_in_use(self) -> bool:
        return self.building.locked() or (self._server is not None and self._server.is_usable)

    def server(self, renew: bool) -> Forks | None:
        if self._server is None or not self._server.is_usable:
            return None
        if renew or self._retiring is None:
            if self._retiring is not None:
                self._retiring.cancel()
            self._retiring = asyncio.get_running_loop().call_later(self._linger, self._server.retire)
        return self._server

    async def build(self, modules: Iterable[str]) -> None:
        began = time.monotonic()
        source = Source("", [], modules=list(modules))
        process = LoadProcess(await self._launcher.ready(), self._handler, Preload(source), self._settings)
        await process.loaded
        if self._server is not None:
            self._server.retire()
        self._server = process.parent
        self._retiring = None
        # An import that crashes or starts a thread will do so again.
        self.cost = time.monotonic() - began if process.parent else float("inf")


class _SharedServer(_PreloadServer):
    """For many loads at once: it has the modules that several files import."""

    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler) -> None:
        super().__init__(launcher, settings, handler, _SHARED_LINGER)
        self.first_users: dict[str, str] = {}
        self._common: dict[str, None] = {}
        self._wasted = 0.0
        """Seconds that loads have spent on modules that its server lacks."""

    def note(self, path: str, modules: list[str], seconds: float) -> None:
        common = [name for name in modules if self.first_users.setdefault(name, path) != path]
        self._common |= dict.fromkeys(common)
        self._wasted += seconds if common else 0

    async def serve(self, waiting: int) -> Forks | None:
        async with self.building:
            if waiting >= _MANY_LOADS and self._wasted > self.cost:
                await self.build(self._common)
                self._wasted = 0.0
        return self.server(renew=waiting > 0)


class PreloadServers:
    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler) -> None:
        self._means = launcher, settings, handler
        self._providers = _SharedServer(*self._means)
        self._everything = _SharedServer(*self._means)
        """The second also has libraries, and is not for the files that steer their import."""
        self._steering: set[str] = set()
        self._libraries: dict[tuple[str, ...], _PreloadServer] = {}
        self._uses: dict[str, tuple[tuple[str, ...], float, float]] = {}
        """By file: the libraries that its attempts import, and when the last two did."""

    def note_load(self, path: str, loaded: Loaded, seconds: float) -> None:
        self._providers.note(path, loaded.providers, seconds)
        if loaded.steers:
            self._steering.add(path)
        elif loaded.libraries or self._everything.first_users:
            self._everything.note(path, loaded.providers + loaded.libraries, seconds)

    def note_libraries(self, path: str, names: list[str]) -> bool:
        """Returns whether a new load would now do better. With no names, the file has changed, or steers them."""
        known, first, last = self._uses.pop(path, ((), _NEVER, _NEVER))
        if names:
            self._uses[path] = tuple(dict.fromkeys([*known, *names])), last, time.monotonic()
        return (first == _NEVER or not set(names) <= set(known)) and self._would_help(path)

    def _would_help(self, path: str) -> bool:
        """Whether the file's attempts keep importing libraries that a server could hold."""
        if path not in self._uses:
            return False
        names, before, _ = self._uses[path]
        if names in self._libraries and self._libraries[names].cost == float("inf"):
            return False
        others = sum(each.is_in_use for key, each in self._libraries.items() if key != names)
        return time.monotonic() - before < _LIBRARIES_LINGER and others < _MOST_SERVERS

    async def for_attempts(self, path: str) -> Forks | None:
        """A server with those libraries."""
        if path not in self._uses:
            return None
        names = self._uses[path][0]
        preloaded = self._libraries.setdefault(names, _PreloadServer(*self._means, _LIBRARIES_LINGER))
        async with preloaded.building:
            if self._would_help(path) and preloaded.server(renew=False) is None:
                await preloaded.build(names)
        return preloaded.server(renew=True)

    async def with_libraries(self, path: str, waiting: int) -> Forks | None:
        """A server with all that several files import, for a file that is not known to steer that."""
        return None if path in self._steering else await self._everything.serve(waiting)

    async def with_providers(self, waiting: int) -> Forks:
        """A server with the providers that several files use, or else the launcher."""
        return await self._providers.serve(waiting) or await self._means[0].ready()
