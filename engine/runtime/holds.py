"""Holding back the tasks of a run for a moment, because one of its tasks has set the state of another.

A task that skips its successor is about to end, and the tasks that the skip frees expect to find it ended.
They do in Airflow, whose scheduler takes a second or more to come back to the run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from ..executors.infrastructure import Infrastructure
from ..model.instants import SECOND
from ..model.timers import Timer
from .driver import Driver

if TYPE_CHECKING:
    from .attempt import Attempt

_LONGEST = 5 * SECOND


@dataclass
class _Hold:
    holder: Attempt
    timer: Timer
    held: list[Attempt] = field(default_factory=list["Attempt"])


class Holds:
    def __init__(
        self, infra: Infrastructure, driver: Driver, idle: set[Attempt], launch: Callable[[Attempt], None]
    ) -> None:
        self._infra = infra
        self._driver = driver
        self._idle = idle
        self._launch = launch
        self.by_run: dict[int, _Hold] = {}

    def begin(self, holder: Attempt) -> None:
        """Start no task of this attempt's run until it has ended, or for five seconds."""
        run = holder.run.row.key
        if run not in self.by_run:
            timer = self._driver.steady.after(_LONGEST, partial(self.end, holder))
            self.by_run[run] = _Hold(holder, timer)

    def keep(self, attempt: Attempt) -> bool:
        """Keep an attempt for later if its run is held, and say whether it was."""
        hold = self.by_run.get(attempt.run.row.key)
        if hold is None:
            return False
        hold.held.append(attempt)
        self._idle.add(attempt)
        return True

    def end(self, holder: Attempt) -> None:
        """Launch what this attempt holds back, if anything."""
        run = holder.run.row.key
        hold = self.by_run.get(run)
        if hold is None or hold.holder is not holder:
            return
        del self.by_run[run]
        self._driver.steady.timers.cancel(hold.timer)
        self._infra.work(self._launch_after_commit(hold.held))

    async def _launch_after_commit(self, attempts: list[Attempt]) -> None:
        await self._driver.committed()
        for attempt in attempts:
            self._idle.discard(attempt)
            self._launch(attempt)
