"""Timers on the engine's clock, all behind one timer of the loop."""

import asyncio
from collections.abc import Callable

from ..model.instants import SECOND, Micros
from ..model.timers import Timer, Timers

_LONGEST_SLEEP = SECOND
"""The loop's own time ignores suspends and clock steps, so the clock is read at least this often."""
STEP = 60 * SECOND
"""A smaller change of the clock is merely waited out."""


class Alarm:
    def __init__(
        self, now: Callable[[], Micros], is_virtual: bool, on_ring: Callable[[], None] | None = None
    ) -> None:
        self.now = now
        self.timers = Timers()
        self._is_virtual = is_virtual
        self._on_ring = on_ring
        self._loop = asyncio.get_running_loop()
        self._handle: asyncio.Handle | None = None
        self._set_for: Micros = 0
        self._last_seen = now()
        self.on_step_back: Callable[[], None] = lambda: None

    def after(self, delay: Micros, call: Callable[[], object]) -> Timer:
        """Add a timer that makes a call after this delay."""
        timer = self.timers.add(self.now() + delay, call)
        if self._handle is None or timer[0] < self._set_for:
            self.arm()
        return timer

    def arm(self) -> None:
        """Set the loop's timer for the earliest of ours. Call this after adding to `timers` directly."""
        due = self.timers.next_due()
        if due is None or (self._handle is not None and self._set_for <= due):
            return
        wait = due - self._read_clock()
        if self._is_virtual and wait > 0:
            return
        self.close()
        self._set_for = due
        if wait <= 0:
            self._handle = self._loop.call_soon(self.ring)
        else:  # uvloop rounds to a millisecond, and would spin on less
            self._handle = self._loop.call_later(max(0.001, min(wait, _LONGEST_SLEEP) / SECOND), self.ring)

    def ring(self) -> None:
        """Fire the timers that are due."""
        self.close()
        self._read_clock()
        wait = self.time_to_next()
        if wait is not None and wait <= 0:
            self.timers.fire(self.now())
            if self._on_ring is not None:
                self._on_ring()
        self.arm()

    def _read_clock(self) -> Micros:
        before = self._last_seen
        self._last_seen = self.now()
        if self._last_seen < before - STEP:
            self.on_step_back()
        return self._last_seen

    def time_to_next(self) -> Micros | None:
        due = self.timers.next_due()
        return None if due is None else due - self.now()

    def close(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None
