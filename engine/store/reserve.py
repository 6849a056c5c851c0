"""A little disk space that is set aside, so that the commands which free a full disk can still be stored."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

SIZE = 1 << 20
_NEARLY_FULL = 4 * SIZE


class Reserve:
    """A file beside the store, which is deleted to make room."""

    def __init__(self, store: Path) -> None:
        self._path = store.with_name("reserve")
        self._is_set_aside = False

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._path.parent).free < _NEARLY_FULL

    def set_aside(self) -> None:
        """Make the file, unless it is there or room is short."""
        if self._is_set_aside:
            return
        with suppress(OSError):
            if not self._path.exists() and not self.is_disk_full():
                self._path.touch(0o600)
                self._path.write_bytes(os.urandom(SIZE))  # A file system may compress zeros to nothing.
            self._is_set_aside = self._path.exists()

    def release(self) -> None:
        """Give the space back, if the disk is full."""
        with suppress(OSError):
            if shutil.disk_usage(self._path.parent).free < SIZE:
                self._path.unlink()
                self._is_set_aside = False
