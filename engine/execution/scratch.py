"""Temporary folders for attempts. They are named after their process, so that its parent finds what a kill leaves."""

import glob
import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager

_PREFIX = f"{tempfile.gettempdir()}/tideloop-{os.urandom(6).hex()}"
"""Shared by a launcher and all its forks. Process ids alone repeat among containers."""


@contextmanager
def folder() -> Generator[str]:
    os.mkdir(path := f"{_PREFIX}-{os.getpid()}-{os.urandom(8).hex()}", 0o700)
    try:
        yield path
    finally:
        try:
            os.rmdir(path)
        except OSError:
            shutil.rmtree(path, ignore_errors=True)


def sweep(pid: int | None = None) -> None:
    """Remove the folders of a process that has died, or of all."""
    for path in glob.glob(f"{glob.escape(_PREFIX)}-{pid or '*'}-*"):
        shutil.rmtree(path, ignore_errors=True)
