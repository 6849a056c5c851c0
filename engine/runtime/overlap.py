"""Launching attempts so that some run while the others are committed.

Short tasks that all start together also end together, and then the loop idles during their commit. So they are kept
in two groups of about the same size. On a slow disk the second commit would cost more than that gains.
"""

import asyncio
from collections.abc import Callable

from .attempt import Attempt
from .driver import Driver

_WORTH_OVERLAPPING = 4
_WORTH_SPLITTING = 12


class Overlap:
    def __init__(self, driver: Driver, launch: Callable[[Attempt], None]) -> None:
        self._driver = driver
        self._launch = launch
        self._soon = asyncio.get_running_loop().call_soon
        self._last_size = 0
        self._held_over: list[Attempt] = []

    def launch(self, granted: list[Attempt]) -> None:
        """Launch the attempts that a cycle has granted. Call it after every cycle, even with none."""
        group = self._held_over + granted
        self._held_over = []
        size = len(group)
        if size < _WORTH_OVERLAPPING or self._driver.is_disk_slow:
            self._launch_all(group)
        elif self._driver.is_woken:
            # The other group's commit begins first. If that group is smaller, some of these join it afterwards.
            size -= max(0, size - self._last_size) // 2
            self._held_over = group[size:]
            self._soon(self._launch_all, group[:size])
        elif size < _WORTH_SPLITTING:
            self._launch_all(group)
        else:
            size //= 2
            self._launch_all(group[:-size])
            self._soon(self._soon, self._launch_all, group[-size:])
        self._last_size = size

    def _launch_all(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._launch(attempt)
