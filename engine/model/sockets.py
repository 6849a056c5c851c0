"""Unix sockets in folders of any depth."""

import os
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def socket_path(folder: str, name: str = "leader.sock") -> Generator[str]:
    """Give a path to a socket in a folder. A socket's path is limited to about 100 bytes, and a folder's is not."""
    path = f"{folder}/{name}"
    if len(os.fsencode(path)) < 100:
        yield path
        return
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(folder, f"{short}/folder")
        yield f"{short}/folder/{name}"
