"""The part of an attempt that waits: a sensor's pokes, and a sleep or a watch. Most attempts never need one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..core.state import PokeTurn
from ..model.errors import AirflowRescheduleException, HandedOver, PokeOverdue
from ..model.instants import Micros, span, to_datetime
from ..model.records import Ending, Outcome
from ..model.requests.attempts import BeginWaiting, FreeSlots, Sleep, WaitForPoke
from ..model.requests.base import RequestHandler, handles
from ..model.requests.watches import WaitForWatch
from ..model.states import Executor, TaskState
from ..model.timers import Timer
from .alarms import Alarm
from .waits import Pause, Wait, Watch, watch_for

if TYPE_CHECKING:
    from .attempt import Attempt
    from .dispatch import Dispatcher

W = TypeVar("W", bound=Wait)
MOST_RESIDENT = 128
"""Sync sensors that wait in a live process or thread. Any more end after each poke and start afresh."""
_POKE_AT_STOP = 0.5
"""The seconds that a stop leaves an async poke to return."""


class Waiting(RequestHandler):
    """Answers an attempt's requests to wait, and keeps the waits that are under way."""

    def __init__(self, attempt: Attempt, dispatcher: Dispatcher) -> None:
        self.attempt = attempt
        self._dispatcher = dispatcher
        self.is_handing_over = False
        """The attempt has left its wait to the engine, and its code is about to end."""
        self.is_poked = False
        """It was told to ask again while it was asking, so it skips its next pause."""
        self._ends_with_wait = False
        """It has succeeded if the watch that it has handed over fires."""
        self._waits: tuple[Wait, ...] = ()
        self._shown: TaskState | None = None
        """The state that it shows as a waiting sensor."""
        self._subject: str | None = None
        """What its pokes ask about."""
        self._cut_poke: Callable[[BaseException], None] | None = None
        """Set while it awaits a poke on the loop."""
        self._poke_timer: Timer | None = None

    @property
    def awaited(self) -> str | None:
        """What it waits for just now, if anything."""
        return str(self._waits[0]) if self._waits else None

    @property
    def subject(self) -> str | None:
        """What it waits for as a sensor."""
        return self._subject or (self.awaited if self._shown else None)

    @property
    def is_under_way(self) -> bool:
        return bool(self._waits)

    @property
    def turn(self) -> PokeTurn | None:
        """Its place in its pool's queue, if that is all that its next poke waits for."""
        return next((wait.turn for wait in self._waits if isinstance(wait, Pause)), None)

    def end_all(self, result: bool | BaseException | None) -> None:
        """End each wait, as `Wait.end` does."""
        for wait in self._waits:
            wait.end(result)

    def suspend(self) -> None:
        """End a sensor now, since the engine is stopping. The next engine takes it up."""
        if self._shown is None:
            return
        if self._cut_poke is not None:
            asyncio.get_running_loop().call_later(_POKE_AT_STOP, self._cut_poke, self._reschedule_in(0))
        for wait in self._waits:
            if wait.answer is None:
                self.attempt.abandon()
            else:
                wait.end(self._reschedule_in(0))

    # Pokes

    def poke_now(self) -> None:
        """Have a sensor ask again: now, or if it is asking then right afterwards."""
        self.is_poked = self._cut_poke is not None or not self._waits
        for wait in self._waits:
            wait.cut_short()

    def take_turn(self, turn: PokeTurn) -> None:
        """Go on to the poke that its pool has room for now."""
        if self.turn is turn:
            self.end_all(False)

    def poke_began(self, seconds: float | None, cut: Callable[[BaseException], None]) -> None:
        """Hear that it awaits a poke. `cut` cancels that and raises an error: at a stop, or after `seconds`."""
        self._cut_poke = cut
        driver = self._dispatcher.driver
        if seconds is not None:
            self._poke_timer = driver.steady.after(span(seconds), lambda: cut(PokeOverdue()))
            if driver.clock.is_virtual:
                self._dispatcher.patience.begin(self.attempt)

    def poke_ended(self) -> None:
        self._cut_poke = None
        self._dispatcher.driver.steady.timers.cancel(self._poke_timer)
        if self.attempt in self._dispatcher.patience.attempts:
            self._dispatcher.patience.end(self.attempt)

    # The end of a wait

    def wait_ended(self, wait: Wait) -> None:
        if len(self._waits) > 1:
            self._waits = tuple(other for other in self._waits if other is not wait)
            return
        self._waits = ()
        if self.attempt in self._dispatcher.patience.attempts:
            self._dispatcher.patience.begin(self.attempt)
        else:
            self._dispatcher.idle.discard(self.attempt)

    def finish_sensor(self, result: bool | BaseException) -> None:
        """End a sensor whose code has left its wait to the engine.

        Unless the wait's end is its success, it is started again, to poke and perhaps raise its own timeout.
        """
        attempt = self.attempt
        if result is True and self._ends_with_wait:
            attempt.record_outcome(Outcome(Ending.SUCCESS))
        elif isinstance(result, bool):
            if attempt.executor is Executor.PROCESS and self._shown is not TaskState.UP_FOR_RESCHEDULE:
                if not self.is_handing_over:
                    self._dispatcher.pokes.add(attempt)
                return
            attempt.record_outcome(Outcome(Ending.RESCHEDULED, due_at=self._dispatcher.driver.clock.wall()))
        if not self.is_handing_over:
            attempt.exited("The sensor was stopped.")

    # Requests

    @handles(BeginWaiting)
    def _begin_waiting(self, request: BeginWaiting) -> None:
        self._show(request.shown)

    @handles(FreeSlots)
    def _free_slots(self, request: FreeSlots) -> None:
        """Free the task's slots. Unlike a sensor, it still cannot be taken up again after a crash."""
        attempt = self.attempt
        driver = self._dispatcher.driver
        if attempt.task is not None and (attempt.executor is not Executor.PROCESS or self._may_stay()):
            driver.core.tasks.free_slots(attempt.task, attempt.number)
            driver.wake()

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> asyncio.Future[bool]:
        """Wait for a sensor's next poke, or reschedule it if waiting would hold a process, thread or slot."""
        attempt = self.attempt
        task = attempt.task
        driver = self._dispatcher.driver
        seconds = 0 if self.is_poked else request.seconds
        self.is_poked = False
        shown = request.shown
        self._subject = request.subject
        if attempt.executor is not Executor.LOOP:
            attempt.log_wait()
            if shown == TaskState.UP_FOR_RESCHEDULE or not (request.hand_over or self._may_stay()):
                raise self._reschedule_in(seconds)
        elif shown == TaskState.UP_FOR_RESCHEDULE and task is not None and task.held:
            attempt.log_wait()
            raise self._reschedule_in(seconds)  # each poke needs a slot in its pool again
        self._show(shown)
        if task is not None and task.held:
            driver.core.tasks.slots.leave_pool(task)
            driver.wake()
        pause = self._new_wait(Pause, request.hand_over)
        if request.longest is not None:
            pause.latest = driver.steady.now() + span(request.longest)
        return self._wait(pause, driver.steady, span(seconds), None)

    @handles(Sleep)
    def _sleep(self, request: Sleep) -> asyncio.Future[bool]:
        return self._wait(self._new_wait(Wait), self._dispatcher.driver.steady, span(request.seconds), None)

    @handles(WaitForWatch)
    def _wait_for_watch(self, request: WaitForWatch) -> asyncio.Future[bool]:
        longest = None if request.seconds is None else span(request.seconds)
        hand_over = request.hand_over or not (self.attempt.executor is Executor.LOOP or self._may_stay())
        self._ends_with_wait = request.ends_task
        if self.is_poked:
            self.is_poked = False
            longest = 0
        wait = self._new_wait(Wait, hand_over)
        return self._wait(wait, self._dispatcher.driver.wall, longest, watch_for(request.sought))

    def _show(self, shown: TaskState) -> None:
        """Free a sensor's slots, and show it in this state from now on."""
        attempt = self.attempt
        driver = self._dispatcher.driver
        attempt.require_current()
        if not driver.core.starting:
            raise self._reschedule_in(0)
        if shown != self._shown and attempt.task is not None:
            self._shown = shown
            driver.core.tasks.attempt_waiting(attempt.task, attempt.number, shown, driver.clock.wall())
            driver.wake()

    def _new_wait(self, kind: type[W], hand_over: bool = False) -> W:
        answer = None if hand_over else asyncio.get_running_loop().create_future()
        return kind(self, self._dispatcher.infra, self._dispatcher.driver, answer)

    def _wait(
        self, wait: Wait, alarm: Alarm, longest: Micros | None, watch: Watch | None
    ) -> asyncio.Future[bool]:
        """Begin a wait, and return the future for its end. If it is handed over, end the caller's code instead."""
        attempt = self.attempt
        dispatcher = self._dispatcher
        attempt.require_current()
        answer = wait.answer
        hand_over = answer is None
        if attempt.interruption is not None and attempt.is_working and (watch or hand_over):
            raise attempt.interruption
        self.is_handing_over = hand_over
        dispatcher.pokes.end(attempt)
        self._waits += (wait,)
        dispatcher.idle.add(attempt)
        wait.begin(alarm, longest, watch)
        if answer is not None and (watch is not None or self._shown is None):  # its own code may cancel it
            answer.add_done_callback(lambda _: wait.end(None))
        if dispatcher.driver.clock.is_virtual:
            dispatcher.driver.wake()
        if answer is None:
            raise HandedOver
        return answer

    def _may_stay(self) -> bool:
        """Say whether its process or thread may live on while it waits. Only so many may."""
        resident = self._dispatcher.resident
        if len(resident) < MOST_RESIDENT:
            resident.add(self.attempt)
        return self.attempt in resident

    def _reschedule_in(self, seconds: float) -> AirflowRescheduleException:
        """The exception that has a sensor end now, and be started again after this time."""
        return AirflowRescheduleException(to_datetime(self._dispatcher.driver.clock.wall() + span(seconds)))
