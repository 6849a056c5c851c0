"""What happens around the pokes of a sensor: a poke that awaits, and a call to poke now."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from ..core.state import Run, TaskInstance
from ..model.states import TaskState
from .driver import Driver

if TYPE_CHECKING:
    from .attempt import Attempt
    from .dispatch import Dispatcher


class Patience:
    """Decides when a user's poke or trigger counts as waiting, since nothing tells what it awaits.

    A virtual clock must neither outrun a request that is about to be answered, nor stand still for a message that
    may never come. So it gives such code a little real time, whenever that begins or comes out of a sleep.
    """

    def __init__(self, driver: Driver, idle: set[Attempt]) -> None:
        self.attempts: dict[Attempt, asyncio.TimerHandle | None] = {}
        """Those that are in such code, each with the end of its real time."""
        self._driver = driver
        self._idle = idle

    def begin(self, attempt: Attempt) -> None:
        """Note that an attempt enters such code, or comes back to it."""
        self.end(attempt)
        seconds = self._driver.clock.patience
        if seconds:
            self.attempts[attempt] = asyncio.get_running_loop().call_later(seconds, self._run_out, attempt)
        else:
            self._run_out(attempt)

    def end(self, attempt: Attempt) -> None:
        if (timer := self.attempts.pop(attempt, None)) is not None:
            timer.cancel()
        if attempt.waiting_for is None:
            self._idle.discard(attempt)

    def _run_out(self, attempt: Attempt) -> None:
        self.attempts[attempt] = None
        self._idle.add(attempt)
        self._driver.wake()  # The engine may be settled now.


def poke_now(dispatcher: Dispatcher, run: Run, task_id: str, map_index: int) -> bool:
    """Have a sensor, or with no index all its instances, ask again now. Return whether any was waiting."""
    mapped = run.mapped.get(task_id)
    tasks = [run.tasks.get(task_id)] if mapped is None else mapped.instances
    chosen = [task for task in tasks if task is not None and map_index in (-1, task.row.map_index)]
    were_waiting = [_poke(dispatcher, task) for task in chosen]
    dispatcher.driver.wake()
    return any(were_waiting)


def _poke(dispatcher: Dispatcher, task: TaskInstance) -> bool:
    driver = dispatcher.driver
    attempt = dispatcher.live.get(task.attempt or 0)
    if attempt is not None:
        attempt.poke_now()
        return True
    if task.row.state is TaskState.UP_FOR_RESCHEDULE:
        driver.core.tasks.poke_now(task, driver.clock.wall())
        return True
    return task.attempt is not None
