"""The home folder: its locks, and the socket on which its leader answers."""

import fcntl
import os
import stat
from contextlib import closing

from ..model.errors import HomeError
from ..model.mounts import mount_of
from ..model.settings import Settings

_held: set[int] = set()


def prepare(settings: Settings) -> None:
    """Create the home if need be, and close it to other users. A shared folder such as /tmp is left as it is."""
    home = settings.home
    if not settings.allow_network_home:
        _refuse_network(home)
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        mode = os.stat(home).st_mode
        if stat.S_IMODE(mode) & 0o077 and not mode & stat.S_ISVTX:
            os.chmod(home, 0o700)
    except OSError as error:
        raise HomeError(
            f"Cannot use {home} as the home: {error.strerror}. Set TIDELOOP_HOME to a folder of yours."
        ) from None


def _refuse_network(home: str) -> None:
    mount = mount_of(home)
    if mount.is_network:
        raise HomeError(
            f"The home {home} is on a network file system ({mount.kind} at {mount.place}), where SQLite can "
            "lose data. Set TIDELOOP_HOME to a folder on a local disk. If only this machine ever uses it and you "
            "accept the risk, set allow_network_home."
        )


class LockFile:
    """A file to `flock`. The kernel lets go when the last process that holds it ends."""

    def __init__(self, home: str, name: str) -> None:
        self.path = f"{home}/{name}"
        try:
            self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        except OSError as error:
            raise HomeError(f"Cannot open {self.path}: {error.strerror}.") from None
        _held.add(self.descriptor)

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        if self.descriptor in _held:
            _held.remove(self.descriptor)
            os.close(self.descriptor)


def is_led(home: str) -> bool:
    """Say whether a process holds the home, even if it does not answer yet or any more."""
    if not os.path.exists(f"{home}/leader.lock"):
        return False
    with closing(LockFile(home, "leader.lock")) as lock:
        return not lock.try_lock()


def _drop_locks() -> None:
    """A fork of the host, such as a multiprocessing worker, must not keep the home locked after the engine dies."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_drop_locks)
