"""Running or rendering one task in the CLI's own process, where a debugger can reach it."""

import json
import logging
import os
import threading
from contextlib import ExitStack
from typing import Any, Self, TextIO

import msgspec

from ..authoring.configuration import verify_settings
from ..authoring.dag import DAG
from ..execution.capture import AttemptHandler
from ..execution.rendering import render_fields
from ..loading.importer import Importer, load_and_describe
from ..model import values
from ..model.clock import Clock
from ..model.dates import read_date
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.instants import Micros, maybe_micros, to_datetime
from ..model.masking import Masker
from ..model.records import Ending, Order, RunRow, TaskRow
from ..model.rendered import RenderedFields, as_preview
from ..model.requests.base import Request, handles, pack_request, unpack_answer
from ..model.requests.secrets import MaskingHandler
from ..model.requests.xcoms import Found, GetXComs, PushXComs
from ..model.settings import export_environment, load_settings
from ..model.states import RunState, RunType, TaskState
from ..service.client import Client, remote
from ..testing.caller import LoneHost
from ..testing.output import masked_stdout
from ..timetables.base import UserTimetable

_STATES = {Ending.SUCCESS: TaskState.SUCCESS, Ending.SKIPPED: TaskState.SKIPPED}


class TaskTestHost(LoneHost, MaskingHandler):
    """The task's host. It reads from the home's leader, and keeps what the task pushes to itself."""

    test_mode = True

    def __init__(
        self,
        client: Client,
        dag_id: str,
        task_id: str,
        run: str | None,
        stream: TextIO,
        params: dict[str, Any] | None = None,
        env: dict[str, Any] | None = None,
        map_index: int = -1,
    ) -> None:
        super().__init__()
        os.environ.update({name: str(value) for name, value in (env or {}).items()})
        self.settings = load_settings()
        verify_settings(self.settings)
        export_environment(self.settings)
        self._client = client
        self._dag_id = dag_id
        self._task_id = task_id
        self._map_index = map_index
        self._run = run
        self._params = params
        self._stdout = stream
        self.masker = Masker()
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._pushed: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._stack.enter_context(self.current())
        logging.basicConfig(level=logging.INFO, handlers=[AttemptHandler()])
        self._stdout = self._stack.enter_context(masked_stdout(self._stdout, self.masker))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def execute(self) -> TaskState:
        dag, order = self._prepare()
        self.run_through_deferrals(dag, order)
        for key, text in (self._pushed | (self.outcome.xcoms or {})).items():
            self.write(f"XCom {key}: {values.preview(text) or text:.2000}\n")
        return _STATES.get(self.outcome.ending, TaskState.FAILED)

    def debug(self) -> None:
        """Open the debugger where the task raised, if it did."""
        if self.error is not None:
            import pdb

            pdb.post_mortem(self.error.__traceback__)

    def render(self) -> RenderedFields:
        dag, order = self._prepare()
        return as_preview(render_fields(dag, order, self), self.masker)

    def _prepare(self) -> tuple[DAG, Order]:
        """Load the DAG's file in this process, and make the order for the task."""
        date = None
        problem = None
        try:
            date = read_date(self._run, self.settings.default_timezone) if self._run else None
        except ValueError as error:
            problem = error
        path, folders, stored = self._client.call(
            remote.task_test.find_task_test(self._dag_id, self._run, date)
        )
        if stored is None and problem:
            raise AirflowNotFoundException(f"The DAG {self._dag_id!r} has no run with that id, and {problem}")
        importer = Importer(folders)
        self._stack.enter_context(importer.installed())
        dags, _, error = load_and_describe(importer, path)
        if (dag := dags.get(self._dag_id)) is None:
            raise AirflowBadRequest(error or f"{path} no longer has the DAG {self._dag_id!r}.")
        dag.get_task(self._task_id)
        self.order = self.make_order(dag, stored, maybe_micros(date))
        return dag, self.order

    def make_order(self, dag: DAG, stored: RunRow | None, date: Micros | None, /) -> Order:
        now = Clock().wall()
        run = stored or _unsaved_run(dag, date or now, now)
        run.conf = json.dumps(json.loads(run.conf) | (self._params or {}))
        row = TaskRow(
            run.key, self._task_id, self._map_index, try_number=1, state=TaskState.RUNNING, started_at=now
        )
        return Order(run, row)

    @handles(PushXComs)
    def _push_xcoms(self, request: PushXComs) -> None:
        self._pushed.update(request.values)

    @handles(GetXComs)
    def _get_xcoms(self, request: GetXComs) -> list[Found]:
        may_be_own = request.task_ids in ([self._task_id], [None])
        if may_be_own and request.key in self._pushed:
            return [self._pushed[request.key]]
        return self.answer_other(request)

    def answer_other(self, request: Request[Any]) -> Any:
        """Pass the request on to the home's leader."""
        order = msgspec.to_builtins(self.order)
        name, fields = msgspec.to_builtins(pack_request(request))
        with self._lock:
            answer = self._client.call(remote.task_test.answer_task_test(order, name, fields))
        return unpack_answer(request, answer)

    def write(self, text: str) -> None:
        self._stdout.write(text)


def _unsaved_run(dag: DAG, logical_date: Micros, now: Micros) -> RunRow:
    """Make up a manual run, for a date that has no stored one."""
    start, end = UserTimetable(dag.timetable).manual_span(logical_date)
    return RunRow(
        key=0,
        dag_id=dag.dag_id,
        run_id=f"manual__{to_datetime(logical_date).isoformat()}",
        run_type=RunType.MANUAL,
        logical_date=logical_date,
        interval_start=start,
        interval_end=end,
        run_after=logical_date,
        queued_at=now,
        state=RunState.RUNNING,
        started_at=now,
    )
