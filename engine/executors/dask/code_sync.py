"""Keeping a worker's copy of the team's code up to date. All of this blocks."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...model.errors import AirflowException
from ...model.files import Signature, signature

MOST_FILES = 20_000
MOST_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20
"""Small enough for a lease's renewal not to be stuck behind one."""
_ADVICE = (
    "Move data out of it, or give the workers the folder at the same path and set dask_send_code to false."
)

Listing = dict[str, Signature]
Piece = tuple[bytes, bytes, int | None]
"""A file's path, its next bytes, and with the last of them its mode."""


def list_code(folders: list[str]) -> Listing:
    """List the files to send, of these folders and single files. Refuse a folder that is a home, or too large."""
    listing: Listing = {}
    size = 0
    for folder in folders:
        if os.path.exists(f"{folder}/leader.lock"):
            raise AirflowException(
                f"{folder} is also a home, which is not sent to Dask workers. Give the DAGs a folder of their own."
            )
        for path in [folder] if os.path.isfile(folder) else _walk(folder, ()):
            found = signature(path)
            if found and path not in listing:
                listing[path] = found
                size = size + found[1]
            if len(listing) > MOST_FILES or size > MOST_BYTES:
                raise AirflowException(
                    f"{folder} is too large to send to Dask workers, "
                    f"with over {MOST_FILES:,} files or {MOST_BYTES >> 20} MiB. {_ADVICE}"
                )
    return listing


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except OSError:
        return
    is_foreign = "pyvenv.cfg" in entries or "leader.lock" in entries
    real = os.path.realpath(folder)
    if real in above or (above and is_foreign):
        return
    for name, entry in entries.items():
        if os.path.isfile(entry):
            yield entry.path
        elif not name.startswith(".") and name != "__pycache__":
            yield from _walk(entry.path, (*above, real))


def pack(paths: list[str]) -> Iterator[list[Piece]]:
    """Read files into chunks. One that cannot be read is left out, as it would be out of a local task's reach."""
    chunk: list[Piece] = []
    size = 0
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            is_last = False
            while not is_last:
                data = file.read(_CHUNK_BYTES)
                is_last = len(data) < _CHUNK_BYTES
                mode = os.fstat(file.fileno()).st_mode & 0o777 if is_last else None
                chunk.append((os.fsencode(path), data, mode))
                size += len(data)
                if size >= _CHUNK_BYTES:
                    yield chunk
                    chunk = []
                    size = 0
    if chunk:
        yield chunk


def unpack(root: str, removed: list[bytes], chunk: list[Piece]) -> None:
    """Apply a chunk to the copy. Each file has its whole path below `root`, so folders stay beside each other."""
    for name in removed:
        path = root + os.fsdecode(name)
        with suppress(OSError):
            os.remove(path)
            os.removedirs(os.path.dirname(path))
    draft = Path(root, ".draft")
    for name, data, mode in chunk:
        with draft.open("ab") as file:
            file.write(data)
        if mode is not None:
            target = Path(root + os.fsdecode(name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(target, ignore_errors=True)  # it may have been a folder, in which tasks left files
            draft.chmod(mode)
            draft.replace(target)
