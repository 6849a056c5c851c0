"""Those who follow an attempt from inside its own process: plugins' listeners, and its trace."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from ..authoring.host import Host
from ..model.records import Ending, Order, Outcome
from ..model.requests.attempts import ReportStart
from ..model.requests.listening import TASK_HOOKS, Hook, StopClock, TakeOverNotice
from ..model.states import TaskState
from .instances import TaskInstance
from .listeners import Listeners, TaskRunnerMarker

_STATES = {
    Ending.SUCCESS: TaskState.SUCCESS,
    Ending.SKIPPED: TaskState.SKIPPED,
    Ending.FAILED: TaskState.FAILED,
    Ending.FATAL: TaskState.FAILED,
}


class Observers:
    """`run_attempt` tells this how far it has got. The end is passed on only by `close`, when nothing waits for it."""

    def __init__(self, order: Order, host: Host) -> None:
        self._order = order
        self._host = host
        self._listeners = Listeners((), host)
        self._trace = ExitStack()
        self._end: tuple[TaskInstance, TaskState, BaseException | None] | None = None

    def start(self) -> None:
        """Load the listeners before the task is rendered, since its hooks may look for them."""
        order = self._order
        with self._off_the_clock():
            if self._host.settings.airflow.traces_on and order.task is not None:
                from ..model.traces import attempt_span  # It imports OpenTelemetry.

                self._trace.enter_context(attempt_span(self._host.settings, order.run, order.task))
            self._listeners = Listeners(order.listeners or (), self._host)
            self._listeners.call(Hook.STARTING, component=TaskRunnerMarker())

    def running(self, ti: TaskInstance) -> None:
        if Hook.TASK_RUNNING in self._listeners.hooks:
            with self._off_the_clock():
                self._listeners.call(Hook.TASK_RUNNING, previous_state=TaskState.QUEUED, task_instance=ti)

    def ending(self, ti: TaskInstance, outcome: Outcome, error: BaseException | None) -> None:
        """Note the outcome that is about to be handed in."""
        state = _STATES.get(outcome.ending)
        if state is None or not self._order.listeners:
            return
        if outcome.ending is Ending.FAILED and ti.is_eligible_to_retry():
            state = TaskState.UP_FOR_RETRY
        self._end = ti, state, error
        self._host.tell(TakeOverNotice())

    def close(self) -> None:
        if self._end is not None:
            ti, state, error = self._end
            if ti.row.ended_at is None:
                ti.row = replace(ti.row, state=state, ended_at=self._host.now())
            self._listeners.call(
                TASK_HOOKS[state], previous_state=TaskState.RUNNING, task_instance=ti, error=error
            )
        self._listeners.call(Hook.STOPPING, component=TaskRunnerMarker())
        self._trace.close()

    @contextmanager
    def _off_the_clock(self) -> Generator[None]:
        """A slow listener must not use up the task's `execution_timeout`."""
        self._host.ask(StopClock())
        try:
            yield
        finally:
            self._host.ask(ReportStart())
