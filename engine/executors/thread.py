"""The thread executor: an attempt has a thread in the engine's own process."""

from __future__ import annotations

from ..authoring.dag import DAG
from ..authoring.host import drive
from ..execution.callbacks import call_back
from ..execution.run import run_attempt
from ..model.errors import describe
from ..model.records import Order
from ..model.requests.base import Request
from .base import AttemptHandler
from .bursts import Bursts
from .infrastructure import Infrastructure
from .inline import InlineAttempt


class ThreadAttempt(InlineAttempt):
    """An attempt that is running on a thread, and the host of its code."""

    def __init__(
        self, infra: Infrastructure, bursts: Bursts, handler: AttemptHandler, dag: DAG, order: Order
    ) -> None:
        super().__init__(infra, handler, order)
        self._bursts = bursts
        self._has_thread = True
        # In a burst, a shortage of threads would use up its execution_timeout.
        has_timeout = order.task is not None and dag.task_dict[order.task.task_id].execution_timeout
        start = bursts.start_alone if has_timeout else bursts.start
        start(lambda: self.scope().run(self._run, dag, order))

    @property
    def is_running(self) -> bool:
        return self._has_thread or super().is_running

    def _run(self, dag: DAG, order: Order) -> None:
        reason = "The attempt ended without an outcome."
        try:
            if self._interruption is None:
                drive(run_attempt(dag, order, self))
        except BaseException as error:
            reason = describe(error)
        self._drop_context()
        self._has_thread = False
        self._bursts.post(self._end, reason)

    def tell(self, request: Request[None]) -> None:
        self._bursts.post(self._handler.answer, request)

    def _end(self, reason: str) -> None:
        if self._outcome is not None:
            self._attempt.record_outcome(self._outcome)
        self._exit(reason)

    def end_work(self, error: BaseException | None) -> BaseException | None:
        error = self._interruption or error
        self._leave_work_behind(error)
        return error

    def interrupt(self, error: BaseException) -> bool:
        self._interruption = error
        if self._command is not None:
            return self._command.interrupt(error)
        if self._offspring is None or not self._offspring.has_processes():
            return False
        self._offspring.terminate()  # The thread is probably waiting for one of them.
        return True

    def kill(self) -> bool:
        # A thread cannot be stopped, but `on_kill` may end what it is blocked on.
        context = self.context
        if self.interruptible and context is not None:
            task = context["task"]
            on_kill = task.on_kill
            task.on_kill = lambda: None
            self._infra.threads.start(lambda: self.scope().run(drive, call_back(on_kill, self)))
        return super().kill()
