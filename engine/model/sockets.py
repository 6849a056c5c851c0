"""Unix sockets in folders of any depth, and sockets that end with their process."""

import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakKeyDictionary


class _Socket(Protocol):
    def fileno(self) -> int: ...


_unshared: WeakKeyDictionary[object, _Socket] = WeakKeyDictionary()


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


def keep_from_forks(owner: object, sock: _Socket | None) -> None:
    """Have forks let go of a socket while its owner exists. Else its peer would not learn that this process died."""
    if sock is not None:  # A transport that is closed has none.
        _unshared[owner] = sock


def _let_go() -> None:
    """Each number stays taken, since the fork's copy of the socket object may still close it."""
    while _unshared:
        if (descriptor := _unshared.popitem()[1].fileno()) >= 0:
            with suppress(OSError), open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go)
