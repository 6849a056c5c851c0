"""Packaged DAGs: zip files with DAG files at their top, beside the modules and packages that those import."""

import os
import sys
from collections.abc import Iterator
from importlib.util import decode_source
from zipimport import zipimporter

from .own_code import OwnSourceLoader

_LONGEST_MEMBER = 16 << 20


def is_archive(path: str) -> bool:
    """Whether a file is a zip file, from the top of which Airflow would load DAG files."""
    return path.lower().endswith((".zip", ".egg", ".whl"))


def top_modules(archive: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the source of each Python file at the top of an archive."""
    from zipfile import ZipFile  # most folders have no archive

    with ZipFile(archive) as members:
        for name in sorted(members.namelist()):
            if name.endswith(".py") and "/" not in name and not name.startswith("."):
                with members.open(name) as member:
                    source = member.read(_LONGEST_MEMBER + 1)
                if len(source) > _LONGEST_MEMBER:
                    raise OSError(
                        f"Its file {name} is over {_LONGEST_MEMBER >> 20} MiB. Move data out of it."
                    )
                yield name, source


def archive_text(archive: str) -> str:
    """Give the Python files at the top of an archive as one text, to be shown as its code."""
    from zipfile import BadZipFile
    from zlib import error

    try:
        return "\n".join(f"# {name}\n{decode_source(source)}" for name, source in top_modules(archive))
    except (BadZipFile, RuntimeError, EOFError, error) as cause:
        raise OSError(f"{archive} cannot be read: {cause}") from cause


class MemberLoader(OwnSourceLoader):
    """Loads a DAG file that has been read from an archive."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)


class ArchivePaths:
    """The archives on `sys.path`. Each stays there once loaded, since its tasks may import from it too."""

    def __init__(self) -> None:
        self._archives: list[str] = []

    def hold(self, path: str) -> bool:
        """Whether an entry of a search path is one of these archives, or a package in one."""
        return any(f"{path}/".startswith(f"{archive}/") for archive in self._archives)

    def arrange_for(self, path: str) -> None:
        """Put the archive that is about to be loaded first, as Airflow does, and all others last."""
        others = [archive for archive in self._archives if archive != path and os.path.isfile(archive)]
        if self._archives:
            self.clear()
            sys.path += others
            self._archives = others
        if is_archive(path):
            zipimporter(path).invalidate_caches()  # Python remembers where the members of the old file lay.
            sys.path.insert(0, path)
            self._archives.append(path)

    def clear(self) -> None:
        sys.path[:] = [path for path in sys.path if path not in self._archives]
        self._archives = []
