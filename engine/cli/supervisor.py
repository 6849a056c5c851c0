"""What SIGTERM means where the daemon runs: a restart that tasks can outlive, or the end of all its processes."""

import os
from contextlib import suppress
from pathlib import Path

from ..model.settings import Settings

_CONTAINER_INITS = frozenset({"docker-init", "tini", "tini-static", "dumb-init", "catatonit", "podman-init"})
"""Each runs one program, and ends the container when that program ends."""


def can_tasks_outlive(settings: Settings) -> bool:
    """Say whether processes that the daemon leaves behind will be left alone."""
    if settings.tasks_outlive_daemon is not None:
        return settings.tasks_outlive_daemon
    return not (_is_main_process_of_container() or _is_main_process_of_unit())


def _is_main_process_of_container() -> bool:
    if os.getpid() == 1:
        return True
    if os.getppid() != 1 or _name_of(1) not in _CONTAINER_INITS:
        return False
    # An init also adopts orphans, which come later in its list than the program that it runs.
    with suppress(OSError, IndexError):
        return Path("/proc/1/task/1/children").read_text().split()[0] == str(os.getpid())
    return True


def _is_main_process_of_unit() -> bool:
    """Recognise a service of systemd, which by default kills whatever the main process leaves."""
    if "SYSTEMD_EXEC_PID" in os.environ:
        return os.environ["SYSTEMD_EXEC_PID"] == str(os.getpid())
    return "INVOCATION_ID" in os.environ and _name_of(os.getppid()) == "systemd"  # before version 248


def _name_of(pid: int) -> str | None:
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return None
