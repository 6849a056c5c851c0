"""Reaching the home's leader: the daemon, or else an engine started for this call alone."""

import threading
from collections.abc import Generator
from contextlib import closing, contextmanager

from ..model.errors import HomeTaken
from ..model.settings import Settings, load_settings
from ..service.wire import Client


@contextmanager
def leader(dags_folder: str | None = None) -> Generator[Client]:
    settings = load_settings(dags_folder=dags_folder)
    caretaker = None
    try:
        while (client := Client.connect(settings.home)) is None:
            if caretaker is not None and caretaker.failure is not None:
                raise caretaker.failure
            if caretaker is None or not caretaker.is_alive():
                caretaker = _CaretakerThread(settings)
                caretaker.start()
            caretaker.ready.wait()
        with closing(client):
            yield client
    finally:
        if caretaker is not None:
            caretaker.finished.set()
            caretaker.join()


class _CaretakerThread(threading.Thread):
    def __init__(self, settings: Settings) -> None:
        super().__init__(daemon=True)
        self._settings = settings
        self.ready, self.finished = threading.Event(), threading.Event()
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self._hold_home()
        except HomeTaken:
            pass  # another got there first, and will answer
        except Exception as error:
            self.failure = error
        finally:
            self.ready.set()

    def _hold_home(self) -> None:
        import asyncio
        import logging

        from ..service.engine import Caretaker
        from .loop import run_loop

        logging.getLogger("tideloop").disabled = True  # the command itself says what went wrong

        async def hold() -> None:
            async with Caretaker(self._settings.home, self._settings.dags_folder, unpause=False) as engine:
                self.ready.set()
                await asyncio.to_thread(self.finished.wait)
                await engine.hand_over()

        run_loop(hold())
