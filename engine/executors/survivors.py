"""Attempts whose code still runs after their engine has stopped, since a thread cannot be killed.

Each holds a lock on a file in the home, by which the next engine, in this process or another, knows to wait.
"""

import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ..model.records import Order, TaskRow

_FOLDER = "survivors"
LOOK_AGAIN = 0.05


class Unstopped(Protocol):
    """An attempt in the engine's process that was told to end."""

    order: Order

    @property
    def is_running(self) -> bool: ...


def announce(home: str, attempts: Iterable[Unstopped]) -> None:
    """Hold a lock for each of these attempts until its code has ended. Call this before letting go of the home."""
    for attempt in list(attempts):
        if attempt.order.task is not None and attempt.is_running:
            path = Path(home, _FOLDER, f"{_name(attempt.order.task)}.{os.urandom(4).hex()}")
            with suppress(OSError):
                path.parent.mkdir(exist_ok=True)
                lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
                fcntl.flock(lock, fcntl.LOCK_EX)
                threading.Thread(
                    target=_hold, args=(attempt, path, lock), name="tideloop-survivor", daemon=True
                ).start()


def _hold(attempt: Unstopped, path: Path, lock: int) -> None:
    while attempt.is_running:
        time.sleep(LOOK_AGAIN)
    path.unlink(missing_ok=True)  # A fork may have inherited the lock.
    os.close(lock)


class LeftThreads:
    """What earlier engines had announced when this one started."""

    def __init__(self, home: str) -> None:
        self.paths = list(filter(_is_held, Path(home, _FOLDER).glob("*")))

    def has(self, task: TaskRow) -> bool:
        """Say whether an earlier attempt at this task still runs."""
        name = _name(task)
        self.paths = [path for path in self.paths if path.stem != name or _is_held(path)]
        return any(path.stem == name for path in self.paths)


def _name(task: TaskRow) -> str:
    return f"{task.run}-{hashlib.sha256(task.name.encode()).hexdigest()[:16]}"


def _is_held(path: Path) -> bool:
    """Try a survivor's lock, and remove the file of one whose process has ended."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    path.unlink(missing_ok=True)
    return False
