"""A sensor that waits for a file."""

from __future__ import annotations

import os
from datetime import timedelta
from typing import Any

from ..engine.authoring.arguments import Checker
from ..engine.authoring.connections import Connection
from ..engine.authoring.host import Context, current_host
from ..engine.model.errors import AirflowNotFoundException
from .base import NativeSensor
from .file_hub import FileWatch
from .sighting import look

_DEFAULT_CONNECTION = "fs_default"


class FileSensor(NativeSensor):
    """Waits for a file that matches `filepath`, a path or glob, or for a folder with a file below it.

    With `stable_for`, it also waits until what matches has not changed for that long.
    """

    template_fields = ("filepath",)
    ui_color = "#91818a"

    def __init__(
        self,
        *,
        filepath: str | os.PathLike[str],
        fs_conn_id: str = _DEFAULT_CONNECTION,
        recursive: bool = False,
        stable_for: timedelta | float = 0,
        start_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
        self.fs_conn_id, self.recursive = fs_conn_id, recursive
        self.stable_for = (
            Checker(f"The sensor {self.task_id!r}").duration("stable_for", stable_for).total_seconds()
            if stable_for
            else 0
        )

    @property
    def path(self) -> str:
        """`filepath` below the connection's `path`; without the default connection, below the working directory."""
        base = ""
        if self.fs_conn_id != _DEFAULT_CONNECTION or not os.path.isabs(self.filepath):
            try:
                base = Connection.get(self.fs_conn_id).extra_dejson.get("path", "")
            except AirflowNotFoundException:
                if self.fs_conn_id != _DEFAULT_CONNECTION:
                    raise
        path = os.path.join(base, self.filepath)
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)

    async def tl_check(self, context: Context) -> bool:
        host, arguments = current_host(), (self.path, self.recursive, bool(self.stable_for))
        first = await host.call(look, *arguments, {})
        if first.problem:
            self.log.warning("Cannot look for %s: %s", self.path, first.problem)
        if not (first.files and self.stable_for):
            return bool(first.files)
        await host.sleep(self.stable_for)
        return (await host.call(look, *arguments, {})).files == first.files

    def tl_watcher(self, context: Context) -> FileWatch:
        return FileWatch(self.path, self.recursive, self.poke_interval, self.stable_for)
