"""The jobs that the engine gives to a fresh fork, what a load answers, and the engine's handle on a load."""

import asyncio
import signal
from typing import Any

import msgspec

from ...model.files import Signature
from ...model.records import Command, Order
from ...model.settings import Settings
from ..base import Handler
from .children import Child, Forks
from .frames import Source as Source
from .frames import encode


class Loaded(msgspec.Struct, array_like=True):
    specs: bytes
    """Still encoded: most loads give the same specs as the last, and those need no decoding."""
    error: str | None
    inputs: dict[str, Signature]
    can_fork: bool
    providers: list[str] = []
    """The modules that it had to import, and that any file may find imported."""
    libraries: list[str] = []
    """Those that a file may find imported unless it `steers`."""
    steers: bool = False


class Job(msgspec.Struct, array_like=True, tag=True):
    """The first message to a fresh fork. `worker.py` lists what carries out each kind."""


class FileJob(Job):
    """A job that begins by loading a file."""

    source: Source


class LoadFile(FileJob):
    """Describe the file's DAGs, and stay as the parent of its attempts if that is possible."""


class CheckFile(FileJob):
    """Report what `tideloop check` says of the file."""


class RenderTask(FileJob):
    """Report a task's rendered fields."""


class Preload(FileJob):
    """Import the source's modules, and stay as a parent."""


class RunAttempt(FileJob):
    order: Order


class RunCommand(Job):
    """Run a script for a task that is itself in the engine's process."""

    command: Command


class LoadProcess(Child):
    """Loads a file. If it can, it then stays as the parent of that file's attempts."""

    def __init__(self, launcher: Forks, handler: Handler, job: FileJob, settings: Settings) -> None:
        super().__init__(launcher, handler)
        loop = asyncio.get_running_loop()
        self.loaded: asyncio.Future[Loaded] = loop.create_future()
        self.parent: Forks | None = None
        self._path = job.source.path
        # The child gives up by itself, and names the line. This is for one that cannot.
        self._deadline = loop.call_later(settings.load_timeout + 2, self._give_up, settings)
        self.send(job)

    def on_message(self, name: str, content: Any) -> None:
        if name != "loaded":
            super().on_message(name, content)
            return
        loaded = msgspec.convert(content, Loaded)
        if loaded.can_fork:
            self.parent = self.line.become_parent()
        self._deliver(loaded)

    def on_exit(self, how: str) -> None:
        self._fail(f"The process that was loading the file {how}. Look for os._exit() or a crashing library.")

    def _give_up(self, settings: Settings) -> None:
        self._fail(load_timeout_message(settings))
        self.signal(signal.SIGKILL)

    def _fail(self, why: str) -> None:
        self._deliver(Loaded(encode([]), f"{self._path}: {why}", {}, False))

    def _deliver(self, loaded: Loaded) -> None:
        self._deadline.cancel()
        if not self.loaded.done():
            self.loaded.set_result(loaded)


def load_timeout_message(settings: Settings) -> str:
    return (
        f"The file took over {settings.load_timeout:g} s to load. "
        "Move slow work into a task, or raise the setting load_timeout."
    )
