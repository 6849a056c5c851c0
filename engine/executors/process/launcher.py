"""The small process from which all others are forked, and the lock by which they are found after a crash."""

import asyncio
import fcntl
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import msgspec

from ...model.clock import Clock
from ...model.settings import Settings
from .channel import Channel
from .children import Parent

_BOOT = (
    "import sys; link, settings, clock, *sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    "from tideloop.engine.executors.process.worker import main; main(int(link), settings, clock)"
)


class Launcher:
    def __init__(
        self,
        settings: Settings,
        tree_lock: int,
        clock: Clock,
        environment: dict[bytes, bytes] | None = None,
    ) -> None:
        """Every descendant inherits `tree_lock`, a locked descriptor."""
        self._settings = settings
        self._tree_lock = tree_lock
        self._environment = environment
        self._clock = "virtual" if clock.is_virtual else "real"
        self._parent: Parent | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def parent(self) -> Parent:
        """The launcher, started now if it is not running."""
        if self._parent is None or not self._parent.is_usable:
            if self._process is not None:
                self._process.wait()
            ours, theirs = socket.socketpair()
            settings = msgspec.json.encode(self._settings).decode()
            with theirs:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-c",
                        _BOOT,
                        str(theirs.fileno()),
                        settings,
                        self._clock,
                        *map(str, sys.path),
                    ],
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), self._tree_lock),
                    start_new_session=True,  # Ctrl-C is for the engine, which then stops its tasks in order
                )
            self._parent = parent = Parent(Channel(ours, lambda _: None, lambda: parent.died()))
        return self._parent

    async def ready(self) -> Parent:
        """The launcher, once it has finished starting, so that its start is not taken for a slow load."""
        parent = self.parent()
        await parent.has_started.wait()
        if not parent.is_usable:
            raise ChildProcessError("The launcher ended as it started. Its error is on stderr.")
        return parent

    async def close(self) -> None:
        """End it, and with it every process that is left."""
        if self._parent is not None and self._process is not None:
            self._parent.channel.close()
            while self._process.poll() is None:
                await asyncio.sleep(0.002)


def outlast_survivors(tree_lock: int, path: str) -> None:
    """Take the lock, first ending whatever the last engine's tasks left running. This blocks."""
    patience = time.monotonic() + 0.5  # its launcher is probably doing so right now
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(tree_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if time.monotonic() > patience:
            _kill_holders(os.path.realpath(path))
        time.sleep(0.01)


def _kill_holders(path: str) -> None:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            # Someone who merely reads the file, such as a backup, has it open in another mode.
            if process.pid != os.getpid() and any(
                file.path == path and getattr(file, "mode", "a") != "r" for file in process.open_files()
            ):
                for doomed in (*process.children(recursive=True), process):
                    doomed.kill()
