"""Searching the disk for a FileSensor: what matches, and where a change could make something match."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

_MOST_PLACES = 1000


class Place(NamedTuple):
    """A folder, and the names in it that matter."""

    folder: str
    name: str | None
    """A name or a glob. None is any name, even a hidden one."""
    takes_files: bool
    """A file of that name is a match. Otherwise only a folder is of interest, as a step on the way."""

    @property
    def is_wild(self) -> bool:
        return self.name is None or glob.has_magic(self.name)

    def covers(self, name: str) -> bool:
        if self.name is None:
            return True
        is_hidden = name.startswith(".") and not self.name.startswith(".")
        return not is_hidden and fnmatchcase(name, self.name)


class Sighting:
    """One search. As in Airflow, a folder that matches stands for the files below it."""

    def __init__(self, pattern: str, recursive: bool, is_folder: Callable[[str], bool]) -> None:
        """The searches that are made together share an `is_folder` that remembers its answers."""
        self.problem: str | None = None
        """The first thing that kept it from looking."""
        self._pattern = re.sub("//+", "/", pattern) if "//" in pattern else pattern
        self._recursive = recursive
        self._is_folder = is_folder
        self._walked: list[Place] = []

    def files(self) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each matching file with its status."""
        is_glob = glob.has_magic(self._pattern)
        for match in glob.iglob(self._pattern, recursive=self._recursive) if is_glob else [self._pattern]:
            status = self.status_of(match)
            if status is not None and stat.S_ISDIR(status.st_mode):
                yield from self._files_below(match)
            elif status is not None and stat.S_ISREG(status.st_mode):
                yield match, status

    def places(self) -> tuple[Place, ...]:
        """List where a new match could appear. Call this after `files`, which finds the matching folders."""
        way = self._places_of_glob() if glob.has_magic(self._pattern) else [self._nearest(self._pattern)]
        return tuple(dict.fromkeys([*way, *self._walked]))[:_MOST_PLACES]

    def status_of(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(path)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            self._note(error)
            return None

    def _note(self, error: Exception) -> None:
        self.problem = self.problem or str(error)

    def _files_below(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        for folder, _, names in os.walk(top, onerror=self._note):
            self._walked.append(Place(_without_slash(folder), None, True))
            for name in names:
                path = os.path.join(folder, name)
                status = self.status_of(path)
                if status is not None and stat.S_ISREG(status.st_mode):
                    yield path, status

    def _nearest(self, path: str) -> Place:
        """Find the deepest folder on the way to `path` that exists, and the next name on that way."""
        while True:
            folder, name = os.path.split(_without_slash(path))
            if self._is_folder(folder) or not name:
                return Place(folder, name, os.path.join(folder, name) == self._pattern)
            path = folder

    def _places_of_glob(self) -> list[Place]:
        parts = self._pattern.rstrip("/").split("/")
        first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
        base = "/".join(parts[:first]) or "/"
        try:
            os.scandir(base).close()  # `glob` itself keeps quiet about a folder that it cannot read
        except FileNotFoundError:
            return [self._nearest(base)]
        except (OSError, ValueError) as error:
            self._note(error)
            return []
        places: list[Place] = []
        for index in range(first, len(parts)):
            is_any_depth = self._recursive and parts[index] == "**"
            above = "/".join(parts[: index + 1] if is_any_depth else parts[:index])
            takes_files = index == len(parts) - 1 and not self._pattern.endswith("/")
            for folder in glob.iglob(f"{above}/", recursive=self._recursive):
                places.append(Place(_without_slash(folder), parts[index], takes_files))
        return places


def _without_slash(folder: str) -> str:
    return folder.rstrip("/") or "/"
