"""Keeping hold of every process that a task starts, even one that leaves its session."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl: Any = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def keep_fork_as_default() -> None:
    """Have `multiprocessing` fork on Linux, as it did before Python 3.14.

    A process that is started afresh cannot import a DAG file's functions. `set_start_method` would do,
    but a task's own call of it would then raise.
    """
    if sys.platform == "linux" and sys.version_info >= (3, 14):
        from multiprocessing import context

        context._default_context._default_context = context.ForkContext()


def adopt_orphans() -> None:
    """From now on, a descendant whose parent dies becomes this process's child. Linux only."""
    if _prctl is not None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(dies: bool) -> None:
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, 9 if dies else 0, 0, 0, 0)


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def kill_descendants(spare: Container[int] = ()) -> None:
    """Kill every child but those in `spare`, with all that descends from them, and see them dead."""
    import psutil

    give_up = time.monotonic() + 5  # a process of another user, or one stuck in the kernel
    while (
        children := [c for c in psutil.Process().children() if c.pid not in spare]
    ) and time.monotonic() < give_up:
        for child in children:
            with suppress(psutil.Error):
                for process in (child, *child.children(recursive=True)):
                    with suppress(OSError):
                        os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.001)
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
