"""The engine's answers to the requests by which an attempt changes its own task and run."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..core.state import Run, TaskInstance
from ..model.errors import AirflowException
from ..model.inputs import InputRow
from ..model.instants import SECOND
from ..model.links import shown_links
from ..model.records import Ending, Order, Outcome, TaskRow, task_key
from ..model.requests.attempts import EndOwnRunAs, EndOwnTaskAs, ReportDeadline
from ..model.requests.base import handles
from ..model.requests.inputs import AskQuestion, TakeInput
from ..model.requests.inspecting import ReportFields, ReportLinks, ReportProgress
from ..model.requests.secrets import Mask
from ..model.requests.xcoms import PushXComs, SetState
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import state_store, writes
from ..store.rows import COUNTS_OWNER, as_json
from . import edits
from .events import Progress
from .handlers import RunHandler

if TYPE_CHECKING:
    from .dispatch import Dispatcher

_OWN_STATE_GRACE = 5 * SECOND
"""How long a task goes on after it has set its own state. Airflow stops it at its next heartbeat."""
_ENDINGS: dict[str | None, Ending] = {
    TaskState.SUCCESS: Ending.SUCCESS,
    TaskState.SKIPPED: Ending.SKIPPED,
    TaskState.FAILED: Ending.FATAL,
}


class TaskHandler(RunHandler):
    """Answers the requests of an attempt about its own task and run.

    A state that the attempt sets on either is kept until it ends, since storing that would stop it midway.
    """

    _own_state: TaskState | None = None
    _own_run_state: RunState | None = None
    _report: ReportFields | None = None
    _links: dict[str, str] | None = None

    def __init__(self, dispatcher: Dispatcher, run: Run, task: TaskInstance | None, order: Order) -> None:
        # This repeats the base class's assignments, to save each task a call.
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self.secrets = dispatcher.secrets
        self.order = order
        self.run = run
        self.task = task

    @handles(PushXComs)
    def _push_xcoms(self, request: PushXComs) -> asyncio.Future[None]:
        self.require_current()
        if self.task is None:
            raise AirflowException("A DAG's callback cannot push an XCom.")
        self._driver.xcoms.put(self.task.row, request.values)
        return self._driver.committed()

    @handles(ReportFields)
    def _report_fields(self, request: ReportFields) -> None:
        if self.order.task is not None:
            self._report = request
            self._dispatcher.recorder.add(self.order.task, request)

    @handles(Mask)
    def _mask(self, request: Mask) -> None:
        """Store the try's fields again if they hold what it now says is a secret, since the masker forgets."""
        super()._mask(request)
        report = self._report
        if report is not None and report.captured and self.masker.found_in(report.captured.fields.decode()):
            self._report_fields(report)

    @handles(SetState)
    def _set_state(self, request: SetState) -> asyncio.Future[None]:
        self.require_current()
        run, owner = self._state_owner(request.asset)
        self._driver.write(writes.SaveState(run, owner, request.key, request.value, request.expires_at))
        return self._driver.committed()

    @handles(ReportLinks)
    def _report_links(self, request: ReportLinks) -> None:
        row = self.order.task
        links = shown_links(request.urls, self.masker)
        if row is not None and links != self._links and self._driver.core.runs.get(row.run) is not None:
            self._links = links
            self._driver.write(
                writes.SaveState(row.run, COUNTS_OWNER, state_store.links(row), as_json(links), None)
            )

    @handles(ReportProgress)
    def _report_progress(self, request: ReportProgress) -> None:
        row = self.order.task
        task = self.task
        if row is None or task is None or task.attempt is None or task.row.try_number != row.try_number:
            return  # It comes from a callback, or from code that has outlived its try.
        stored = f"[{self._driver.clock.wall()}, {self.masker.redact_json(request.value, '')}]"
        self._driver.events.progressed.publish(Progress(self.order.run, row, stored))

    @handles(ReportDeadline)
    def _report_deadline(self, request: ReportDeadline) -> asyncio.Future[None]:
        assert self.order.deadline is not None
        self._driver.write(writes.SaveDeadline(replace(self.order.deadline, due_at=request.due_at)))
        return self._driver.committed()

    @handles(AskQuestion)
    def _ask_question(self, request: AskQuestion) -> asyncio.Future[None]:
        self._driver.inputs.ask(self._waiting_row(), request.question)
        return self._driver.committed()

    @handles(TakeInput)
    def _take_input(self, request: TakeInput) -> InputRow | None:
        return self._driver.inputs.take(self._waiting_row(), request.kind, request.is_over)

    def _waiting_row(self) -> TaskRow:
        self.require_current()
        if self.task is None:
            raise AirflowException("A DAG's callback cannot wait for input.")
        return self.task.row

    def _keep_own_state(self, request: EndOwnTaskAs) -> bool:
        """Keep the state for the attempt's end if it is meant for its own task, and return whether it is."""
        self.require_current()
        task = self.task
        if task is None or task.attempt is None or request.state not in _ENDINGS:
            return False
        if not self._is_own_run(request) or task.row.key != task_key(request.task_id, request.map_index):
            return False
        self._own_state = TaskState(request.state)
        self._driver.steady.after(_OWN_STATE_GRACE, self._stop_for_own_state)
        return True

    @handles(EndOwnRunAs)
    def _end_own_run_as(self, request: EndOwnRunAs) -> bool:
        self.require_current()
        if self.task is None or not self._is_own_run(request):
            return False
        self._own_run_state = RunState(request.state) if request.state in RUN_ENDED else None
        return True

    def _is_own_run(self, request: EndOwnTaskAs | EndOwnRunAs) -> bool:
        run = self.order.run
        return request.dag_id == run.dag_id and request.run_id == run.run_id

    def _stop_for_own_state(self) -> None:
        raise NotImplementedError

    def _with_own_state(self, outcome: Outcome, state: TaskState) -> Outcome:
        reason = outcome.reason or f"The task set its own state to {state}."
        return replace(outcome, ending=_ENDINGS[state], reason=reason, due_at=None, deferral=None)

    def _end_own_run(self, state: RunState) -> None:
        self._own_run_state = None
        if (run := edits.active_run(self._driver, self.order.run.key)) is not None:
            edits.end_run(self._driver, run, state)
