"""Waiting: for a time, or for something that a shared watcher sees."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ..core.state import PokeTurn
from ..executors.infrastructure import Infrastructure
from ..model.instants import SECOND, Micros
from ..model.lookup import by_name
from ..model.requests.watches import Sought
from ..model.timers import Timer
from .alarms import Alarm
from .driver import Driver

if TYPE_CHECKING:
    from .attempt import Attempt
    from .waiting import Waiting


class Watch(Protocol):
    """Something that can wake a sensor. It costs no coroutine and no polling of its own."""

    def start(self, wait: Wait) -> None: ...

    def cancel(self) -> None: ...


def watch_for(sought: Sought) -> Watch:
    return by_name(sought.watcher)(sought)


class Pokes:
    """Gives new processes to the sensors whose waits are over, a few at a time.

    They take no slots, so sensors that poke often cannot keep out the task that they wait for.
    """

    def __init__(self, most: int, launch: Callable[[Attempt], None]) -> None:
        self.running: set[Attempt] = set()
        self._most = most
        self._launch = launch
        self._due: deque[Attempt] = deque()

    def add(self, attempt: Attempt) -> None:
        self._due.append(attempt)
        self._admit()

    def end(self, attempt: Attempt) -> None:
        """Note that an attempt waits again or has ended, if it was poking."""
        if attempt in self.running:
            self.running.remove(attempt)
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        while self._due and len(self.running) < self._most:
            attempt = self._due.popleft()
            if attempt.is_stopped:
                attempt.exited("")
            elif attempt.is_working:
                self.running.add(attempt)
                self._launch(attempt)


class Wait:
    """One wait of one attempt. With no `answer`, the attempt's code has ended and left the rest to the engine."""

    __slots__ = ("_alarm", "_timer", "_waiting", "_watch", "answer", "driver", "infra")

    def __init__(
        self, waiting: Waiting, infra: Infrastructure, driver: Driver, answer: asyncio.Future[bool] | None
    ) -> None:
        self._waiting = waiting
        self.infra = infra
        self.driver = driver
        self.answer = answer
        self._alarm: Alarm | None = None
        self._timer: Timer | None = None
        self._watch: Watch | None = None

    @property
    def attempt(self) -> Attempt:
        return self._waiting.attempt

    def begin(self, alarm: Alarm, longest: Micros | None, watch: Watch | None) -> None:
        """Wait until the watch fires or `longest` has passed, whichever comes first."""
        self._alarm = alarm
        self._watch = watch
        if longest is not None:
            self._timer = alarm.after(longest, self._time_is_up)
        if watch is not None:
            watch.start(self)

    def __str__(self) -> str:
        if self._watch is not None or self._timer is None or self._alarm is None:
            return str(self._watch)
        return f"its next poke, in {max(0, self._timer[0] - self._alarm.now()) / SECOND:.0f} s"

    def cut_short(self) -> None:
        """End the wait as if its time were up, if a sensor then looks for itself."""
        if self._watch is not None:
            self.end(False)

    def fire(self) -> None:
        self.end(True)

    def note(self, text: str) -> None:
        """Write a line to the attempt's log."""
        self.attempt.write(f"{text}\n")

    def end(self, result: bool | BaseException | None) -> None:
        """End the wait with True if it fired, False if its time is up, or an error. None cancels it."""
        alarm = self._alarm
        if alarm is None:
            return
        self._alarm = None
        alarm.timers.cancel(self._timer)
        if self._watch is not None:
            self._watch.cancel()
        self._timer = None
        self._watch = None
        self._waiting.wait_ended(self)
        if self.answer is None:
            if result is not None:
                self._waiting.finish_sensor(result)
        elif not self.answer.done():
            if result is None:
                self.answer.cancel()
            elif isinstance(result, BaseException):
                self.answer.set_exception(result)
            else:
                self.answer.set_result(result)

    def _time_is_up(self) -> None:
        self.end(False)


class Pause(Wait):
    """The wait between two pokes: for the interval, and then for the sensor's turn in its pool."""

    __slots__ = ("latest", "turn")

    def __init__(
        self, waiting: Waiting, infra: Infrastructure, driver: Driver, answer: asyncio.Future[bool] | None
    ) -> None:
        super().__init__(waiting, infra, driver, answer)
        self.turn: PokeTurn | None = None
        self.latest: Micros | None = None
        """When it fires, on the steady clock, if its turn has not come."""

    def __str__(self) -> str:
        return super().__str__() if self.turn is None else "its turn to poke"

    def cut_short(self) -> None:
        if self.turn is None:
            self._time_is_up()

    def end(self, result: bool | BaseException | None) -> None:
        if self.turn is not None:
            self.turn.ticket = None
        super().end(result)

    def _time_is_up(self) -> None:
        task = self.attempt.task
        self.turn = task and self.driver.core.tasks.slots.ask_turn(task, self.attempt.number)
        if self.turn is None:
            self.end(False)
            return
        steady = self.driver.steady
        steady.timers.cancel(self._timer)
        if self.latest is not None and self.answer is not None:
            self._timer = steady.after(self.latest - steady.now(), self.fire)
        self.driver.wake()
