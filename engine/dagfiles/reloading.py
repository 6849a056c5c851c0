"""Loading files again though none of the files that they read has changed.

What a load depends on cannot always be watched: a database may have been down, or may list other tables by now.
"""

import asyncio
import time
from collections.abc import Collection

from .file import DagFile

UPKEEP_SHARE = 1 / 1000
"""Scans and reloads that nothing calls for are spaced out to take about this much of a core."""
_FIRST_RETRY = 1.0
_USUAL_INTERVAL = 30.0


class Reloads:
    """Keeps a timer for each file that failed or asked a network, and now and then sweeps over the others."""

    def __init__(self, interval: float) -> None:
        """With an `interval` of 0, only files that failed are loaded again."""
        self._interval = interval
        self._timers: dict[DagFile, asyncio.TimerHandle] = {}
        self._retry_delays: dict[DagFile, float] = {}
        self._swept = time.monotonic()
        self._is_closed = False

    def plan(self, file: DagFile) -> None:
        """Arrange the next load of a file that has just been loaded."""
        last_delay = self._retry_delays.get(file)
        self.forget(file)
        if file.error:
            delay = min(2 * last_delay if last_delay else _FIRST_RETRY, self._interval or _USUAL_INTERVAL)
            self._retry_delays[file] = delay
        elif file.load is not None and (file.load.asked_network or _has_own_timetable(file)):
            delay = self._interval
        else:
            return
        if delay and not self._is_closed:
            self._timers[file] = asyncio.get_running_loop().call_later(delay, file.request_load)

    def forget(self, file: DagFile) -> None:
        """Drop what is planned for a file that is gone or edited, and how often it has failed."""
        self._retry_delays.pop(file, None)
        if file in self._timers:
            self._timers.pop(file).cancel()

    def sweep(self, files: Collection[DagFile]) -> None:
        """Load the other files again if it is time. They may read the clock, or read files through C code."""
        others = [file for file in files if file not in self._timers]
        cost = sum(min(file.load.duration, 1) for file in others if file.load)
        stretch = max(1, cost / _USUAL_INTERVAL / UPKEEP_SHARE)
        if self._interval and time.monotonic() - self._swept > self._interval * stretch:
            self._swept = time.monotonic()
            for file in others:
                file.request_load()

    def close(self) -> None:
        self._is_closed = True
        for timer in self._timers.values():
            timer.cancel()


def _has_own_timetable(file: DagFile) -> bool:
    """A user's timetable may ask anything, and is asked again after each load."""
    return any(spec.schedule.timetable is None for spec in file.specs.values())
