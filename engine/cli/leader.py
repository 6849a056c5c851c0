"""Reaching the home's leader: the daemon, or else an engine started for this call alone."""

import threading
import time
from collections.abc import Generator
from contextlib import closing, contextmanager

from ..model.errors import HomeTaken
from ..model.settings import Settings, load_settings
from ..service.client import Client

_HANDOVER = 5.0
"""Seconds within which a daemon that was given the home answers, unless it has failed to start."""
_PAUSE = 0.02


@contextmanager
def leader(dags_folder: str | None = None) -> Generator[Client]:
    """Connect to the leader. If there is none, lead the home from a thread until the block ends or a daemon starts."""
    settings = load_settings(dags_folder=dags_folder)
    engines: list[_OfflineEngineThread] = []

    def connect() -> Client:
        while (client := Client.connect(settings.home)) is None:
            if engines and engines[-1].failure is not None:
                raise engines[-1].failure
            if not engines or not engines[-1].is_alive():
                engines.append(_OfflineEngineThread(settings))
                engines[-1].start()
            elif engines[-1].ready.is_set():
                time.sleep(_PAUSE)  # It is giving way.
            engines[-1].ready.wait()
        return client

    def find_successor() -> Client:
        give_up = time.monotonic() + _HANDOVER
        while time.monotonic() < give_up:
            time.sleep(_PAUSE)
            if (client := Client.connect(settings.home)) is not None:
                return client
        return connect()

    try:
        with closing(connect()) as client:
            client.find_successor = find_successor
            yield client
    finally:
        for engine in engines:
            engine.finished.set()
            engine.join()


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
                stopped = asyncio.ensure_future(engine.stopped())
                stopped.add_done_callback(lambda _: self.finished.set())
                await asyncio.to_thread(self.finished.wait)
                await engine.hand_over()

        run_loop(hold())
