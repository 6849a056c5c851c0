"""The engine's handle on a process that runs triggers."""

import asyncio
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...model.errors import AirflowTaskTerminated, pack_error
from ...model.records import Order
from ...model.requests.base import unpack_request
from ..base import AttemptHandler, Handler
from .children import Child, Forks
from .loads import RunTriggers
from .trigger_messages import (
    Asked,
    Begun,
    Blocked,
    Ended,
    FromTriggers,
    Interrupt,
    Output,
    Ready,
    Reply,
    Start,
)

_LINGER = 60.0
"""Seconds for which a process with no triggers stays, since the next would import their providers again."""


class TriggerProcess(Child):
    """Runs any number of triggers. `handler` answers the code in it that belongs to none of them."""

    def __init__(self, launcher: Forks, handler: Handler, job: RunTriggers) -> None:
        super().__init__(launcher, handler)
        self.is_usable = True
        self.is_ready = asyncio.Event()
        """Also set if it ends before it is ready."""
        self.how_ended: str | None = None
        self._triggers: dict[int, TriggerJob] = {}
        self._dismissal: asyncio.TimerHandle | None = None
        self.send(job)

    def run(
        self,
        number: int,
        attempt: AttemptHandler,
        order: Order,
        on_lost: Callable[[], None],
        on_begun: Callable[[], None],
    ) -> "TriggerJob":
        """Start a trigger. `on_lost` is called if the process ends before the trigger does."""
        if self._dismissal is not None:
            self._dismissal.cancel()
        job = self._triggers[number] = TriggerJob(self, number, attempt, on_lost, on_begun)
        self.send(Start(number, order))
        return job

    def retire(self) -> None:
        """Take no more triggers, and end once those that are running have."""
        self.is_usable = False
        if not self._triggers:
            self.kill()

    def kill(self) -> None:
        self.is_usable = False
        if self.how_ended is None:
            self.signal(signal.SIGKILL)

    def on_message(self, name: str, content: Any) -> None:
        if name != "trigger":  # It is still loading its file.
            super().on_message(name, content)
            return
        message: FromTriggers = msgspec.convert(content, FromTriggers)
        if isinstance(message, Ready):
            self.is_ready.set()
            self._linger()
            return
        job = self._triggers.get(message.number)
        match message:
            case Asked():
                self._answer(message, job.attempt if job else self.handler)
            case Begun() if job:
                job.on_begun()
            case Output(_, data) if job:
                job.attempt.write(data)
            case Blocked(_, where, seconds) if job:
                job.attempt.warn_of_blocked_loop(where, seconds)
            case Ended(number, outcome, reason) if job:
                del self._triggers[number]
                if outcome is not None:
                    job.attempt.record_outcome(outcome)
                job.attempt.exited(reason)
                self._linger()
            case _:
                pass

    def on_exit(self, how: str) -> None:
        self.is_usable = False
        self.how_ended = how
        self.is_ready.set()
        lost = list(self._triggers.values())
        self._triggers.clear()
        for job in lost:
            job.on_lost()

    def _linger(self) -> None:
        if not self._triggers:
            delay = _LINGER if self.is_usable else 0
            self._dismissal = asyncio.get_running_loop().call_later(delay, self.retire)

    def _answer(self, asked: Asked, handler: Handler) -> None:
        try:
            answer = handler.answer(unpack_request(asked.name, asked.fields))
        except BaseException as error:
            self.send(Reply(asked.ticket, error=pack_error(error)))
            return
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(partial(self._answer_when_done, asked.ticket))  # pyright: ignore[reportUnknownMemberType]
        else:
            self.send(Reply(asked.ticket, answer))

    def _answer_when_done(self, ticket: int, answer: asyncio.Future[Any]) -> None:
        error = AirflowTaskTerminated("The trigger has ended.") if answer.cancelled() else answer.exception()
        self.send(Reply(ticket, error=pack_error(error)) if error else Reply(ticket, answer.result()))


class TriggerJob:
    """One trigger in a process of triggers."""

    def __init__(
        self,
        process: TriggerProcess,
        number: int,
        attempt: AttemptHandler,
        on_lost: Callable[[], None],
        on_begun: Callable[[], None],
    ) -> None:
        self.attempt = attempt
        self.on_lost = on_lost
        self.on_begun = on_begun
        self._process = process
        self._number = number

    def interrupt(self, error: BaseException) -> bool:
        self._process.send(Interrupt(self._number, pack_error(error)))
        return True

    def kill(self) -> bool:
        """End the whole process, since this trigger may be what blocks it. The others are started again."""
        self._process.kill()
        return True
