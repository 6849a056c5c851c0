"""A sensor that waits for a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from ..engine.authoring.arguments import Checker, NoEffect
from ..engine.authoring.connections import Connection
from ..engine.authoring.host import Context, current_host
from ..engine.model.errors import AirflowException, AirflowNotFoundException
from ..engine.model.requests.watches import FinishedFile, WaitForWatch
from .base import NativeSensor
from .file_search import Search

if TYPE_CHECKING:
    from ..engine.authoring.task_types import SensorArguments

_DEFAULT_CONNECTION = "fs_default"


class FileSensor(NativeSensor):
    """Waits for a finished file that matches `filepath`, a path or glob, or for a folder with one below it.

    With `stable_for`, it also waits until what matches has not changed for that long.
    """

    template_fields = ("filepath", "fs_conn_id")
    ui_color = "#91818a"

    def __init__(
        self,
        *,
        filepath: str | os.PathLike[str],
        fs_conn_id: str = _DEFAULT_CONNECTION,
        recursive: bool = False,
        stable_for: timedelta | float = 0,
        start_from_trigger: NoEffect[bool] = False,
        trigger_kwargs: NoEffect[dict[str, Any] | None] = None,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        """`start_from_trigger` and `trigger_kwargs` spare Airflow a worker. Here none is used anyway."""
        super().__init__(**kwargs)
        self.filepath = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive
        self.stable_for = 0.0
        if stable_for:
            check = Checker(f"The sensor {self.task_id!r}")
            self.stable_for = check.duration("stable_for", stable_for).total_seconds()
        if start_from_trigger:
            self.start_from_trigger = True

    @cached_property
    def path(self) -> str:
        """`filepath` below the connection's `path`; without the default connection, below the working directory."""
        try:
            extra = Connection.get(self.fs_conn_id).extra_dejson if self._tl_needs_connection() else {}
        except AirflowNotFoundException as error:
            extra = self._tl_without_connection(error)
        return self._tl_below(extra)

    async def tl_before_waiting(self) -> None:
        """Work out `path` without blocking the loop, since a secrets backend may hold the connection."""
        if type(self).path is not FileSensor.path or "path" in vars(self) or not self._tl_needs_connection():
            return
        try:
            extra = (await Connection.async_get(self.fs_conn_id)).extra_dejson
        except AirflowNotFoundException as error:
            extra = self._tl_without_connection(error)
        self.path = self._tl_below(extra)

    def _tl_needs_connection(self) -> bool:
        return self.fs_conn_id != _DEFAULT_CONNECTION or not os.path.isabs(self.filepath)

    def _tl_without_connection(self, error: AirflowNotFoundException) -> dict[str, Any]:
        if self.fs_conn_id != _DEFAULT_CONNECTION:
            raise error
        return {}

    def _tl_below(self, extra: Mapping[str, Any]) -> str:
        return absolute(os.path.join(extra.get("path", ""), self.filepath))

    async def tl_check(self, context: Context) -> bool:
        host = current_host()
        search = Search(absolute(self.path), self.recursive, bool(self.stable_for))
        finding = await host.call(search.poke)
        if finding.problem:
            self.log.warning("Cannot look for %s: %s", self.path, finding.problem)
        if not finding.has_finished_file:
            if finding.unfinished:
                self.log.info("%s is still being written.", finding.unfinished)
            return False
        if not self.stable_for:
            return True
        await host.sleep(self.stable_for)
        return (await host.call(search.poke)).versions == finding.versions

    def tl_watcher(self, context: Context) -> FinishedFile:
        pattern = os.fsencode(absolute(self.path))
        return FinishedFile(pattern, self.recursive, self.poke_interval, self.stable_for)

    def execute_complete(self, context: Context, event: bool | None = None) -> None:
        if not event:
            raise AirflowException(f"The sensor {self.task_id!r} did not find {self.filepath}.")


async def wait_for_file(pattern: str, recursive: bool, interval: float) -> None:
    """Return when FileSensor would. This is FileTrigger's work."""
    host = current_host()
    if host.is_on_loop or host.has_watchers:
        await host.ask_async(WaitForWatch(FinishedFile(os.fsencode(pattern), recursive, interval)))
        return
    search = Search(pattern, recursive, False)
    while not (await host.call(search.poke)).has_finished_file:
        await host.sleep(interval)


def absolute(path: str | os.PathLike[str]) -> str:
    """Unlike `abspath`, keep a last slash, which asks for a folder, and `..`, which may follow a link."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
