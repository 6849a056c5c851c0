"""Keeping hold of every process that a task starts, even one that leaves its session."""

import ctypes
import os
import random
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress
from typing import Any

from ...execution import scratch

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl: Any = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Forker:
    """Forks without the standard library's fork hooks, which take a tenth of a short task's time.

    They repair locks and threads, and the process that forks here has one thread and holds no lock.
    As soon as anyone else registers a hook, all of them run again.
    """

    _bare: Any = None

    def skip_hooks(self) -> None:
        self._bare = ctypes.PyDLL(None).fork if sys.platform == "linux" else None
        register = os.register_at_fork

        def register_and_notice(**hooks: Any) -> None:
            self._bare = None
            register(**hooks)

        os.register_at_fork = register_and_notice

    def __call__(self) -> int:
        if self._bare is None:
            return os.fork()
        if (pid := self._bare()) < 0:
            raise OSError("cannot fork")
        if pid == 0:
            random.seed()
        return pid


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


def fork_guardian() -> int:
    """Go on in a child. This process stays behind to kill what that child leaves, should it be killed itself.

    The guardian keeps every descriptor open until then, so nobody hears of the death while a task still runs.
    The child gets a pipe that closes if the guardian dies first.
    """
    lifeline, held = os.pipe()
    adopt_orphans()
    if (pid := os.fork()) == 0:
        os.close(held)
        return lifeline
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.waitpid(pid, 0)
        if has_children():
            kill_descendants()
        scratch.sweep()
    finally:
        os._exit(0)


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
