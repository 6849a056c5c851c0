"""The one watcher behind all file sensors of an engine.

Polling is the truth: it needs no events, and survives folders that are missing, replaced or remote.
Events from the system say which files to look at early. All looking is done on a thread.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol

from ..engine.model.errors import describe
from ..engine.model.instants import SECOND, Micros, span
from .file_arrival import QUIET_AT_START, Change
from .file_search import Disk, Event, Finding
from .sighting import Place

if TYPE_CHECKING:
    from ..engine.executors.infrastructure import Infrastructure
    from ..engine.runtime.alarms import Alarm
    from .file_watch import FileWatch

_BATCH = 250


class Events(Protocol):
    """The system's events about folders. It calls the hub's `on_` methods, on the loop."""

    def listen(self, folder: str) -> None: ...

    def forget(self, folder: str) -> None: ...

    async def close(self) -> None: ...


@dataclass(slots=True)
class _Look:
    is_full: bool = False
    events: list[Event] = field(default_factory=list[Event])


@dataclass(slots=True)
class _Folder:
    watches: dict[Place, set[FileWatch]] = field(default_factory=dict[Place, set["FileWatch"]])
    wild: set[Place] = field(default_factory=set[Place])
    """The places that a name must be tried against, since it cannot be looked up."""


class FileHub:
    def __init__(self, infra: Infrastructure, alarm: Alarm) -> None:
        self._infra = infra
        self._alarm = alarm
        self._events = events_for(self, infra)
        self._by_interval: dict[float, set[FileWatch]] = {}
        self._folders: dict[str, _Folder] = {}
        self._urgent: dict[FileWatch, _Look] = {}
        self._routine: set[FileWatch] = set()
        self._rechecks: dict[FileWatch, float] = {}
        """When each is next to look at its unfinished files."""
        self._is_looking = False
        self._has_complained = False

    def now(self) -> Micros:
        return self._alarm.now()

    def add(self, watch: FileWatch) -> None:
        if watch.interval not in self._by_interval:
            self._by_interval[watch.interval] = set()
            self._alarm.after(span(watch.interval), partial(self._poll, watch.interval))
        self._by_interval[watch.interval].add(watch)
        self._look_fully(watch)

    def remove(self, watch: FileWatch) -> None:
        self._by_interval[watch.interval].discard(watch)
        self._rechecks.pop(watch, None)
        self._move(watch, ())

    async def close(self) -> None:
        self._rechecks.clear()
        await self._events.close()

    def look_after(self, watch: FileWatch, seconds: float) -> None:
        """Make a full look after this long on the engine's clock."""
        self._alarm.after(span(seconds), partial(self._look_fully, watch))

    def look_again(self, watch: FileWatch, seconds: float) -> None:
        """Look at the files that it knows after this long in real time, which is the time that writers keep."""
        import asyncio

        due = time.monotonic() + seconds
        if due >= self._rechecks.get(watch, float("inf")):
            return
        self._rechecks[watch] = due

        def recheck() -> None:
            if self._rechecks.get(watch) == due:
                del self._rechecks[watch]
                self._look_soon(watch)

        async def pause() -> None:
            await asyncio.sleep(seconds)
            recheck()

        if seconds <= QUIET_AT_START:  # the engine is not idle meanwhile, so a virtual clock waits for it
            self._infra.work(pause())
        else:
            asyncio.get_running_loop().call_later(seconds, recheck)

    def on_change(self, folder: str, name: str, change: Change) -> None:
        here = self._folders.get(folder)
        if here is None:
            return
        for watch in here.watches.get(Place(folder, name, False), ()):
            self._look_fully(watch)
        for place in {Place(folder, name, True), *(place for place in here.wild if place.covers(name))}:
            if place in here.watches and (place.takes_files or change is not Change.CLOSED):
                event = Event(os.path.join(folder, name), change, time.time(), place.takes_files)
                for watch in here.watches[place]:
                    self._look_soon(watch).events.append(event)

    def on_missed(self, folder: str) -> None:
        """Something may have happened in this folder unheard."""
        for watches in self._folders.get(folder, _Folder()).watches.values():
            for watch in watches:
                self._look_fully(watch)

    def on_trouble(self, error: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            logging.getLogger("tideloop").warning(
                "File sensors get no events, and only poll: %s", describe(error)
            )

    def _is_live(self, watch: FileWatch) -> bool:
        return watch in self._by_interval.get(watch.interval, ())

    def _poll(self, interval: float) -> None:
        if not self._by_interval[interval]:
            del self._by_interval[interval]
            return
        self._alarm.after(span(interval), partial(self._poll, interval))
        self._routine |= self._by_interval[interval]
        self._start_looking()

    def _look_fully(self, watch: FileWatch) -> None:
        self._look_soon(watch).is_full = True

    def _look_soon(self, watch: FileWatch) -> _Look:
        look = self._urgent.setdefault(watch, _Look())
        self._start_looking()
        return look

    def _start_looking(self) -> None:
        if not self._is_looking:
            self._is_looking = True
            self._infra.work(self._look())

    async def _look(self) -> None:
        while self._urgent or self._routine:
            batch = self._next_batch()
            findings = await self._infra.threads.run(_look_at, batch, self.now() / SECOND)
            for (watch, look), finding in zip(batch, findings, strict=True):
                if finding is not None and self._is_live(watch):
                    watch.judge(finding, bool(look.events))
                if self._is_live(watch):
                    self._follow(watch, finding and finding.places)
        self._is_looking = False

    def _next_batch(self) -> list[tuple[FileWatch, _Look]]:
        if self._urgent:
            return [self._urgent.popitem() for _ in range(min(_BATCH, len(self._urgent)))]
        return [(self._routine.pop(), _Look(is_full=True)) for _ in range(min(_BATCH, len(self._routine)))]

    def _follow(self, watch: FileWatch, places: tuple[Place, ...] | None) -> None:
        """Hear of changes in these places from now on, or with None in those that it had."""
        if places is not None and places != watch.places:
            self._move(watch, places)
            self._look_fully(watch)  # a change just before would have gone unnoticed
        for place in watch.places:
            self._events.listen(place.folder)

    def _move(self, watch: FileWatch, places: tuple[Place, ...]) -> None:
        for place in places:
            here = self._folders.get(place.folder) or self._folders.setdefault(place.folder, _Folder())
            here.watches.setdefault(place, set()).add(watch)
            if place.is_wild:
                here.wild.add(place)
        for place in set(watch.places).difference(places):
            here = self._folders[place.folder]
            here.watches[place].discard(watch)
            if not here.watches[place]:
                del here.watches[place]
                here.wild.discard(place)
            if not here.watches:
                del self._folders[place.folder]
                self._events.forget(place.folder)
        watch.places = places


def events_for(hub: FileHub, infra: Infrastructure) -> Events:
    if sys.platform == "linux":
        from .file_inotify import InotifyEvents

        return InotifyEvents(hub)
    from .file_events import WatchfilesEvents

    return WatchfilesEvents(hub, infra.threads)


def _look_at(batch: list[tuple[FileWatch, _Look]], now: float) -> list[Finding | None]:
    """None means that there is nothing new."""
    disk = Disk(now)
    return [
        None if watch.search.is_still_absent(disk) else watch.search.look(disk, look.events, look.is_full)
        for watch, look in batch
    ]
