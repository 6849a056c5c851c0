"""An attempt's process, as the engine sees it: one that it has a worker fork, or one that it takes up."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

import msgspec

from ..executors.process.children import Forks, Line
from ..executors.process.jobs import InterruptibleChild
from ..executors.process.loads import RunAttempt
from ..executors.worker.client import Survivor, after_commit
from ..executors.worker.protocol import ANSWERED, Ticket
from ..model.errors import EngineStopped, HandedOver
from ..model.records import Ending, Order, Outcome
from ..model.requests.attempts import (
    BeginWaiting,
    EndOwnRunAs,
    EndOwnTaskAs,
    FreeSlots,
    ReportNoCode,
    ReportOutcome,
    WaitForPoke,
)
from ..model.requests.base import Request, ServiceRequest, Write, unpack_request
from ..model.requests.runs import StartRun
from ..model.requests.secrets import Mask
from ..model.requests.steering import AddRun, MarkTask, SetTaskState
from ..model.requests.watches import WaitForWatch
from ..model.requests.xcoms import PushXComs
from ..model.states import TaskState
from . import receipts
from .driver import Driver
from .receipts import END, Receipt

if TYPE_CHECKING:
    from .attempt import Attempt

_LASTING = (Mask, BeginWaiting, FreeSlots, ReportOutcome)
"""The requests whose effects on an attempt are only in its engine's memory."""
_WAITING = (BeginWaiting, WaitForPoke, WaitForWatch, FreeSlots)
"""The requests by which an attempt gives up its slots."""
_SAME_TRY = (TaskState.SCHEDULED, TaskState.UP_FOR_RESCHEDULE, TaskState.DEFERRED, TaskState.AWAITING_INPUT)
"""After these, the task runs again under the same ticket."""


def ticket_of(order: Order) -> Ticket | None:
    """Name an attempt for a later engine. A notice of an SLA or a deadline needs no name, since it is made again."""
    run = order.run
    row = order.task
    if order.is_notice:
        return None
    if row is None:
        return Ticket(run.key, "", 0, run.ended_at, True)
    return Ticket(run.key, row.name, row.try_number, row.started_at, order.callbacks_only)


class AttemptProcess(InterruptibleChild):
    def __init__(self, driver: Driver, attempt: Attempt) -> None:
        """`fork` or `take_up` must follow."""
        self.handler = attempt
        self.can_outlive_engine = False
        self._driver = driver
        self._attempt: Attempt | None = attempt
        self._order = attempt.order
        self._is_calling_back = attempt.order.callbacks_only
        self._is_left = False
        self._repeated = ANSWERED
        """The last of the calls that were first made to an earlier engine."""

    def fork(self, parent: Forks, job: RunAttempt | None = None) -> Line:
        """Start the process. With a `job` it loads the file for itself, and says when the attempt has started."""
        attempt = self._attempt
        assert attempt is not None
        run = self._order.run
        ends_with_engine = run.is_test and run.key not in self._driver.lasting_tests
        ticket = None if ends_with_engine else ticket_of(self._order)
        self.can_outlive_engine = ticket is not None
        self.line = parent.fork_attempt(self, ticket, attempt.unwatched_log())
        self.send(job or self._order)
        self._attach(attempt)
        if job is None:
            attempt.mark_started()
        return self.line

    def take_up(self, survivor: Survivor) -> None:
        """Go on with the process of an earlier engine, which first repeats where it stands."""
        attempt = self._attempt
        assert attempt is not None
        self.line = survivor
        self.can_outlive_engine = True
        self._repeated = max((said.number for said in survivor.held.said), default=ANSWERED)
        self._attach(attempt)
        attempt.resume(survivor.held.time_left, survivor.held.stopped)
        survivor.hand_to(self)

    def leave(self) -> None:
        """Hear and answer nothing more, so that the worker keeps it all for the next engine."""
        self._is_left = True

    def on_message(self, name: str, content: Any) -> None:
        if self._is_left:
            return
        if name == "called_back":
            self._is_calling_back = False
        elif name == "tell":
            self.handler.answer(unpack_request(*content))
        elif name == "finish":
            self._is_calling_back = False
            if self._attempt is not None:
                self._attempt.record_outcome(msgspec.convert(content, Outcome))
                self._note_end(self._attempt)
        else:
            super().on_message(name, content)

    def answer(self, request: Request[Any]) -> Any:
        if isinstance(request, _WAITING):
            self.line.note_waiting()
        if _must_not_repeat(request) and self.can_outlive_engine:
            return self._answer_once(request)
        answer = self.handler.answer(request)
        if isinstance(request, ReportOutcome) and self._attempt is not None:
            self._is_calling_back = True
            self._note_end(self._attempt)
            if (
                answer is None
            ):  # With no callback due it exits, and the worker takes the reply for the commit.
                return self._driver.committed()
        return answer

    def reply(
        self, number: int, request: Request[Any] | None, answer: object, error: BaseException | None
    ) -> None:
        if self._is_left or (self.can_outlive_engine and isinstance(error, EngineStopped)):
            return
        if isinstance(error, HandedOver) or isinstance(request, ReportNoCode):
            self.line.forget()  # It exits with no outcome, which no later engine must take for a failure.
        super().reply(number, request, answer, error)

    def is_lasting(self, request: Request[Any] | None, answer: object) -> bool:
        return (
            answer is True
            if isinstance(request, EndOwnTaskAs | EndOwnRunAs)
            else isinstance(request, _LASTING)
        )

    def on_refusal(self, how: str) -> None:
        """Have it started again. None of its code has run, so this costs no try."""
        attempt = self._attempt
        if attempt is not None and not self._is_left:
            attempt.is_repeat = False
            attempt.write(f"The task's process {how}. It is tried again.\n")
            attempt.record_outcome(Outcome(Ending.WITHDRAWN))
        self.on_exit(how)

    def on_exit(self, how: str) -> None:
        attempt = self._attempt
        if attempt is None or self._is_left:
            return
        self._attempt = None
        was_working = attempt.is_working
        if self._is_calling_back:
            attempt.repeat_callbacks()
        attempt.exited(f"The task's process {how}.")
        if was_working:
            self._note_end(attempt)
        if self.can_outlive_engine:
            after_commit(self._driver.committed, self.line.forget)

    def _attach(self, attempt: Attempt) -> None:
        attempt.job = self
        attempt.process = self
        attempt.can_outlive_engine = self.can_outlive_engine

    def _note_end(self, attempt: Attempt) -> None:
        if self.can_outlive_engine and attempt.task is not None and attempt.task.row.state in _SAME_TRY:
            Receipt(self._driver, self._order, self.line.name, END).issue()

    def _answer_once(self, request: Request[Any]) -> Any:
        """Make a change with its receipt, unless an earlier engine has done so and died before it could answer."""
        receipt = Receipt(self._driver, self._order, self.line.name, self.call)
        stored = receipt.find() if self.call <= self._repeated else None
        if stored is not None:
            return self._answer_again(request, stored.run)
        with receipts.pending(receipt):
            answer: asyncio.Future[Any] = self.handler.answer(request)
        if isinstance(request, Write):
            receipt.issue()
        # A task or timer that the work has started keeps a copy of the context.
        answer.add_done_callback(lambda _: setattr(receipt, "is_due", False))
        return answer

    def _answer_again(self, request: Request[Any], run: int | None) -> object:
        history = self._driver.history
        match request:
            case StartRun():
                return history.run_by_key(run or 0)
            case AddRun(wanted):
                return history.run(wanted.dag_id, wanted.run_id)
            case SetTaskState():
                return True
            case MarkTask():
                return ()
            case _:
                return None


def _must_not_repeat(request: Request[Any]) -> bool:
    """Say whether a request changes something that others may change too. A task's own XComs are its alone."""
    if isinstance(request, ServiceRequest):
        return request.is_change
    return isinstance(request, Write | StartRun) and not isinstance(request, PushXComs)
