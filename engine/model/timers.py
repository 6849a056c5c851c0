"""A heap of calls that are due at given times. It reads no clock."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from .instants import Micros

Timer = list[Any]
"""`[due, order, call]`. A cancelled or fired timer has no call."""


class Timers:
    def __init__(self) -> None:
        self._heap: list[Timer] = []
        self._order = count()
        self._cancelled = 0

    def add(self, due: Micros, call: Callable[[], object]) -> Timer:
        timer: Timer = [due, next(self._order), call]
        heappush(self._heap, timer)
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer[2] is None:
            return
        timer[2] = None
        self._cancelled += 1
        # A long catchup cancels a far deadline for every run; they must not pile up.
        if self._cancelled > 64 and self._cancelled * 2 > len(self._heap):
            self._heap[:] = [live for live in self._heap if live[2] is not None]
            heapify(self._heap)
            self._cancelled = 0

    def next_due(self) -> Micros | None:
        heap = self._heap
        while heap and heap[0][2] is None:
            heappop(heap)
            self._cancelled -= 1
        return heap[0][0] if heap else None

    def fire(self, now: Micros, most: int = 256) -> None:
        """Make the calls that are due, but only so many that the caller's loop stays responsive."""
        while most and (due := self.next_due()) is not None and due <= now:
            timer = heappop(self._heap)
            call, timer[2] = timer[2], None
            call()
            most -= 1
