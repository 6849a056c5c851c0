"""An attempt that the sandbox's engine has started, and that the test's thread runs."""

from __future__ import annotations

import time
from bdb import BdbQuit
from typing import TYPE_CHECKING, Any

from ..authoring.dag import DAG
from ..model.errors import AirflowTaskTerminated, AirflowTaskTimeout, TaskDeferred, describe
from ..model.records import Ending, Outcome
from ..model.requests.attempts import BeginWaiting, WaitForPoke
from ..model.requests.base import Answer, Request, RequestHandler, handles
from ..model.requests.secrets import Mask, Redact
from ..model.states import TaskState
from ..runtime.attempt import Attempt
from .caller import CallerHost
from .host import sandbox_host

if TYPE_CHECKING:
    from .sandbox import Sandbox

_FAILS_ONLY_THE_TASK = (Exception, SystemExit, AirflowTaskTimeout, AirflowTaskTerminated, TaskDeferred)


class ScheduledHost(CallerHost, RequestHandler):
    is_throwaway = True

    def __init__(self, sandbox: Sandbox, attempt: Attempt, dag: DAG) -> None:
        super().__init__()
        self._sandbox = sandbox
        self._attempt = attempt
        self._dag = dag
        self._infra = sandbox.engine.runtime.infra
        self._interruption: BaseException | None = None

    def run(self) -> None:
        """Ctrl-C, quitting the debugger and `pytest.fail` are meant for the test, and so go on to it."""
        self.settings = sandbox_host().settings
        reason = "The attempt ended without an outcome."
        try:
            if self._interruption is None:
                self._run_or_mark()
        except BaseException as error:
            reason = describe(error)
            raise
        finally:
            self._infra.threads.post(self._attempt.exited, reason)
        error = self.error
        if error is not None and (isinstance(error, BdbQuit) or not isinstance(error, _FAILS_ONLY_THE_TASK)):
            raise error

    def _run_or_mark(self) -> None:
        order = self._attempt.order
        is_marked = self._sandbox.marked.get(self._dag.dag_id)
        if order.task is None or is_marked is None or not is_marked(order.task.task_id):
            self.attempt(self._dag, order)
        elif not order.callbacks_only:
            self.finish(Outcome(Ending.SUCCESS))
        elif self._dag.tl_dialect.airflow == 2:  # Airflow 3 calls nothing back for a task that it only marks
            self.attempt(self._dag, order)

    def ask(self, request: Request[Answer]) -> Answer:
        return self.answer(request)

    def tell(self, request: Request[None]) -> None:
        self._infra.threads.post(self._attempt.answer, request)

    def answer_other(self, request: Request[Any]) -> Any:
        if isinstance(request, Mask | Redact):
            return sandbox_host().answer(request)
        return self._sandbox.ask_handler(self._attempt, request)

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> None:
        """Give other tasks their turn between a sensor's pokes, since it may be waiting for one of them."""
        if request.shown is TaskState.UP_FOR_RESCHEDULE:
            self.answer_other(request)
            return
        self.ask(BeginWaiting(request.shown))
        self._while_it_works.close()  # its alarm must not ring in another task
        has_others_run = self._sandbox.catch_up()
        self._limit_time()
        if not has_others_run:
            time.sleep(request.seconds)

    def adopt_dag(self, dag: DAG) -> None:
        if not self._sandbox.knows(dag.dag_id):
            self._sandbox.adopt(dag)

    def write(self, text: str) -> None:
        sandbox_host().write(text)

    def finish(self, outcome: Outcome) -> None:
        self._infra.threads.post(self._attempt.record_outcome, outcome)

    def interrupt(self, error: BaseException) -> bool:
        """The test's thread cannot be reached. The attempt is fenced off, and fails at its next request."""
        self._interruption = error
        return False

    def kill(self) -> bool:
        return False
