"""Starting thread attempts that come in a burst.

Short calls on a thread each spend most of their time handing the GIL around, among themselves and with the loop.
So for its first millisecond a burst shares one thread, and wakes the loop once. Then each call left gets its own.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .infrastructure import SHORTAGE_PAUSE, Infrastructure

_SHARED_FOR = 0.001

Call = Callable[[], None]


class Bursts:
    def __init__(self, infra: Infrastructure) -> None:
        self._infra = infra
        self._threads = infra.threads
        self._waiting: deque[Call] = deque()
        """The calls of the latest burst that no thread has taken yet."""
        self._is_timed = False
        self._timers = 0
        """How many bursts are about to be spread. Each then has the loop take what has been posted."""

    def start(self, call: Call) -> None:
        """From the loop, have a thread make this call."""
        if not self._waiting:
            waiting = deque([call])
            self.start_alone(partial(self._work_off, waiting))
            self._waiting = waiting
            self._is_timed = False
            return
        self._waiting.append(call)
        if not self._is_timed:
            self._is_timed = True
            self._timers += 1
            self._infra.loop.call_later(_SHARED_FOR, self._end_sharing, self._waiting)

    def start_alone(self, call: Call) -> None:
        """Start a call now, or raise if the system has no thread or descriptors for it."""
        self._infra.require_spare_descriptors()
        self._threads.start(call)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """As `Threads.post`, for a call that may wait until its burst is over."""
        self._threads.enqueue(call, *arguments)
        if not self._timers:
            self._threads.wake_loop()

    def _work_off(self, waiting: deque[Call]) -> None:
        while True:
            try:
                call = waiting.popleft()
            except IndexError:
                break
            call()
        self._threads.wake_loop()

    def _end_sharing(self, waiting: deque[Call]) -> None:
        self._timers -= 1
        if waiting is self._waiting:
            self._waiting = deque()
        self._threads.wake_loop()
        self._spread(waiting)

    def _spread(self, waiting: deque[Call]) -> None:
        try:
            for _ in range(len(waiting)):
                self.start_alone(partial(self._work_off, waiting))
        except (OSError, RuntimeError):
            self._infra.loop.call_later(SHORTAGE_PAUSE, self._spread, waiting)
