"""Finding and ending the processes that async and thread tasks start.

They are children of the engine's own process, among those of a program that embeds it. So each gets a mark in its
environment, which its descendants inherit, and a file in the engine's folder, in case it has no such environment.
This file is also the program that ends them when the engine dies, and so imports nothing of Tideloop's.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

MARK = "TIDELOOP_STARTED_BY"
_FOLDER = "subprocesses"
_WATCHER = 'read -r word; [ -n "$word" ] || exec "$@"'
"""It waits for the engine's last word. A shell, unlike Python, takes next to no memory meanwhile."""
_PAUSE = 0.02
_LONGEST_KILL = 5.0
"""Seconds after which a process counts as one that cannot be killed, such as another user's."""
_NOTES_PER_PRUNING = 256


class Subprocesses:
    """The marks of one engine. Nothing is written or started until a task starts a process."""

    def __init__(self, home: str) -> None:
        self._folder = Path(home, _FOLDER, os.urandom(8).hex())
        self._marks = count(1)
        self._notes = count(1)
        self._lock = threading.Lock()
        self._watcher: subprocess.Popen[bytes] | None = None
        self._lifeline: int | None = None
        self._is_closed = False

    @property
    def shared_mark(self) -> str:
        """The mark of processes that may serve many attempts, and so end only when the engine dies."""
        return f"{self._folder.name}.0."

    def new_mark(self) -> str:
        """Return a mark for one attempt. From now on, the engine's death ends the processes that bear it."""
        with self._lock, suppress(OSError):  # On a full disk the task still runs.
            if self._watcher is None and not self._is_closed:
                self._start_watcher()
        return f"{self._folder.name}.{next(self._marks)}."

    def note(self, pid: int, mark: str) -> None:
        """Record a process that has just been started."""
        import psutil

        with suppress(OSError, psutil.Error):
            (self._folder / f"{mark}_{pid}_{psutil.Process(pid).create_time()!r}").touch()
            if not next(self._notes) % _NOTES_PER_PRUNING:
                _noted(self._folder, "")

    def has_noted(self, mark: str) -> bool:
        return any(map(_is_alive, _noted(self._folder, mark)))

    def terminate(self, mark: str) -> None:
        """Send SIGTERM to the processes with this mark. They are recorded first, since their parents may now end."""
        found = _find(self._folder, mark, set())
        for process in found:
            self.note(process.pid, mark)
        _send(found, signal.SIGTERM)

    def end(self, mark: str, grace: float) -> None:
        """End the processes with this mark, and block until they are gone."""
        _end(self._folder, mark, grace)

    def close(self) -> None:
        """Let what successful tasks have left running live on: it may be the embedding program's by now."""
        with self._lock:
            self._is_closed = True
            if self._watcher is not None and self._lifeline is not None:
                with suppress(OSError):
                    os.write(self._lifeline, b"stopped\n")
                self._drop_lifeline()
                self._watcher.wait()
                shutil.rmtree(self._folder, ignore_errors=True)

    def _start_watcher(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        theirs, ours = os.pipe()
        try:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "tideloop-watcher", sys.executable, "-P", __file__, self._folder],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self._lifeline = ours
        os.register_at_fork(after_in_child=self._drop_lifeline)

    def _drop_lifeline(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None


def left_by_dead_engines(home: str) -> list[Path]:
    """List what `end_all_of` has yet to be called with. The caller holds the home."""
    return list(Path(home, _FOLDER).glob("*"))


def end_all_of(folder: Path) -> None:
    """Kill what the tasks of a dead engine started, and block until it is gone."""
    _end(folder, f"{folder.name}.", 0)
    shutil.rmtree(folder, ignore_errors=True)


def _end(folder: Path, mark: str, grace: float) -> None:
    found = _find(folder, mark, set())
    kill_at = time.monotonic() + grace
    if grace:
        _send(found, signal.SIGTERM)
        while any(map(_is_alive, found)) and time.monotonic() < kill_at:
            time.sleep(_PAUSE)
    give_up = time.monotonic() + _LONGEST_KILL
    while found and (found := _find(folder, mark, found)) and time.monotonic() < give_up:
        _send(found, signal.SIGKILL)
        time.sleep(_PAUSE / 4)


def _find(folder: Path, mark: str, known: set[Process]) -> set[Process]:
    """Find the living processes whose mark begins like this, those in `known`, and all their descendants."""
    import psutil

    found = known | _noted(folder, mark)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(MARK, "").startswith(mark):
                found.add(process)
    below: set[Process] = set()
    for process in found:
        with suppress(psutil.Error):
            if process not in below:
                below.update(process.children(recursive=True))
    return set(filter(_is_alive, found | below))


def _noted(folder: Path, mark: str) -> set[Process]:
    """Find the recorded processes whose mark begins like this, and forget those that have ended."""
    import psutil

    found: set[Process] = set()
    with suppress(OSError):
        for path in folder.glob(f"{mark}*"):
            _, pid, created = path.name.split("_")
            with suppress(psutil.Error):
                process = psutil.Process(int(pid))
                if repr(process.create_time()) == created:
                    found.add(process)
                    continue
            path.unlink(missing_ok=True)
    return found


def _is_alive(process: Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(processes: set[Process], signum: int) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signum)


if __name__ == "__main__":
    end_all_of(Path(sys.argv[1]))
