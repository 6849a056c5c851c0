"""Telling the team's own modules from installed libraries, and compiling them."""

import hashlib
import marshal
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import machinery, util
from pathlib import Path
from types import CodeType

_PACKAGE = Path(__file__).parents[2]
_TIDELOOP = tuple(f"{_PACKAGE / name}/" for name in ("engine", "operators", "sensors"))
_STANDARD_LIBRARY = f"{os.path.dirname(os.__file__)}/"

own_folders: list[str] = []
"""The DAG and plugin folders, each ending in a slash. They may lie beside installed packages."""


def is_built_in(path: str) -> bool:
    """Say whether a file is part of Python or of Tideloop. Frozen code has a name such as `<frozen os>`."""
    if path.startswith(_STANDARD_LIBRARY):
        return "-packages/" not in path
    return path.startswith(("<", *_TIDELOOP))


def is_installed(path: str) -> bool:
    """Say whether a file or folder was put there by an installer. Any other code is the team's own."""
    inside = f"{path}/"
    if "/site-packages/" in inside or "/dist-packages/" in inside or is_built_in(inside):
        return True
    return inside.startswith(tuple(library_folders())) and not inside.startswith(tuple(own_folders))


def library_folders() -> list[str]:
    """Return the folders on `sys.path` that packages have been installed in, each ending in a slash."""
    return _library_folders(tuple(sys.path))


@cache
def _library_folders(path: tuple[str, ...]) -> list[str]:
    return [f"{os.path.abspath(folder)}/" for folder in map(str, path) if _has_packages(folder)]


@cache
def _has_packages(folder: str) -> bool:
    try:
        return folder.endswith("-packages") or any(name.endswith(".dist-info") for name in os.listdir(folder))
    except (OSError, ValueError):
        return False


class OwnSourceLoader(machinery.SourceFileLoader):
    """Loads a file of the team's, with byte code that is cached under the hash of its source.

    Python's own cache would miss an edit that keeps a file's size and second, and would write to the DAG folder.
    """

    cache_folder: str | None = None

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        if self.cache_folder is None:
            return self.source_to_code(source, self.path)
        name = hashlib.sha1(os.fsencode(self.path), usedforsecurity=False).hexdigest()
        cached = f"{self.cache_folder}/{name}"
        header = util.MAGIC_NUMBER + bytes([sys.flags.optimize]) + util.source_hash(source)
        with suppress(OSError, EOFError, ValueError):
            data = self.get_data(cached)
            if data.startswith(header):
                return marshal.loads(data[len(header) :])
        code = self.source_to_code(source, self.path)
        # This makes the folder, replaces the file in one step, and ignores a disk that is full.
        self.set_data(cached, header + marshal.dumps(code), _mode=0o600)
        return code
