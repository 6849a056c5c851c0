"""One sensor's wait for a file: what it makes of each look."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..engine.model.instants import Micros, span
from ..engine.model.requests.watches import FinishedFile
from .file_hub import FileHub
from .file_search import Finding, Search
from .sighting import Place

if TYPE_CHECKING:
    from ..engine.runtime.waits import Wait

_SHORTEST_INTERVAL = 0.01
_FIRST_RECHECK = 0.002
_LAST_RECHECK = 1.0


class FileWatch:
    __slots__ = (
        "_held_since",
        "_hub",
        "_note",
        "_recheck",
        "_stable_for",
        "_stable_since",
        "_versions",
        "_wait",
        "interval",
        "places",
        "search",
    )

    def __init__(self, sought: FinishedFile) -> None:
        self.search = Search(os.fsdecode(sought.pattern), sought.recursive, bool(sought.stable_for))
        self.interval = max(sought.interval, _SHORTEST_INTERVAL)
        self.places: tuple[Place, ...] = ()
        self._stable_for = sought.stable_for
        self._versions: object = None
        self._stable_since: Micros = 0
        self._held_since: Micros | None = None
        self._recheck = _FIRST_RECHECK
        self._note: str | None = None

    def __str__(self) -> str:
        return f"the file {self.search.pattern}"

    def start(self, wait: Wait) -> None:
        self._wait = wait
        self._hub = wait.infra.shared(FileHub, wait.infra, wait.driver.steady)
        self._hub.add(self)

    def cancel(self) -> None:
        self._hub.remove(self)

    def judge(self, finding: Finding, had_events: bool) -> None:
        """Wake the sensor, or arrange the next look at a file that is not finished."""
        is_stable = self._is_stable(finding)
        if self._is_ready(finding) and is_stable:
            self._wait.fire()
            return
        if had_events:
            self._recheck = _FIRST_RECHECK
        if finding.unfinished is not None:
            # Its closing may send no event, or send it a moment before the system lets go of the file.
            self._hub.look_again(self, max(self._recheck, finding.wait or 0))
            self._recheck = min(self._recheck * 2, _LAST_RECHECK)
        if finding.problem is not None:
            self._say(f"Cannot look for {self.search.pattern}: {finding.problem}. Still waiting.")
        elif finding.unfinished is not None and self._recheck == _LAST_RECHECK:
            self._say(f"{finding.unfinished} is still being written.")

    def _is_ready(self, finding: Finding) -> bool:
        """One finished file is enough, as in Airflow. Others that are being written get one poke interval.

        The next task will read them all, and Airflow's sensor would have left them about that long.
        """
        if not finding.has_finished_file:
            self._held_since = None
            return False
        if finding.unfinished is None:
            return True
        if self._held_since is None:
            self._held_since = self._hub.now()
            self._hub.look_after(self, self.interval)
        return self._hub.now() - self._held_since >= span(self.interval)

    def _is_stable(self, finding: Finding) -> bool:
        if not self._stable_for:
            return True
        if finding.versions != self._versions:
            self._versions = finding.versions
            self._stable_since = self._hub.now()
            self._hub.look_after(self, self._stable_for)
        return self._hub.now() - self._stable_since >= span(self._stable_for)

    def _say(self, note: str) -> None:
        if note != self._note:
            self._note = note
            self._wait.note(note)
