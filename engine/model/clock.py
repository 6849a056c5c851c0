"""The engine's source of time."""

from __future__ import annotations

import time
from datetime import datetime, timedelta
from typing import Protocol

from .instants import Micros, span, to_datetime, to_micros


class Sleeper(Protocol):
    """An engine, as a virtual clock sees it."""

    async def catch_up(self) -> None:
        """Let waiting code take in what the test has just done."""

    async def settle(self) -> None:
        """Return once nothing more happens until time passes."""

    def time_to_next(self) -> Micros | None:
        """How long until its next timer."""

    def ring(self) -> None:
        """Fire the timers that are due."""


class Clock:
    """The machine's time."""

    is_virtual = False
    patience = 0.0
    """The real seconds for which a user's poke or trigger counts as at work, before it counts as waiting."""

    def __init__(self) -> None:
        self.sleepers: list[Sleeper] = []

    def wall(self) -> Micros:
        """Calendar time, for ticks and stored deadlines. It can jump either way."""
        return time.time_ns() // 1000

    def steady(self) -> Micros:
        """Time that only counts up, for intervals and timeouts."""
        return time.monotonic_ns() // 1000

    def now(self) -> datetime:
        return to_datetime(self.wall())


class VirtualClock(Clock):
    """Time that moves only when a test moves it. Pass it as `Engine(..., clock=clock)`."""

    is_virtual = True

    def __init__(self, start: datetime | None = None, *, patience: float = 1.0) -> None:
        super().__init__()
        self.patience = patience
        self._wall = super().wall() if start is None else to_micros(start)
        self._steady = 0

    def wall(self) -> Micros:
        return self._wall

    def steady(self) -> Micros:
        return self._steady

    async def advance(self, by: timedelta | float) -> None:
        """Live through a stretch of time, stopping at every timer until the work that it starts is done."""
        left = span(by)
        if left < 0:
            raise ValueError(f"Cannot advance by {by}. Use set() to put the clock back.")
        for sleeper in list(self.sleepers):
            await sleeper.catch_up()
        while True:
            for sleeper in list(self.sleepers):
                await sleeper.settle()
            waits = [wait for sleeper in self.sleepers if (wait := sleeper.time_to_next()) is not None]
            if not left and all(wait > 0 for wait in waits):
                return
            step = max(0, min([left, *waits]))
            left -= step
            self._move(step, step)

    def jump(self, by: timedelta | float) -> None:
        """Let time pass at once, without waiting for running tasks: this is how to reach their timeouts."""
        self._move(span(by), span(by))

    def set(self, moment: datetime) -> None:
        """Set the calendar time, as an administrator or NTP would. No time passes for intervals."""
        self._move(to_micros(moment) - self._wall, 0)

    def _move(self, wall: Micros, steady: Micros) -> None:
        self._wall += wall
        self._steady += steady
        for sleeper in self.sleepers:
            sleeper.ring()
