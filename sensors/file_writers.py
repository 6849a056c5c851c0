"""Asking the system whether any process has a file open for writing."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from functools import cached_property

from ..engine.model.mounts import mount_of

_LSOF_SECONDS = 5


class Writers:
    """Answers for one moment: it remembers the mounts and this process's open files."""

    def __init__(self) -> None:
        self._is_shared: dict[int, bool] = {}

    def has_writer(self, path: str, status: os.stat_result) -> bool | None:
        """None where the system cannot tell: on a network file system, and for another user's file."""
        if os.geteuid() not in (0, status.st_uid):
            return None
        if status.st_dev not in self._is_shared:
            self._is_shared[status.st_dev] = mount_of(path).has_unseen_writers
        if self._is_shared[status.st_dev]:
            return None
        if sys.platform != "linux":
            return by_lsof(path)
        try:
            is_written_here = self._own_files.get((status.st_dev, status.st_ino))
        except OSError:  # out of descriptors
            return None
        # Opening and closing a file drops this process's locks on it, which would corrupt a SQLite database.
        if is_written_here is not None:
            return is_written_here or None
        return by_lease(path)

    @cached_property
    def _own_files(self) -> dict[tuple[int, int], bool]:
        """The files that this process has open, and whether for writing."""
        found: dict[tuple[int, int], bool] = {}
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # it has been closed since
                status = os.fstat(descriptor)
                key = status.st_dev, status.st_ino
                is_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                found[key] = is_written or found.get(key, False)
        return found


def by_lease(path: str) -> bool | None:
    """Linux refuses a read lease on a file exactly while it is open for writing."""
    assert sys.platform == "linux"
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        # A writer that comes during the lease has us signalled. SIGIO would end the process; SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


def by_lsof(path: str) -> bool | None:
    """macOS has no leases, and always has lsof."""
    import subprocess

    try:
        listing = subprocess.run(
            ["lsof", "-w", "-F", "a", "--", path], capture_output=True, check=False, timeout=_LSOF_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return any(mode in (b"aw", b"au") for mode in listing.stdout.split())
