"""Attempts that run in their caller's thread, where its debugger and its patches reach them."""

from __future__ import annotations

import os
import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NoReturn

from ..authoring.dag import DAG
from ..authoring.host import HOST, drive, process_wide
from ..authoring.own_loop import running_loop
from ..execution.context import TaskContext, restore_environment, save_environment
from ..execution.deferral import run_trigger
from ..execution.run import AttemptHost, run_attempt
from ..model.errors import AirflowException, AirflowTaskTimeout
from ..model.instants import SECOND, span
from ..model.records import Deferral, Ending, Order, Outcome, TaskRow
from ..model.requests.attempts import BeginWaiting, FreeSlots, ReportOutcome, ReportUnwound, WaitForPoke
from ..model.requests.base import Answer, Request, RequestHandler, handles
from ..model.requests.inputs import AskQuestion, TakeInput
from ..model.requests.xcoms import GetState, SetState
from ..model.states import TaskState
from ..model.time_limit import time_limit

_STATES = {
    Ending.SUCCESS: TaskState.SUCCESS,
    Ending.SKIPPED: TaskState.SKIPPED,
    Ending.DEFERRED: TaskState.DEFERRED,
    Ending.RESUMED: TaskState.SCHEDULED,
    Ending.RESCHEDULED: TaskState.UP_FOR_RESCHEDULE,
}


def trigger_class(deferral: Deferral) -> Any:
    module, _, name = deferral.trigger.rpartition(".")
    return getattr(import_module(module), name)


class CallerHost(AttemptHost):
    """Runs an order here and now. Subclasses say where its requests and its outcome go."""

    error: BaseException | None = None
    """What the task raised."""

    def __init__(self) -> None:
        self._until_the_end = ExitStack()
        self._while_it_works = ExitStack()
        self._is_work = False
        self._began = 0.0

    @contextmanager
    def current(self) -> Generator[None]:
        """Be the current host, also for the threads that the task starts."""
        token = HOST.set(self)
        process_wide.append(self)
        try:
            yield
        finally:
            process_wide.remove(self)
            HOST.reset(token)

    def attempt(self, dag: DAG, order: Order) -> None:
        self._is_work = order.task is not None and not order.callbacks_only
        self.callers_loop = running_loop()
        with self.current(), self._until_the_end, self._while_it_works:
            drive(run_attempt(dag, order, self))

    def begin(self, context: TaskContext) -> None:
        self.context = context
        variables = context.environment()
        self._until_the_end.callback(restore_environment, save_environment(variables))
        os.environ.update(variables)
        self._began = time.monotonic()
        self._limit_time()

    def _limit_time(self) -> None:
        timeout = self._is_work and self.context is not None and self.context["task"].execution_timeout
        if not timeout:
            return
        seconds = span(timeout) / SECOND
        left = seconds - (time.monotonic() - self._began)
        message = f"The task ran past its execution_timeout of {seconds:g} s."
        if left <= 0:
            raise AirflowTaskTimeout(message)
        self._while_it_works.enter_context(time_limit(left, message))

    def end_work(self, error: BaseException | None) -> BaseException | None:
        self._while_it_works.close()
        self.error = error
        return error


class LoneHost(CallerHost, RequestHandler):
    """Runs one task with no scheduler behind it, as `ti.run()` and `tideloop tasks test` do."""

    order: Order | None = None

    def __init__(self) -> None:
        super().__init__()
        self.outcome = Outcome(Ending.FAILED)
        self._state: dict[tuple[str | None, str | None], str | None] = {}
        """What the task has put in its state stores, by asset and key."""

    def answer_other(self, request: Request[Any]) -> Any:
        """Pass on to a store what this host does not answer itself."""
        raise NotImplementedError

    def run(self, dag: DAG, order: Order) -> None:
        """Run the task until it ends or defers. Its row then has the outcome."""
        self.order = order
        self.attempt(dag, order)

    def run_through_deferrals(self, dag: DAG, order: Order) -> None:
        self.run(dag, order)
        while (deferral := self.outcome.deferral) is not None:
            order.deferral = deferral
            if self.outcome.ending is Ending.DEFERRED:
                with self.current():
                    drive(self.resolve(run_trigger(trigger_class(deferral), order, self)))
            else:
                self.attempt(dag, order)

    def ask(self, request: Request[Answer]) -> Answer:
        return self.answer(request)

    @handles(ReportOutcome)
    def _report_outcome(self, request: ReportOutcome) -> TaskRow | None:
        self.finish(request.outcome)
        is_paused = request.outcome.ending in (Ending.DEFERRED, Ending.RESCHEDULED)
        if is_paused or self.order is None:
            return None
        return self.order.task

    @handles(SetState)
    def _set_state(self, request: SetState) -> None:
        self._state[request.asset, request.key] = request.value

    @handles(GetState)
    def _get_state(self, request: GetState) -> str | None:
        name = (request.asset, request.key)
        return self._state[name] if name in self._state else self.answer_other(request)

    @handles(TakeInput)
    def _take_input(self, request: TakeInput) -> NoReturn:
        raise _cannot_wait()

    @handles(AskQuestion)
    def _ask_question(self, request: AskQuestion) -> NoReturn:
        raise _cannot_wait()

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> None:
        time.sleep(request.seconds)

    @handles(BeginWaiting)
    @handles(FreeSlots)
    @handles(ReportUnwound)
    def _ignore(self, request: Request[None]) -> None:
        """Only a scheduler has a use for these."""

    def finish(self, outcome: Outcome) -> None:
        assert self.order is not None and self.order.task is not None
        self.outcome = outcome
        row = self.order.task
        row.state = _STATES.get(outcome.ending, TaskState.FAILED)
        row.ended_at = self.now()
        row.reason = outcome.reason
        row.timed_out = outcome.timed_out
        row.skips = outcome.skips
        row.length = outcome.length
        row.label = outcome.label


def _cannot_wait() -> AirflowException:
    return AirflowException(
        "A task that runs alone cannot be answered or signalled. Trigger its DAG, under a daemon or an Engine."
    )
