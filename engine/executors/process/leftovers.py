"""Shutting down the process pools that a task leaves open, as Python does when it exits.

A task's process skips Python's own exit, which would also run the handlers of the process that it was forked from.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

_LIBRARIES = ("multiprocessing", "multiprocess", "billiard")
"""The standard library's, and the forks of it that pathos and Celery use."""


def close_pools(patience: float) -> None:
    """End the workers of executors, pools and managers. Work that they still have gets `patience` seconds.

    A plain `Process` that the task started lives on, as any background job does.
    """
    libraries: list[Any] = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    if not any(library.active_children() for library in libraries):
        return
    closing = threading.Thread(target=_run_exit_hooks, daemon=True)
    closing.start()
    closing.join(patience)
    for library in libraries:
        for child in library.active_children():
            if child.daemon or closing.is_alive():
                with suppress(OSError):
                    os.kill(child.pid, signal.SIGKILL)


def _run_exit_hooks() -> None:
    """The first are those of `concurrent.futures` and of joblib; the others, of `Pool` and `Manager`."""
    hooks: list[Any] = getattr(threading, "_threading_atexits")  # noqa: B009 - it has no type
    for hook in reversed(hooks):
        with suppress(Exception):
            hook()
    for name in _LIBRARIES:
        helpers: Any = sys.modules.get(f"{name}.util")
        if helpers is not None:
            helpers._run_finalizers(0)
