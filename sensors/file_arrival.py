"""Judging whether a file is finished, or is still being written."""

import os
import time
from dataclasses import dataclass
from enum import Enum, auto

from .file_writers import Writers

# Seconds for which a file must not have changed, to count as finished.
_QUIET_AFTER_CLOSE = 0.008
"""A script that appends line by line has the file closed for a moment after each."""
QUIET_AT_START = 0.3
"""It was there before the sensor, so nobody heard whether it has been reopened."""
_QUIET_AFTER_REOPENING = 2.0
_QUIET_IF_UNKNOWN = 5.0
_QUIET_IF_NO_CLOSE_WAS_HEARD = 60.0
_QUIET_IF_OPEN = 600.0
"""Some programs never close their files, and a sensor must not wait for ever."""


class Change(Enum):
    """What an event says about a name in a folder."""

    CREATED = auto()
    """If it was opened for writing, an event will tell when it is closed."""
    CLOSED = auto()
    MOVED_IN = auto()
    OTHER = auto()


@dataclass(slots=True)
class Arrival:
    """What is known of one matching file."""

    path: str
    heard: Change | None = None
    heard_at: float = 0
    _version: tuple[int, int, int] | None = None
    _seen_since: float = 0
    _size_when_closed: int = 0
    _is_reopened: bool = False

    def hear(self, change: Change, at: float) -> None:
        self.heard = change
        self.heard_at = at
        if change is not Change.CLOSED:  # another file has taken its name
            self._size_when_closed = 0
            self._is_reopened = False

    def wait_left(self, status: os.stat_result, writers: Writers, started: float, now: float) -> float | None:
        """Give the seconds for which it must yet stay unchanged: 0 if it is finished, and None if it is open.

        `started` is the real time at which the sensor began, and `now` the seconds on a steady clock.
        """
        self._see(status, now)
        age = time.time() - status.st_ctime
        if age >= _QUIET_IF_OPEN:
            return 0
        # A file server's clock may be ahead of ours, so the time for which we saw no change counts too.
        quiet = max(age, now - self._seen_since)
        needed = self._quiet_needed(status, started)
        if quiet < needed:
            return needed - quiet
        has_writer = writers.has_writer(self.path, status)
        if has_writer is None:
            return max(0, self._quiet_needed_by_events(status) - quiet)
        return None if has_writer else 0

    def _see(self, status: os.stat_result, now: float) -> None:
        version = status.st_ino, status.st_size, status.st_mtime_ns
        if version != self._version:
            self._version = version
            self._seen_since = now
        if self._size_when_closed not in (0, status.st_size):
            self._is_reopened = True
        if self.heard is Change.CLOSED:
            self._size_when_closed = status.st_size

    def _quiet_needed(self, status: os.stat_result, started: float) -> float:
        if self._is_reopened:
            return _QUIET_AFTER_REOPENING
        if self.heard is Change.MOVED_IN:
            return 0
        if self.heard is None and status.st_ctime < started:
            return QUIET_AT_START
        return _QUIET_AFTER_CLOSE

    def _quiet_needed_by_events(self, status: os.stat_result) -> float:
        """Where the system does not say who has the file open, go by the last event about it."""
        if self.heard is None or os.path.islink(self.path):
            return _QUIET_IF_UNKNOWN
        if self.heard in (Change.CLOSED, Change.MOVED_IN):
            return 0 if status.st_mtime <= self.heard_at else _QUIET_IF_UNKNOWN
        # The last change was no write but a link or a rename. SFTP servers rename by making a link.
        if status.st_size and status.st_ctime_ns > status.st_mtime_ns:
            return 0
        return _QUIET_IF_NO_CLOSE_WAS_HEARD if self.heard is Change.CREATED else _QUIET_IF_UNKNOWN
