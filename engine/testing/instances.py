"""`ti.run()`: one task instance, in the test's thread, with no scheduler to start anything after it."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from ..authoring.configuration import verify_settings
from ..authoring.dag import DAG
from ..authoring.operator import BaseOperator
from ..core.rules import RULES, RUN, Tally
from ..execution.context import TaskContext
from ..execution.engine_calls import ask
from ..execution.instances import DagRun, TaskInstance
from ..execution.searches import micros_of
from ..model import values
from ..model.errors import AirflowException, AirflowRescheduleException, TaskDeferred
from ..model.instants import span, to_datetime, to_micros
from ..model.records import Deferral, Ending, Order, Outcome, TaskRow
from ..model.requests.attempts import WaitForPoke
from ..model.requests.base import Request, handles
from ..model.requests.secrets import Mask, Redact
from ..model.requests.steering import PutXComs, RemoveXComs
from ..model.requests.xcoms import PushXComs
from ..model.states import FINISHED, TaskState, TriggerRule
from . import output
from .caller import LoneHost, trigger_class
from .host import sandbox_host

_MAY_RUN_FROM = (None, TaskState.FAILED, TaskState.UP_FOR_RETRY, TaskState.UP_FOR_RESCHEDULE)
_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


def run_instance(
    ti: TaskInstance,
    *,
    is_raw: bool = False,
    ignore_all_deps: bool = False,
    ignore_depends_on_past: bool = False,
    wait_for_past_depends_before_skipping: bool = False,
    ignore_task_deps: bool = False,
    ignore_ti_state: bool = False,
    mark_success: bool = False,
    test_mode: bool = False,
    raise_on_defer: bool = False,
    job_id: object = None,
    pool: str | None = None,
    session: object = None,
) -> None:
    """As in Airflow 2, a task that may not run is left as it is, and a failure is raised once it is recorded."""
    host = _InstanceHost(ti, test_mode)
    verify_settings(host.settings)
    with host.current(), output.shown(sandbox_host().masker):
        _load(ti)
        if not (is_raw or ignore_all_deps or mark_success):
            obstacle = _obstacle_in_run(ti, ignore_ti_state)
            obstacle = obstacle or (
                None if ignore_task_deps else _obstacle_in_tasks(ti, ignore_depends_on_past)
            )
            if obstacle:
                host.write(f"The task {ti.task_id!r} was not run: {obstacle}.\n")
                return
        host.run_or_mark(mark_success)
    if raise_on_defer and host.outcome.deferral is not None:
        raise _as_request(host.outcome.deferral)
    if host.error is not None and host.outcome.ending in (Ending.FAILED, Ending.FATAL):
        if isinstance(host.error, SystemExit):
            raise AirflowException(f"The task called exit({host.error.code!r}).")
        raise host.error


def may_run(ti: TaskInstance) -> bool:
    ti.dag_run.dag = ti.task.dag
    return _obstacle_in_tasks(ti, False) is None


def store_instance(ti: TaskInstance) -> None:
    """`session.merge(ti)`. A test may give it any state, try and dates."""
    ti.row = replace(
        ti.row,
        run=_stored_run(ti).row.key,
        state=ti.state and TaskState(ti.state),
        try_number=ti.try_number,
        started_at=micros_of(ti.start_date),
        ended_at=micros_of(ti.end_date),
    )
    _record(ti.row)
    ti.refresh_from_db()


def skip_in(run: DagRun, task_ids: Iterable[str]) -> None:
    """Those that have no state yet are skipped."""
    for task_id in task_ids:
        for row in run.task_rows(task_id):
            if row.state is None:
                _record(replace(row, state=TaskState.SKIPPED, ended_at=run.host.now()))


def _record(row: TaskRow) -> None:
    sandbox = sandbox_host().sandbox
    sandbox.wait_for(sandbox.engine.save_row(row.__copy__()))


def _as_request(deferral: Deferral) -> TaskDeferred:
    trigger = trigger_class(deferral)(**values.decode(deferral.trigger_arguments))
    arguments = values.decode(deferral.method_arguments)
    return TaskDeferred(trigger=trigger, method_name=deferral.method, kwargs=arguments)


def _stored_run(ti: TaskInstance) -> DagRun:
    """Its run, which is stored first if it is new."""
    run = ti.dag_run
    if (dag := ti.task.get_dag()) is not None:
        run.dag = dag
        sandbox_host().adopt_dag(dag)
    if not run.look_up():
        run.store()
    return run


def _load(ti: TaskInstance) -> None:
    """Take up what is stored of it."""
    run = _stored_run(ti)
    try_number = ti.try_number
    ti.refresh_from_db()
    ti.row = replace(ti.row, run=run.row.key, try_number=max(try_number, ti.row.try_number))


def _obstacle_in_run(ti: TaskInstance, ignores_state: bool) -> str | None:
    date = ti.dag_run.row.logical_date
    if not ignores_state and ti.state not in _MAY_RUN_FROM:
        return f"its state is {ti.state}"
    if date is not None and date > ti.dag_run.host.now():
        return "its logical date is in the future"
    if date is not None and ti.task.end_date and date > to_micros(ti.task.end_date):
        return "its logical date is after its end_date"
    return None


def _obstacle_in_tasks(ti: TaskInstance, ignores_past: bool) -> str | None:
    if ti.is_premature:
        return "its retry_delay has not passed"
    if not _is_rule_met(ti):
        return f"its upstream tasks do not meet its trigger rule, {ti.task.trigger_rule}"
    if ti.task.depends_on_past and not ignores_past:
        previous = ti.get_previous_ti()
        if previous is not None and previous.state not in _GOOD:
            return "it depends on its past, and did not succeed in the previous run"
    return None


def _is_rule_met(ti: TaskInstance) -> bool:
    tally = Tally(0)
    for parent in ti.task.upstream_list:
        index = ti.get_relevant_upstream_map_indexes(parent, None)
        for row in ti.dag_run.task_rows(parent.task_id):
            if index in (None, row.map_index):
                tally.expect(1, parent.is_setup, False)
                if row.state in FINISHED:
                    tally.count(row.state, parent.is_setup)
    return not ti.task.upstream_task_ids or RULES[TriggerRule(ti.task.trigger_rule)](tally) is RUN


class _InstanceHost(LoneHost):
    """In test mode, states are not stored, but XComs are."""

    is_throwaway = True

    def __init__(self, ti: TaskInstance, test_mode: bool) -> None:
        super().__init__()
        self.settings = sandbox_host().settings
        self.test_mode = test_mode
        self._ti = ti
        self._sandbox = sandbox_host().sandbox
        self._waits_as = TaskState.UP_FOR_RESCHEDULE

    def run_or_mark(self, only_marks: bool) -> None:
        ti = self._ti
        is_waiting = ti.row.state is TaskState.UP_FOR_RESCHEDULE
        started_at = ti.row.started_at if is_waiting else self.now()
        ti.row = replace(ti.row, state=TaskState.RUNNING, started_at=started_at, ended_at=None)
        order = self.order = Order(ti.dag_run.row, ti.row)
        self._record(ti.row)
        ask(RemoveXComs(*ti.dag_run.names, ti.task_id, ti.map_index))
        if only_marks:
            self.finish(Outcome(Ending.SUCCESS))
            order.callbacks_only = True
        with _standing_for(ti.task) as dag:
            try:
                self.run(dag, order)
            finally:
                ti.dag_run.use_host(sandbox_host())

    def begin(self, context: TaskContext) -> None:
        """The task gets the test's own `ti`, with whatever the test has patched on it."""
        ti = self._ti
        ti.task = context.ti.task
        ti.dag_run.use_host(self)
        context.clear()
        context.__init__(ti)
        super().begin(context)

    def answer_other(self, request: Request[Any]) -> Any:
        if isinstance(request, Mask | Redact):
            return sandbox_host().answer(request)
        return self._sandbox.ask(request, self.order)

    @handles(PushXComs)
    def _push_xcoms(self, request: PushXComs) -> None:
        self._put_xcoms(request.values)

    def adopt_dag(self, dag: DAG) -> None:
        self._sandbox.adopt(dag)

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> None:
        if request.shown is TaskState.RUNNING or self.test_mode:
            time.sleep(request.seconds)
            return
        self._waits_as = request.shown
        raise AirflowRescheduleException(to_datetime(self.now() + span(request.seconds)))

    def write(self, text: str) -> None:
        sandbox_host().write(text)

    def finish(self, outcome: Outcome) -> None:
        super().finish(outcome)
        ti = self._ti
        row = ti.row
        if outcome.ending is Ending.FAILED and ti.is_eligible_to_retry():
            row.state = TaskState.UP_FOR_RETRY
            row.due_at = self.now() + span(ti.task.retry_delay)
        elif outcome.ending is Ending.RESCHEDULED:
            row.state = self._waits_as
        if outcome.xcoms:
            self._put_xcoms(outcome.xcoms)
        self._record(row)
        skip_in(ti.dag_run, outcome.skips or ())

    def _put_xcoms(self, texts: dict[str, str]) -> None:
        ti = self._ti
        ask(PutXComs(*ti.dag_run.names, ti.task_id, ti.map_index, texts))

    def _record(self, row: TaskRow) -> None:
        if not self.test_mode:
            _record(row)


@contextmanager
def _standing_for(task: BaseOperator) -> Generator[DAG]:
    """An attempt takes its task from the DAG, and a test may have given `ti` a copy that it has changed."""
    tasks = task.dag.task_dict
    original = tasks[task.task_id]
    tasks[task.task_id] = task
    try:
        yield task.dag
    finally:
        tasks[task.task_id] = original
