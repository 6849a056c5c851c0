"""The text of a DAG file as it was loaded, and the git commit that was checked out around it."""

import hashlib
import os
import re
import tokenize
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..loading.archives import archive_text, is_archive
from ..model.errors import storable
from ..model.files import Signature, signature

LONGEST_KEPT = 4 << 20
"""The text of a file of more bytes than this is not kept with its versions."""
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class SourceText(NamedTuple):
    digest: str
    text: str


def digest_of(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def read_source(path: str) -> str:
    """Read a Python file in the encoding that it declares, whichever line ends it has."""
    if is_archive(path):
        return archive_text(path)
    with tokenize.open(path) as file:
        return file.read()


def loaded_source(path: str, loaded: Signature) -> SourceText | None:
    """Read a file, unless it is no longer the one that had this signature when it was loaded."""
    with suppress(OSError, SyntaxError, ValueError):
        if os.path.getsize(path) <= LONGEST_KEPT:
            text = storable(read_source(path))
            if signature(path) == loaded:
                return SourceText(digest_of(text.encode()), text)
    return None


def git_commit(path: str) -> str | None:
    """Find the commit that is checked out in the work tree that holds a file.

    It reads git's files, since an image that is given its DAGs by a sidecar seldom has git itself.
    """
    with suppress(OSError, ValueError):
        for folder in Path(os.path.realpath(path)).parents:
            own = folder / ".git"
            if own.is_file():  # A linked work tree or a submodule names its real folder.
                return _head(folder / _line(own).removeprefix("gitdir: "))
            if own.is_dir():
                return _head(own)
    return None


def _head(own: Path) -> str | None:
    head = _line(own / "HEAD")
    if head.startswith("ref: "):
        pointer = own / "commondir"
        head = _branch(own / _line(pointer) if pointer.exists() else own, head.removeprefix("ref: "))
    return head if _COMMIT.fullmatch(head) else None


def _branch(common: Path, name: str) -> str:
    if (common / name).exists():
        return _line(common / name)
    packed = (line.partition(" ") for line in _line(common / "packed-refs").splitlines())
    return next((commit for commit, _, ref in packed if ref == name), "")


def _line(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip()
