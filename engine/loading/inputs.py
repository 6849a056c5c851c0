"""Noticing what a load reads, and what it leaves behind in its process."""

import os
import random
import sys
import threading
from typing import Any

from ..model.files import Signature, signature

_WRITES = os.O_WRONLY | os.O_RDWR


class LoadWatch:
    """Records what a load reads.

    Make one just before a load, in a process of its own: an audit hook cannot be removed.
    """

    def __init__(self, folders: list[str]) -> None:
        self._prefixes = tuple(f"{folder}/" for folder in folders)
        self._read: dict[str, Signature] = {}
        self._written: set[str] = set()
        self._watching = True
        self._before = _process_state()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._watching or event not in ("open", "os.listdir", "os.scandir"):
            return
        target = arguments[0]
        if not isinstance(target, str | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(target))  # pyright: ignore[reportUnknownArgumentType]
        if not f"{path}/".startswith(self._prefixes) or "site-packages" in path:
            return
        if event == "open" and arguments[2] & _WRITES:
            self._written.add(path)
        elif event == "open" or not sys._getframe(1).f_code.co_filename.startswith("<frozen import"):  # pyright: ignore[reportPrivateUsage]
            self._read.setdefault(path, signature(path))

    def stop(self) -> tuple[dict[str, Signature], bool]:
        """Return the files and folders that were read, and whether forks of this process would be independent.

        They would not be if the load left a file or connection open, started a thread or seeded `random`.
        """
        self._watching = False
        read = {path: version for path, version in self._read.items() if path not in self._written}
        return read, _process_state() == self._before


def _process_state() -> object:
    return os.listdir("/dev/fd"), threading.active_count(), random.getstate()
