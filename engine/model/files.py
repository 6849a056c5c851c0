"""Reading the files that users write, and noticing when one changes."""

import os
from collections.abc import Mapping

Signature = tuple[int, int, int] | None
"""What tells one version of a file from the next. None if the file is not there."""

A_FOLDER: Signature = (0, 0, 0)
"""In place of the signature of a folder of which only its being there matters."""

ENCODING = "utf-8-sig"
"""UTF-8, without the byte order mark that some editors put first. It is for reading only."""


def read_text(path: str | os.PathLike[str]) -> str:
    """Read a user's text file, whichever line ends it has, and with or without a byte order mark."""
    with open(path, encoding=ENCODING) as file:
        return file.read()


def without_bom(text: str) -> str:
    """Drop the byte order mark from text that the user has read or pasted out of a file."""
    return text.lstrip("\ufeff")


def signature(path: str) -> Signature:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def have_changed(files: Mapping[str, Signature]) -> bool:
    """Say whether any of these files is no longer as it was."""
    return any(
        not os.path.isdir(path) if seen == A_FOLDER else signature(path) != seen
        for path, seen in files.items()
    )
