"""One look at the disk for a FileSensor: what matches, and where a change could make something match."""

import glob
import os
import stat
from typing import NamedTuple

Place = tuple[str, str | None]
"""A folder, and the one name in it that matters, or None if any does."""
_MOST_PLACES = 1000


class Sighting(NamedTuple):
    files: tuple[tuple[str, int, int], ...]
    """The path, size and time of change of the matching files: the first, or on request all."""
    places: tuple[Place, ...]
    problem: str | None


def look(pattern: str, recursive: bool, every: bool, folders: dict[str, bool]) -> Sighting:
    """As in Airflow, a folder matches if any file lies below it. `folders` remembers which folders exist."""
    files: list[tuple[str, int, int]] = []
    places: list[Place] = []
    problems: list[OSError | ValueError] = []

    def visit(path: str) -> None:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            problems.append(error)
            return
        if stat.S_ISREG(status.st_mode):
            files.append((path, status.st_size, status.st_mtime_ns))
        elif stat.S_ISDIR(status.st_mode):
            for folder, _, names in os.walk(path, onerror=problems.append):
                places.append((folder, None))
                for name in names:
                    if every or not files:
                        visit(f"{folder}/{name}")
                if files and not every:
                    return

    if not glob.has_magic(pattern):
        visit(pattern)
        places.append(_nearest(pattern, folders))
    else:
        for match in glob.iglob(pattern, recursive=recursive):
            if every or not files:
                visit(match)
        places += _places_of(pattern, recursive, folders, problems)
    return Sighting(
        tuple(sorted(files)), tuple(places[-_MOST_PLACES:]), str(problems[0]) if problems else None
    )


def _nearest(path: str, folders: dict[str, bool]) -> Place:
    """The deepest folder on the way to `path` that exists, and the next name on that way."""
    while True:
        folder, _, name = path.rstrip("/").rpartition("/")
        path = folder or "/"
        if path not in folders:
            folders[path] = os.path.isdir(path)
        if folders[path] or not folder:
            return path, name


def _places_of(
    pattern: str, recursive: bool, folders: dict[str, bool], problems: list[OSError | ValueError]
) -> list[Place]:
    parts = pattern.rstrip("/").split("/")
    first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    base = "/".join(parts[:first]) or "/"
    try:
        os.scandir(base).close()  # `glob` itself keeps quiet about a folder that it cannot read
    except FileNotFoundError:
        return [_nearest(base, folders)]
    except (OSError, ValueError) as error:
        problems.append(error)
        return []
    prefixes = ["/".join(parts[:end]) + "/" for end in range(first + 1, len(parts) + (parts[-1] == "**"))]
    deeper = [folder.rstrip("/") for prefix in prefixes for folder in glob.glob(prefix, recursive=recursive)]
    return [(folder, None) for folder in dict.fromkeys([*deeper, base])]
