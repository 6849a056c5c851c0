"""The one watcher behind all file sensors of an engine.

Polling is the truth: it needs no events, and survives folders that are missing, replaced or remote.
Events from the system only say which sensors to look at early. All looking is done on a thread.
"""

from __future__ import annotations

import logging
import threading
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..engine.model.errors import describe
from ..engine.model.instants import Micros, span
from .file_events import Listener
from .sighting import Place, Sighting, look

if TYPE_CHECKING:
    from ..engine.runtime.waits import Facilities, Wait

_BATCH = 250
_SHORTEST_INTERVAL = 0.01
_MOST_FOLDERS = 10_000


class FileWatch:
    __slots__ = ("hub", "interval", "last", "pattern", "places", "problem", "recursive", "stable_for", "wait")
    is_conclusive = True

    def __init__(self, pattern: str, recursive: bool, interval: float, stable_for: float = 0) -> None:
        self.pattern, self.recursive = pattern, recursive
        self.interval, self.stable_for = max(interval, _SHORTEST_INTERVAL), stable_for
        self.places: tuple[Place, ...] = ()
        self.problem: str | None = None
        self.last: tuple[object, Micros] | None = None
        """What it last saw, and since when."""

    def __str__(self) -> str:
        return f"the file {self.pattern}"

    def start(self, wait: Wait) -> None:
        self.wait, self.hub = wait, wait.facilities.shared(FileHub)
        self.hub.add(self)

    def cancel(self) -> None:
        self.hub.remove(self)


class FileHub:
    def __init__(self, facilities: Facilities) -> None:
        self._facilities, self._alarm = facilities, facilities.driver.steady
        self._by_interval: dict[float, set[FileWatch]] = {}
        self._by_place: dict[str, dict[str | None, set[FileWatch]]] = {}
        self._urgent: dict[FileWatch, None] = {}
        self._routine: set[FileWatch] = set()
        self._is_looking = False
        self._listeners: list[Listener] = []
        """The last is the current one. The one before it goes on until that is listening."""
        self._stopping: list[threading.Thread] = []
        self._deaf: set[str] = set()
        """Folders that the current listener does not cover, or covered before they were replaced."""
        self._is_renewing = self._has_complained = False

    def add(self, watch: FileWatch) -> None:
        if watch.interval not in self._by_interval:
            self._by_interval[watch.interval] = set()
            self._alarm.after(span(watch.interval), partial(self._poll, watch.interval))
        self._by_interval[watch.interval].add(watch)
        self._look_soon(watch)

    def remove(self, watch: FileWatch) -> None:
        self._by_interval[watch.interval].discard(watch)
        self._move(watch, ())
        if not self._by_place:
            self._stop_listeners(0)

    async def close(self) -> None:
        self._stop_listeners(0)
        for thread in self._stopping:
            await self._facilities.threads.run(thread.join, 1)

    def _is_live(self, watch: FileWatch) -> bool:
        return watch in self._by_interval.get(watch.interval, ())

    def _poll(self, interval: float) -> None:
        if not self._by_interval[interval]:
            del self._by_interval[interval]
            return
        self._alarm.after(span(interval), partial(self._poll, interval))
        self._routine |= self._by_interval[interval]
        self._look_soon()

    def _look_soon(self, *watches: FileWatch) -> None:
        self._urgent.update(dict.fromkeys(watches))
        if (self._urgent or self._routine) and not self._is_looking:
            self._is_looking = True
            self._facilities.work(self._look())

    async def _look(self) -> None:
        while self._urgent or self._routine:
            if self._urgent:
                batch = [self._urgent.popitem()[0] for _ in range(min(_BATCH, len(self._urgent)))]
            else:
                batch = [self._routine.pop() for _ in range(min(_BATCH, len(self._routine)))]
            for watch, sighting in zip(
                batch, await self._facilities.threads.run(_look_at, batch), strict=True
            ):
                if self._is_live(watch):
                    self._judge(watch, sighting)
        self._is_looking = False

    def _judge(self, watch: FileWatch, sighting: Sighting) -> None:
        if sighting.problem != watch.problem:
            watch.problem = sighting.problem
            if sighting.problem is not None:
                watch.wait.note(f"Cannot look for {watch.pattern}: {sighting.problem}. Still waiting.")
        if not sighting.files:
            watch.last = None
        elif watch.stable_for and (watch.last is None or watch.last[0] != sighting.files):
            watch.last = sighting.files, self._alarm.now()
            self._alarm.after(span(watch.stable_for), partial(self._look_soon, watch))
        elif watch.last is None or self._alarm.now() - watch.last[1] >= span(watch.stable_for):
            watch.wait.fire()
            return
        if sighting.places != watch.places:
            self._move(watch, sighting.places)

    def _move(self, watch: FileWatch, places: tuple[Place, ...]) -> None:
        index = self._by_place
        for folder, name in set(watch.places):
            index[folder][name].discard(watch)
            if not index[folder][name]:
                del index[folder][name]
                if not index[folder]:
                    del index[folder]
        # A change just before a place was entered here would have gone unnoticed, so look once more.
        is_heard = False
        watch.places = places
        for folder, name in places:
            index.setdefault(folder, {}).setdefault(name, set()).add(watch)
            if self._listeners and folder in self._listeners[-1].folders:
                is_heard = True
            else:
                self._deaf.add(folder)
        if is_heard:
            self._look_soon(watch)
        self._renew()

    def _renew(self) -> None:
        """A listener's folders are fixed, so a new folder takes a new listener."""
        if self._deaf and self._by_place and not self._is_renewing:
            self._is_renewing = True
            new, self._deaf = self._deaf, set()
            self._listeners.append(Listener(self, frozenset(islice(self._by_place, _MOST_FOLDERS)), new))

    def post(self, *call: Any) -> None:
        self._facilities.threads.post(*call)

    def on_listening(self, listener: Listener, new: set[str], error: BaseException | None) -> None:
        self._is_renewing = False
        if listener in self._listeners:
            self._stop_listeners(1)
        if isinstance(error, FileNotFoundError):  # it went away meanwhile; looking again finds another place
            new = set(listener.folders)
            self._deaf |= {folder for folder in new if folder in self._by_place}
            listener.folders = frozenset()
        elif error is not None and not self._has_complained:
            self._has_complained = True
            logging.getLogger("tideloop").warning(
                "File sensors get no events, and only poll: %s", describe(error)
            )
        for folder in new:
            self._look_soon(
                *(watch for watches in self._by_place.get(folder, {}).values() for watch in watches)
            )
        self._renew()

    def on_changes(self, paths: set[str], removed: set[str]) -> None:
        for path in paths:
            folder, _, name = path.rpartition("/")
            here = self._by_place.get(folder or "/", {})
            self._look_soon(*here.get(name, ()), *here.get(None, ()))
        for folder in removed & self._by_place.keys():  # a folder that is made again sends no events
            self._look_soon(*(watch for watches in self._by_place[folder].values() for watch in watches))
            self._deaf.add(folder)
        for listener in self._listeners:
            listener.folders -= removed
        self._renew()

    def _stop_listeners(self, keep: int) -> None:
        while len(self._listeners) > keep:
            listener = self._listeners.pop(0)
            listener.stop.set()
            self._stopping = [thread for thread in (*self._stopping, listener.thread) if thread.is_alive()]


def _look_at(batch: list[FileWatch]) -> list[Sighting]:
    folders: dict[str, bool] = {}
    return [look(watch.pattern, watch.recursive, bool(watch.stable_for), folders) for watch in batch]
