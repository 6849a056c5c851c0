"""Tideloop's own files, as they were when a worker started.

A worker's tasks may run for hours after an upgrade has replaced the package. They import much of it only when
they need it, and must then get the code that fits what they have loaded.
"""

import mmap
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import CodeType

_PACKAGES = ("tideloop.engine", "tideloop.operators", "tideloop.sensors")
_SUFFIXES = (".py", ".tsv")
_ROOM = 64 << 20
"""Far more than the files take. Only the pages that are written to cost memory."""


class _Pinned:
    """A copy of the files, and the finder that imports from it those that have changed since."""

    def __init__(self) -> None:
        self._modules: dict[str, str] = {}
        self._files: dict[str, tuple[tuple[int, int] | None, int, int]] = {}
        """Each file's stamp, and where its bytes begin and end."""
        # A fork copies no page table for shared memory, so this costs an attempt nothing.
        self._contents = mmap.mmap(-1, _ROOM)
        for package in _PACKAGES:
            spec = find_spec(package)
            for folder in (spec and spec.submodule_search_locations) or ():
                self._add(package, folder)

    def read(self, path: str) -> bytes | None:
        if path not in self._files:
            return None
        _, start, end = self._files[path]
        return self._contents[start:end]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        file = self._modules.get(name)
        if file is None or _stamp(file) == self._files[file][0]:
            return None
        return spec_from_file_location(name, file, loader=_Loader(name, file))

    def _add(self, package: str, folder: str) -> None:
        for entry in os.scandir(folder):
            if entry.name.endswith(_SUFFIXES):
                start = self._contents.tell()
                with open(entry.path, "rb", buffering=0) as file:
                    self._contents.write(file.read())
                self._files[entry.path] = _stamp(entry.path), start, self._contents.tell()
                if entry.name.endswith(".py"):
                    self._modules[f"{package}.{entry.name[:-3]}".removesuffix(".__init__")] = entry.path
            elif "." not in entry.name and entry.name != "__pycache__" and entry.is_dir():
                self._add(f"{package}.{entry.name}", entry.path)


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        return read_bytes(path)

    def get_code(self, fullname: str) -> CodeType:
        """Compile the pinned source. The cached byte code on disk is the new version's."""
        return self.source_to_code(self.get_data(self.path), self.path)


_pinned: _Pinned | None = None


def pin() -> None:
    """From now on, this process and its forks see Tideloop's files as they are now."""
    global _pinned
    _pinned = _Pinned()
    sys.meta_path.insert(0, _pinned)


def read_bytes(path: str) -> bytes:
    pinned = _pinned and _pinned.read(path)
    if pinned is not None:
        return pinned
    with open(path, "rb") as file:
        return file.read()


def read_table(path: str) -> list[list[str]]:
    """Read the rows of one of Tideloop's own `.tsv` files, without its heading."""
    return [line.split("\t") for line in read_bytes(path).decode().splitlines()[1:]]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
