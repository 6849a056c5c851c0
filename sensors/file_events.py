"""File events through watchfiles, for systems without inotify. They do not tell when a file is closed."""

from __future__ import annotations

import os
import threading
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..engine.dagfiles.watching import is_about_bad_name
from ..engine.model.errors import storable
from .file_arrival import Change

if TYPE_CHECKING:
    from ..engine.executors.threads import Threads
    from .file_hub import FileHub

_MOST_FOLDERS = 10_000
_OPTIONS = {
    "watch_filter": None,
    "ignore_permission_denied": False,
    "recursive": False,
    "step": 5,
    "debounce": 20,
    "rust_timeout": 25,
    "yield_on_timeout": True,
}


class WatchfilesEvents:
    """A listener's folders are fixed, so a new folder takes a new listener."""

    def __init__(self, hub: FileHub, threads: Threads) -> None:
        self._hub = hub
        self.threads = threads
        self._wanted: set[str] = set()
        self._unheard: set[str] = set()
        """The wanted folders that no listener covers yet."""
        self._listeners: list[_Listener] = []
        """The last is the current one. The one before it goes on until that is listening."""
        self._stopping: list[threading.Thread] = []
        self._is_renewing = False

    def listen(self, folder: str) -> None:
        if folder not in self._wanted:
            self._wanted.add(folder)
            self._unheard.add(folder)
            self._renew()

    def forget(self, folder: str) -> None:
        self._wanted.discard(folder)
        self._unheard.discard(folder)
        if not self._wanted:
            self._stop_listeners(keep=0)

    async def close(self) -> None:
        self._wanted.clear()
        self._unheard.clear()
        self._stop_listeners(keep=0)
        for thread in self._stopping:
            await self.threads.run(thread.join, 1)

    def on_listening(self, listener: _Listener, error: Exception | None) -> None:
        self._is_renewing = False
        if listener in self._listeners:
            self._stop_listeners(keep=1)
        if error is not None:
            self._hub.on_trouble(error)
        for folder in listener.new_folders:
            self._hub.on_missed(folder)
        self._renew()

    def on_changes(self, names: set[tuple[str, str]]) -> None:
        for folder, name in names:
            self._hub.on_change(folder, name, Change.OTHER)

    def on_lost(self, folders: set[str]) -> None:
        """These send no more events, even if they are made again. The hub's next look asks for them anew."""
        for folder in folders:
            self.forget(folder)
            self._hub.on_missed(folder)

    def _renew(self) -> None:
        if self._unheard and not self._is_renewing:
            self._is_renewing = True
            self._listeners.append(_Listener(self, set(islice(self._wanted, _MOST_FOLDERS)), self._unheard))
            self._unheard = set()

    def _stop_listeners(self, keep: int) -> None:
        while len(self._listeners) > keep:
            listener = self._listeners.pop(0)
            listener.stop.set()
            self._stopping = [thread for thread in (*self._stopping, listener.thread) if thread.is_alive()]


class _Listener:
    """Hears a fixed set of folders on a thread, and posts to its owner on the loop."""

    def __init__(self, owner: WatchfilesEvents, folders: set[str], new_folders: set[str]) -> None:
        self.new_folders = new_folders
        self.stop = threading.Event()
        self._owner = owner
        self._folders = folders
        self._has_reported = False
        self.thread = threading.Thread(target=self._run, name="tideloop-files", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        try:
            self._listen()
        except (OSError, RuntimeError) as error:
            # A folder that has gone, or a file whose name is not UTF-8, ends only this listener.
            if self._has_reported or isinstance(error, FileNotFoundError) or is_about_bad_name(error):
                self._owner.threads.post(self._owner.on_lost, self._folders)
            else:
                self._report(error)
        self._report(None)

    def _report(self, error: Exception | None) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._owner.threads.post(self._owner.on_listening, self, error)

    def _listen(self) -> None:
        watchfiles: Any = import_module("watchfiles")
        aliases = _by_real_path(self._folders)
        if not aliases:
            return
        for changes in watchfiles.watch(*aliases, stop_event=self.stop, **_OPTIONS):
            self._report(None)
            names: set[tuple[str, str]] = set()
            lost: set[str] = set()
            for change, path in changes:
                folder, name = os.path.split(path)
                names.update((alias, name) for alias in aliases.get(folder, ()))
                if change is watchfiles.Change.deleted:
                    lost.update(aliases.get(path, ()))
            if changes:
                self._owner.threads.post(self._owner.on_changes, names)
                self._owner.threads.post(self._owner.on_lost, lost)


def _by_real_path(folders: set[str]) -> dict[str, list[str]]:
    """Group the names of each folder, since its events come under only one of them."""
    aliases: dict[str, list[str]] = {}
    for folder in folders:
        real = os.path.realpath(folder)
        # watchfiles takes only UTF-8, and if told to pass over unreadable folders it hides every other error too.
        if os.path.isdir(real) and os.access(real, os.R_OK) and storable(real) == real:
            aliases.setdefault(real, []).append(folder)
    return aliases
