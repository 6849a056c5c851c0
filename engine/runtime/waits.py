"""Waiting: for a time, or for something that a shared watcher sees."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..dagfiles.file import Loader
from ..model.instants import SECOND, Micros
from ..model.timers import Timer
from .alarms import Alarm

if TYPE_CHECKING:
    from .attempt import Attempt

T = TypeVar("T")


class Watch(Protocol):
    """Something that can wake a sensor. It costs no coroutine and no polling of its own."""

    is_conclusive: bool
    """Its firing means that the sensor is done, not only that it should poke again."""

    def start(self, wait: Wait) -> None: ...

    def cancel(self) -> None: ...


class Facilities:
    """What the engine lends to watchers."""

    def __init__(self, loader: Loader) -> None:
        self.driver, self.threads = loader.driver, loader.shop.threads
        self._loader = loader

    def shared(self, kind: Callable[[Facilities], T]) -> T:
        """The engine's one instance of a watcher. Its `close` is awaited when the engine stops."""
        services = self._loader.shop.services
        if kind not in services:
            services[kind] = kind(self)
        return services[kind]

    def work(self, coroutine: Coroutine[Any, Any, object]) -> None:
        self._loader.work(coroutine)


class Wait:
    """One wait of one attempt. With no `answer`, the attempt's code has ended and left the rest to the engine."""

    __slots__ = ("_alarm", "_timer", "_watch", "answer", "attempt", "facilities")

    def __init__(self, attempt: Attempt, facilities: Facilities, answer: asyncio.Future[bool] | None) -> None:
        self.attempt, self.facilities, self.answer = attempt, facilities, answer
        self._alarm: Alarm | None = None
        self._timer: Timer | None = None
        self._watch: Watch | None = None

    def begin(self, alarm: Alarm, longest: Micros | None, watch: Watch | None) -> None:
        self._alarm, self._watch = alarm, watch
        if longest is not None:
            self._timer = alarm.after(longest, self._time_is_up)
        if watch is not None:
            watch.start(self)

    def __str__(self) -> str:
        if self._watch is not None or self._timer is None or self._alarm is None:
            return str(self._watch)
        return f"its next poke, in {max(0, self._timer[0] - self._alarm.now()) / SECOND:.0f} s"

    def fire(self) -> None:
        self.end(True)

    def note(self, text: str) -> None:
        self.attempt.write(f"{text}\n")

    def end(self, result: bool | BaseException | None) -> None:
        """None tells nobody."""
        if (alarm := self._alarm) is None:
            return
        self._alarm = None
        alarm.timers.cancel(self._timer)
        if self._watch is not None:
            self._watch.cancel()
        self._timer = self._watch = None
        self.attempt.wait_ended(self)
        if self.answer is None:
            if result is not None:
                self.attempt.finish_for_sensor(result)
        elif not self.answer.done():
            if result is None:
                self.answer.cancel()
            elif isinstance(result, BaseException):
                self.answer.set_exception(result)
            else:
                self.answer.set_result(result)

    def _time_is_up(self) -> None:
        self.end(False)
