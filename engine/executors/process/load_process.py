"""The engine's handle on a load. No worker imports this, and so none has asyncio for each fork to copy."""

import asyncio
import signal
from typing import Any

import msgspec

from ...model.settings import Settings
from ..base import Handler
from .children import Child, Forks
from .loads import FileJob, Loaded, load_timeout_message


class LoadProcess(Child):
    """Loads a file or imports libraries. If it can, it then stays as a parent."""

    def __init__(self, parent: Forks, handler: Handler, job: FileJob, settings: Settings) -> None:
        super().__init__(parent, handler)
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
        self._deliver(Loaded(error=f"{self._path}: {why}"))

    def _deliver(self, loaded: Loaded) -> None:
        self._deadline.cancel()
        if not self.loaded.done():
            self.loaded.set_result(loaded)
