"""One sensor's search for a finished file, from look to look. A look blocks, so it is made off the loop."""

import glob
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from .file_arrival import Arrival, Change
from .file_writers import Writers
from .sighting import Place, Sighting

_ENOUGH_FILES = 1000
"""With a finished file among this many matches, the rest are not examined."""
_MOST_PAUSES = 2


class Event(NamedTuple):
    path: str
    change: Change
    at: float
    is_match: bool
    """Whether a file at that path matches. A folder there always calls for a full look."""


class Finding(NamedTuple):
    has_finished_file: bool
    unfinished: str | None
    """A matching file that may still be written to."""
    wait: float | None
    """The seconds until such a file, if it stays unchanged, is worth another look."""
    versions: frozenset[tuple[str, int, int]] | None
    """If they were asked for: the path, size and time of change of every matching file."""
    places: tuple[Place, ...] | None
    """None unless the look was a full one."""
    problem: str | None


class Disk:
    """What the looks that are made together learn of the machine, and share."""

    def __init__(self, now: float) -> None:
        self.now = now
        """Seconds on a steady clock."""
        self.is_folder = cache(os.path.isdir)
        self.writers = Writers()


class Search:
    __slots__ = ("_arrivals", "_empty_place", "_started", "pattern", "recursive", "wants_versions")

    def __init__(self, pattern: str, recursive: bool, wants_versions: bool) -> None:
        self.pattern = pattern
        self.recursive = recursive
        self.wants_versions = wants_versions
        self._started = time.time()
        self._arrivals: Sequence[Arrival] = ()
        """The unfinished files of the last look, and one that was finished."""
        self._empty_place: Place | None = None
        """For a plain path at which the last look found nothing: its folder and name."""

    def is_still_absent(self, disk: Disk) -> bool:
        """Tell with one system call that nothing has changed. That is most of the looks of most sensors."""
        if self._empty_place is None or not disk.is_folder(self._empty_place.folder):
            return False
        try:
            os.stat(self.pattern)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def look(self, disk: Disk, events: Sequence[Event], is_full: bool) -> Finding:
        """Judge the files that events name or that are known. A full look searches the folders too."""
        arrivals = {arrival.path: arrival for arrival in self._arrivals}
        for event in events:
            if event.is_match:
                arrivals.setdefault(event.path, Arrival(event.path)).hear(event.change, event.at)
        is_full = is_full or self.wants_versions or any(os.path.isdir(event.path) for event in events)
        sighting = Sighting(self.pattern, self.recursive, disk.is_folder)
        files = sighting.files() if is_full else _files_among(arrivals, sighting)

        finished: list[Arrival] = []
        unfinished: list[Arrival] = []
        waits: list[float] = []
        versions: list[tuple[str, int, int]] = []
        for path, status in files:
            arrival = arrivals.get(path) or Arrival(path)
            wait = arrival.wait_left(status, disk.writers, self._started, disk.now)
            (finished if wait == 0 else unfinished).append(arrival)
            if wait:
                waits.append(wait)
            versions.append((path, status.st_size, status.st_mtime_ns))
            if finished and is_full and len(versions) >= _ENOUGH_FILES and not self.wants_versions:
                break
        # What was heard of a finished file is kept, since without it the next look could not tell.
        self._arrivals = (*unfinished, *(finished if self.wants_versions else finished[:1]))
        places = sighting.places() if is_full else None
        self._empty_place = None
        if places and not (versions or sighting.problem or glob.has_magic(self.pattern)):
            self._empty_place = places[0] if len(places) == 1 and places[0].takes_files else None
        return Finding(
            has_finished_file=bool(finished),
            unfinished=unfinished[0].path if unfinished else None,
            wait=min(waits, default=None),
            versions=frozenset(versions) if self.wants_versions else None,
            places=places,
            problem=sighting.problem,
        )

    def poke(self) -> Finding:
        """Make a full look. If a file is only too new to judge, wait to see whether it changes."""
        finding = self.look(Disk(time.monotonic()), (), True)
        for _ in range(_MOST_PAUSES):
            if finding.has_finished_file or finding.wait is None:
                break
            time.sleep(finding.wait)
            finding = self.look(Disk(time.monotonic()), (), True)
        return finding


def _files_among(paths: Iterable[str], sighting: Sighting) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        status = sighting.status_of(path)
        if status is not None and stat.S_ISREG(status.st_mode):
            yield path, status
