"""Where the tasks' logs are kept. Nothing else knows how their files are named."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..model.logs import LogChunk, LogKey

_FILE_NAME = re.compile(r"([0-9]{1,18})\.[0-9a-f]{16}\.[0-9]+\.log")
_RUNS_PER_FOLDER = 1000


class Logs:
    """The logs of a home, with a file for each try. The methods that touch the disk belong on a thread."""

    def __init__(self, home: str) -> None:
        self._root = f"{home}/logs"

    def read(self, log: LogKey, offset: int = 0, most: int | None = None) -> LogChunk:
        """Read up to `most` bytes from `offset`, or else all the rest. A try that wrote nothing has an empty log."""
        try:
            with open(self.path(log), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                start = file.seek(min(offset, size))
                count = size - start if most is None else min(most, size - start)
                return LogChunk(file.read(count), start, size)
        except FileNotFoundError:
            return LogChunk(b"", 0, 0)

    def path(self, log: LogKey) -> str:
        """Return the file that a try writes to. Ids are the user's text, so only a digest goes into its name."""
        digest = hashlib.blake2b(log.task.encode(), digest_size=8).hexdigest()
        return f"{self._folder(log.run)}/{log.run}.{digest}.{log.try_number}.log"

    def files(self) -> Iterator[dict[int, list[str]]]:
        """Yield the paths of all logs by their run's key, a folder at a time."""
        for folder, _, names in os.walk(self._root):
            found: dict[int, list[str]] = {}
            for name in names:
                if match := _FILE_NAME.fullmatch(name):
                    found.setdefault(int(match[1]), []).append(f"{folder}/{name}")
            if found:
                yield found

    def remove(self, runs: Iterable[int]) -> None:
        """Delete all the logs of the runs with these keys."""
        by_folder: dict[str, set[str]] = {}
        for run in runs:
            by_folder.setdefault(self._folder(run), set()).add(str(run))
        for folder, keys in by_folder.items():
            with suppress(FileNotFoundError):
                for name in os.listdir(folder):
                    if name.partition(".")[0] in keys:
                        os.remove(f"{folder}/{name}")

    def _folder(self, run: int) -> str:
        return f"{self._root}/{run // _RUNS_PER_FOLDER}"
