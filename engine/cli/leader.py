"""Reaching the home's leader: the daemon, or else an engine started for this call alone."""

import threading
from collections.abc import Generator
from contextlib import closing, contextmanager

from ..model.errors import HomeTaken
from ..model.settings import Settings, load_settings
from ..service.client import Client


@contextmanager
def leader(dags_folder: str | None = None) -> Generator[Client]:
    """Connect to the leader. If there is none, lead the home from a thread until the block ends."""
    settings = load_settings(dags_folder=dags_folder)
    offline: _OfflineEngineThread | None = None
    try:
        while (client := Client.connect(settings.home)) is None:
            if offline is not None and offline.failure is not None:
                raise offline.failure
            if offline is None or not offline.is_alive():
                offline = _OfflineEngineThread(settings)
                offline.start()
            offline.ready.wait()
        with closing(client):
            yield client
    finally:
        if offline is not None:
            offline.finished.set()
            offline.join()


class _OfflineEngineThread(threading.Thread):
    """Runs an engine that answers commands and schedules nothing."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(daemon=True)
        self._settings = settings
        self.ready = threading.Event()
        """Set by this thread, once the engine answers or has failed to start."""
        self.finished = threading.Event()
        """Set by the command, once it needs the engine no longer."""
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self._hold_home()
        except HomeTaken:
            pass  # Another process got there first, and will answer.
        except Exception as error:
            self.failure = error
        finally:
            self.ready.set()

    def _hold_home(self) -> None:
        import asyncio
        import logging

        from ..service.engine import OfflineEngine
        from .loop import run_loop

        logging.getLogger("tideloop").disabled = True  # The command itself says what went wrong.

        async def hold() -> None:
            engine = OfflineEngine(self._settings.home, self._settings.dags_folder, unpause=False)
            async with engine:
                self.ready.set()
                await asyncio.to_thread(self.finished.wait)
                await engine.hand_over()

        run_loop(hold())
