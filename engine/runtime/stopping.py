"""Stopping an engine: what was asked for, and winding its attempts down accordingly."""

import asyncio
import math

from ..model.errors import ENGINE_STOPPING, AirflowTaskTerminated
from ..model.records import Ending, Outcome
from .attempt import Attempt
from .dispatch import Dispatcher

_SHORTEST_WAIT = 0.001
"""A timer counts as due when less than this is left, so waiting for the rest would spin."""
_LOOK_AGAIN = 0.1
"""Seconds between looks at the attempts. One that is launched meanwhile makes no commit that would tell."""


class StopRequest:
    """How an engine has been asked to stop. A later request can only make it more urgent."""

    def __init__(self, leaves_after_fault: bool = False) -> None:
        self._leaves_after_fault = leaves_after_fault
        self.asked = asyncio.Event()
        self.grace = math.inf
        """Seconds, from the first request, for which running attempts are waited for."""
        self.leaves_tasks = False
        """Attempts that can outlive the engine go on, for the next one to take up."""

    @property
    def is_asked(self) -> bool:
        return self.asked.is_set()

    def ask(self, grace: float, *, leaves_tasks: bool = False) -> None:
        self.leaves_tasks = leaves_tasks and (self.leaves_tasks or not self.is_asked)
        self.grace = min(self.grace, grace)
        self.asked.set()

    def note_fault(self) -> None:
        """The engine stops unasked. A daemon's tasks then go on, as they would after its crash."""
        if self._leaves_after_fault and not self.is_asked:
            self.ask(0, leaves_tasks=True)

    def leaves(self, attempt: Attempt) -> bool:
        return self.leaves_tasks and attempt.can_outlive_engine


async def wind_down(dispatcher: Dispatcher, stop: StopRequest) -> None:
    """Start nothing new, wait for the attempts that are not left running, and end those that take too long."""
    driver = dispatcher.driver
    loop = asyncio.get_running_loop()

    def awaited() -> list[Attempt]:
        return [attempt for attempt in dispatcher.live.values() if not stop.leaves(attempt)]

    def is_over() -> bool:
        return driver.is_quiet and all(map(stop.leaves, dispatcher.live.values()))

    began = loop.time()
    driver.core.stop_starting()
    await driver.committed()
    for attempt in awaited():
        attempt.suspend()
        if attempt.job is None and attempt.is_working and not attempt.is_inherited:
            _withdraw(attempt)
    over = asyncio.ensure_future(driver.until(is_over))
    try:
        while not over.done() and (left := began + stop.grace - loop.time()) > _SHORTEST_WAIT:
            await asyncio.wait([over], timeout=min(left, _LOOK_AGAIN))
            driver.wake()
        stopping = AirflowTaskTerminated("The engine was stopped while this attempt was running.")
        for attempt in awaited():
            if attempt.is_working:
                attempt.stop(stopping)
        await asyncio.wait([over], timeout=driver.settings.killed_task_cleanup_time + 1)
    finally:
        over.cancel()
    await driver.committed()


def _withdraw(attempt: Attempt) -> None:
    """Give up an attempt that has yet to be launched, as when its file is slow to load. This costs no try."""
    attempt.stop(AirflowTaskTerminated(ENGINE_STOPPING))
    attempt.record_outcome(Outcome(Ending.WITHDRAWN))
    attempt.exited("")
