"""The system's events about a fixed set of folders, heard on a thread and posted to the hub."""

from __future__ import annotations

import os
import threading
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..engine.model.errors import storable

if TYPE_CHECKING:
    from .file_hub import FileHub


class Listener:
    def __init__(self, hub: FileHub, folders: frozenset[str], new: set[str]) -> None:
        self.folders, self.stop = folders, threading.Event()
        self.thread = threading.Thread(
            target=self._listen, args=(hub, folders, new), name="tideloop-files", daemon=True
        )
        self.thread.start()

    def _listen(self, hub: FileHub, folders: frozenset[str], new: set[str]) -> None:
        watchfiles: Any = import_module("watchfiles")
        # Two names of one folder share a watch, whose events come under only one of them.
        aliases: dict[str, list[str]] = {}
        for folder in folders:
            # watchfiles takes only UTF-8, and if told to pass over unreadable folders it hides every other error too.
            real = os.path.realpath(folder)
            if os.path.isdir(real) and os.access(real, os.R_OK) and storable(real) == real:
                aliases.setdefault(real, []).append(folder)
        is_first, error = True, None
        options = {
            "step": 5,
            "debounce": 20,
            "rust_timeout": 25,
            "yield_on_timeout": True,
            "recursive": False,
        }
        try:
            for changes in (
                watchfiles.watch(
                    *aliases,
                    watch_filter=None,
                    stop_event=self.stop,
                    ignore_permission_denied=False,
                    **options,
                )
                if aliases
                else ()
            ):
                if is_first:
                    is_first = False
                    hub.post(hub.on_listening, self, new, None)
                if changes:
                    split = [path.rpartition("/") for _, path in changes]
                    paths = {
                        f"{alias.rstrip('/')}/{name}"
                        for folder, _, name in split
                        for alias in aliases.get(folder or "/", ())
                    }
                    removed = {
                        alias
                        for change, path in changes
                        if change is watchfiles.Change.deleted
                        for alias in aliases.get(path, ())
                    }
                    hub.post(hub.on_changes, paths, removed)
        except (OSError, RuntimeError) as raised:
            error = raised
        is_odd_name = "decode path" in str(error)  # a file whose name is not UTF-8 ends the watcher
        if is_first:
            hub.post(hub.on_listening, self, new, None if is_odd_name else error)
        if is_odd_name or (error is not None and not is_first):
            hub.post(hub.on_changes, set[str](), set(folders))
