"""Choosing what a Dask worker is sent, so that a task finds there the code that it would find here."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...model.layout import project_roots
from ..process.loads import Source
from ..threads import Threads
from .code_sync import Listing, list_code

_LISTING_SHARE = 1 / 10
"""Of a core, which is the most that listing may take while many attempts start."""


class Shipment:
    """The files that go with the DAG files of one folder.

    Those are its import folders, `include/` beside it, the team's modules there and on `PYTHONPATH`, and whatever
    else of the project a DAG file has read as it loaded.
    """

    def __init__(self, source: Source, home: str, threads: Threads) -> None:
        self.python_path = _own_python_path()
        self._roots = project_roots(source.folders[0])
        self._folders = [folder for folder in source.folders if folder not in self._roots]
        self._project = os.path.dirname(source.folders[0])
        self._home = home
        self._threads = threads
        self._read: set[str] = set()
        self._listing: Listing = {}
        self._good_until = 0.0
        self._listed_for: object = None
        self._turn = asyncio.Lock()

    async def listing(self, read: Iterable[str]) -> Listing:
        """List the files as they are now. `read` has the paths that the latest load of a DAG file read."""
        asked = time.monotonic()
        async with self._turn:
            if asked >= self._good_until or read is not self._listed_for:
                self._listed_for = read
                self._read.update(read)
                began = time.monotonic()
                self._listing = await self._threads.run(self._list)
                self._good_until = began + (time.monotonic() - began) / _LISTING_SHARE
            return self._listing

    def _list(self) -> Listing:
        paths = [*self._folders, f"{self._project}/include"]
        for root in (*self.python_path, *self._roots):
            paths += self._importable_in(root)
        paths += filter(self._is_project_file, self._read)
        return list_code([path for path in dict.fromkeys(paths) if path != self._home])

    def _importable_in(self, root: str) -> Iterator[str]:
        """Find the modules and packages at the top of a folder. It may be a whole project, with its data."""
        modules = [path for path in self._read if path.endswith(".py")]
        with suppress(OSError):
            for name in os.listdir(root):
                path = f"{root}/{name}"
                is_package = os.path.isfile(f"{path}/__init__.py")
                is_imported = any(module.startswith(f"{path}/") for module in modules)
                if name.endswith(".py") or is_package or is_imported:
                    yield path

    def _is_project_file(self, path: str) -> bool:
        """The home's own files, such as its key, never leave this machine."""
        is_in_project = path.startswith(f"{self._project}/") and not path.startswith(f"{self._home}/")
        return is_in_project and os.path.isfile(path)


def _own_python_path() -> list[str]:
    """Return the folders on `PYTHONPATH`, but for those of installed packages, which a worker has for itself."""
    folders = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return [folder for folder in folders if not _has_installed_packages(folder)]


def _has_installed_packages(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))
