"""File events on Linux. Unlike watchfiles, inotify itself tells when a writer closes a file."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .file_arrival import Change

if TYPE_CHECKING:
    from .file_hub import FileHub

_inotify: Any = import_module("inotify_simple")
_flags = _inotify.flags
_CHANGES = {
    _flags.CREATE: Change.CREATED,
    _flags.CLOSE_WRITE: Change.CLOSED,
    _flags.MOVED_TO: Change.MOVED_IN,
}
"""Writes are left out, so a busy writer costs nothing."""
_ANY_CHANGE = sum(_CHANGES)
_FOLDER_GONE = _flags.DELETE_SELF | _flags.MOVE_SELF | _flags.IGNORED
_PAUSE = 0.01
"""Seconds between reads. Meanwhile the kernel merges repeated events."""


class InotifyEvents:
    def __init__(self, hub: FileHub) -> None:
        self._hub = hub
        self._loop = asyncio.get_running_loop()
        self._source: Any = None
        self._pause: asyncio.TimerHandle | None = None
        self._watch_of: dict[str, int] = {}
        self._folders_of: dict[int, set[str]] = {}
        """Two names of one folder share a watch."""

    def listen(self, folder: str) -> None:
        if folder in self._watch_of:
            return
        try:
            if self._source is None:
                self._source = _inotify.INotify()
                self._resume()
            watch = self._source.add_watch(folder, _ANY_CHANGE | _FOLDER_GONE | _flags.ONLYDIR)
        except (FileNotFoundError, NotADirectoryError):
            pass  # it went away meanwhile, and looking again finds another place
        except PermissionError:
            return
        except OSError as error:
            self._hub.on_trouble(error)
            return
        else:
            self._watch_of[folder] = watch
            self._folders_of.setdefault(watch, set()).add(folder)
        self._hub.on_missed(folder)

    def forget(self, folder: str) -> None:
        watch = self._watch_of.pop(folder, None)
        if watch is None:
            return
        self._folders_of[watch].discard(folder)
        if not self._folders_of[watch]:
            del self._folders_of[watch]
            with suppress(OSError):  # the kernel has dropped it, with its folder
                self._source.rm_watch(watch)

    async def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
        if self._source is not None:
            self._loop.remove_reader(self._source.fileno())
            self._source.close()

    def _resume(self) -> None:
        self._loop.add_reader(self._source.fileno(), self._read)

    def _read(self) -> None:
        self._loop.remove_reader(self._source.fileno())
        self._pause = self._loop.call_later(_PAUSE, self._resume)
        for event in self._source.read(timeout=0):
            if event.name:
                for folder in self._folders_of.get(event.wd, ()):
                    self._hub.on_change(folder, event.name, _CHANGES[event.mask & _ANY_CHANGE])
            elif event.mask & _flags.Q_OVERFLOW:
                for folder in self._watch_of:
                    self._hub.on_missed(folder)
            elif event.mask & _FOLDER_GONE:
                for folder in list(self._folders_of.get(event.wd, ())):
                    self.forget(folder)
                    self._hub.on_missed(folder)
