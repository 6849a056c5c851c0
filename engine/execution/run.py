"""One attempt, from rendering to callbacks. Every executor runs this same coroutine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any, cast

from ..authoring.dag import DAG
from ..authoring.host import Host
from ..authoring.operator import BaseOperator
from ..authoring.retry_policy import RetryPolicy, apply_retry_policy
from ..authoring.secret_search import has_backend
from ..model.errors import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    HandedOver,
    MappingError,
    TaskDeferred,
    XComError,
    describe,
    format_error,
    storable,
    too_long,
)
from ..model.instants import to_micros
from ..model.records import RETURN_KEY, Ending, Order, Outcome, TaskRow
from ..model.rendered import capture, failed
from ..model.requests.attempts import ReportOutcome, ReportUnwound
from ..model.requests.inspecting import ReportFields
from ..model.requests.xcoms import PushXComs
from ..model.values import encode_slight
from .asset_events import drain
from .callbacks import (
    call_back,
    call_back_for_deadline,
    call_back_for_run,
    call_back_for_sla,
    call_back_for_task,
    error_from,
)
from .context import TaskContext
from .deferral import deferral_of, resume
from .instances import DagRun, TaskInstance
from .plain_calls import PlainCall, plain_call
from .policies import apply_to_attempt
from .reports import report, report_fields
from .xcom_backend import purge_earlier_tries

if TYPE_CHECKING:
    from .observers import Observers

_SUCCESS = Ending.SUCCESS  # on Python 3.11 each use of a member is a call
_HOOK_ARGUMENTS = {"pre_execute": "tl_pre_execute_hook", "post_execute": "tl_post_execute_hook"}


class AttemptHost(Host):
    """The host of an attempt. Each executor has a subclass, which `run_attempt` tells how far it has got."""

    interruptible = False
    """True while the task's own work is running, as opposed to its callbacks."""
    observers: Observers | None = None
    """Only an attempt in a process of its own can have these. The engine tells of any other."""
    is_context_unmade = False

    def may_call_plainly(self, dag: DAG) -> bool:
        """Whether it can run an attempt of this DAG before the context is made. If so, it has `open_later`."""
        return False

    def open_later(self, make: Callable[[], TaskContext]) -> None:
        """Have the first use of `context` call this for its value."""
        raise NotImplementedError

    def begin(self, context: TaskContext) -> None:
        """Make this the running task's context."""
        self.context = context

    def end_work(self, error: BaseException | None) -> BaseException | None:
        """Clean up after the task's own work, and return the error that ended it.

        An executor that knows of a timeout or a stop returns that in place of `error`.
        """
        return error

    def finish(self, outcome: Outcome) -> None:
        """Hand in the outcome of an attempt that has nothing left to do."""
        raise NotImplementedError


async def run_attempt(dag: DAG, order: Order, host: AttemptHost) -> None:
    """Carry out an order: run the task, hand in its outcome, and run the callbacks that are then due."""
    if order.task is None:
        if order.deadline is not None:
            await call_back_for_deadline(dag, order, order.deadline, host)
        elif order.late is not None:
            await call_back_for_sla(dag, order, host)
        else:
            await call_back_for_run(dag, order, host, partial(open_context, dag, order, host=host))
        return
    if order.callbacks_only:
        context = open_context(dag, order, order.task, host)
        await call_back_for_task(context, error_from(context.ti.row), host)
        return
    task = dag.task_dict[order.task.task_id]
    call = plain_call(task, order) if host.may_call_plainly(dag) and not order.has_links else None
    if call is None:
        work = _execute(order, open_context(dag, order, order.task, host), host)
    else:
        host.open_later(partial(_make_context_for_call, dag, order, order.task, host, call))
        work = _call_plainly(task, call, host)

    outcome = None
    error = None
    try:
        host.interruptible = True
        try:
            outcome = await work
        except TaskDeferred as request:
            outcome = Outcome(Ending.DEFERRED, deferral=deferral_of(request, _context_of(host)))
        finally:
            host.interruptible = False
    except HandedOver:
        return
    except GeneratorExit:
        raise
    except BaseException as raised:  # SystemExit and KeyboardInterrupt too: they end this task alone
        error = raised
    error = host.end_work(error)
    if outcome is not None and error is None and host.is_context_unmade:
        host.finish(outcome)
        return
    context = _context_of(host)
    ti = context.ti
    task = ti.task
    if task.overwrite_rtif_after_execution:
        report_fields(task, host)
    if error is not None:
        outcome = _outcome_of(error, host)
        if outcome.ending is Ending.FAILED and isinstance(task.retry_policy, RetryPolicy):
            await call_back(apply_retry_policy, host, context, error, outcome)
        if isinstance(error, AirflowTaskTimeout | AirflowTaskTerminated) and _has_on_kill(task):
            await host.ask_async(ReportUnwound())
            await call_back(task.on_kill, host)
    assert outcome is not None
    if order.has_links and outcome.ending is not Ending.RESCHEDULED:
        await _report_links(ti, host, is_final=True)
    if task.map_index_template and ti.map_index >= 0:
        outcome.label = _label(task, context, host)
    if host.observers is not None:
        host.observers.ending(ti, outcome, error)
    if not (
        task.on_failure_callback
        or task.on_success_callback
        or task.on_retry_callback
        or task.on_skipped_callback
        or task.email
    ):
        host.finish(outcome)
        return
    row = await host.ask_async(ReportOutcome(outcome))  # The outcome is durable before any callback runs.
    if row is not None:
        ti.row = row
        await call_back_for_task(context, error, host)


async def _report_links(ti: TaskInstance, host: Host, is_final: bool) -> None:
    from .links import report_links  # most tasks have none

    await call_back(report_links, host, ti, is_final)


def _has_on_kill(task: BaseOperator) -> bool:
    return type(task).on_kill is not BaseOperator.on_kill


def open_context(dag: DAG, order: Order, row: TaskRow, host: AttemptHost) -> TaskContext:
    """Make the attempt's context, and have it be the running task's."""
    context = _make_context(dag, order, row, host)
    host.begin(context)
    return context


def _make_context(dag: DAG, order: Order, row: TaskRow, host: Host) -> TaskContext:
    """Give the attempt its own copy of the operator, which rendering and `execute` are free to change."""
    task = dag.task_dict[row.task_id].prepare_for_execution()
    ti = TaskInstance.from_row(task, row, DagRun.from_row(dag, order.run, host))
    ti.inputs = order.inputs
    ti.width = order.width
    ti.deferral = order.deferral
    return TaskContext(ti)


def _context_of(host: AttemptHost) -> TaskContext:
    return cast("TaskContext", host.context)


def _make_context_for_call(dag: DAG, order: Order, row: TaskRow, host: Host, call: PlainCall) -> TaskContext:
    """Make the context as it stands while a Python task's function runs."""
    context = _make_context(dag, order, row, host)
    vars(context.ti.task).update(op_args=call.args, op_kwargs=call.kwargs)
    context.update(call.kwargs, templates_dict=None)
    return context


async def _call_plainly(task: BaseOperator, call: PlainCall, host: AttemptHost) -> Outcome:
    """Do what `_execute` would do for a plain call."""
    if call.args or call.kwargs:
        fields = {"templates_dict": None, "op_args": call.args, "op_kwargs": call.kwargs}
        host.tell(ReportFields(capture(fields, host.settings.airflow.max_templated_field_length)))
    try:
        result = await host.resolve(vars(task)["python_callable"](*call.args, **call.kwargs))
        if result.__class__ is GeneratorType:
            result = await _drained(result, _context_of(host), host)
    except SystemExit as request:
        result = _result_of_exit(request)
    if host.is_context_unmade and not task.multiple_outputs:
        text = None if result is None else encode_slight(result, host.settings.max_xcom_bytes)
        if text is not None or result is None:
            xcoms = None if text is None else {RETURN_KEY: text}
            return Outcome(_SUCCESS, None, xcoms, host.skips, length=_length(task, result, host))
    context = _context_of(host)
    return await _conclude(context.ti.task, result, context, host)


def prepare(context: TaskContext) -> BaseOperator:
    """Give the task its index's arguments, and render its templates."""
    task = context.ti.task
    if task.tl_expansion is not None:
        arguments = task.tl_expansion.arguments(context)
        task = context.ti.task = task.tl_with_arguments(arguments)
        task.tl_given_data = arguments.data
    if "params" in task.__dict__ and task.params:
        context["params"]  # a value that breaks the task's own Param fails it, read or not
    if context.run.dag.tl_dialect.airflow == 2:
        task.params = context["params"]
    task.tl_render(context)
    return task


async def _execute(order: Order, context: TaskContext, host: AttemptHost) -> Outcome:
    """Render the task, and run it between its hooks. Return the outcome of a success, or raise."""
    task = context.ti.task
    if host.observers is not None:
        host.observers.start()
    if (policies := context.run.dag.tl_policies) is not None:
        await host.call(apply_to_attempt, policies, context, host)
        host.begin(context)
    has_xcom_backend = bool(host.settings.airflow.xcom_backend)
    if has_xcom_backend:
        await purge_earlier_tries(host)
    try:
        may_block = has_xcom_backend or has_backend(host.settings)
        if may_block and host.is_on_loop and (task.template_fields or task.tl_expansion):
            task = await host.call(prepare, context)  # A template may have to wait for a backend.
        else:
            task = prepare(context)
    except Exception as error:
        report(failed(error), host)
        raise
    if order.deferral is None:
        report_fields(task, host)
        if order.has_links:
            await _report_links(context.ti, host, is_final=False)
    else:  # The record keeps the fields that it did its work with, before it deferred.
        report(None, host)
    if host.observers is not None:
        host.observers.running(context.ti)
    if _has_hooks(task):
        await _call_hooks(_hooks(task, "pre_execute"), host, context)
    if task.on_execute_callback:
        await call_back(task.on_execute_callback, host, context)
    return await _conclude(task, await _result(task, order, context, host), context, host)


async def _conclude(task: BaseOperator, result: Any, context: TaskContext, host: AttemptHost) -> Outcome:
    """Push a task's result, run the hooks that follow it, and return the outcome."""
    task.tl_note_result(result)
    hooks = _hooks(task, "post_execute") if _has_hooks(task) else None
    if hooks and task.dag.tl_dialect.airflow == 3:  # which pushes the result only afterwards
        await _call_hooks(hooks, host, context, result)
        hooks = None
    pushed = result if task.do_xcom_push else None
    length = _length(task, pushed, host)
    if pushed is None:
        xcoms = None
    elif host.settings.airflow.xcom_backend:
        xcoms = await host.call(_encode_result, pushed, context.ti)
    else:
        xcoms = _encode_result(pushed, context.ti)
    if hooks:
        if xcoms:
            await host.ask_async(PushXComs(xcoms))
            xcoms = None
        await _call_hooks(hooks, host, context, result)
    updates = context["outlet_events"].updates() if task.outlets else None
    return Outcome(_SUCCESS, None, xcoms, host.skips, length=length, updates=updates)


async def _result(task: BaseOperator, order: Order, context: TaskContext, host: AttemptHost) -> Any:
    """Do the task's own work, or go on with it after a deferral."""
    try:
        if order.deferral is not None:
            result = await host.call(resume, task, order.deferral, context)
        else:
            if task.start_from_trigger:
                task.tl_start_from_trigger(context)
            result = await host.resolve(task.execute(context))
        return await _drained(result, context, host)
    except SystemExit as request:
        return _result_of_exit(request)


async def _drained(result: Any, context: TaskContext, host: Host) -> Any:
    """Run a generator to its end, and take what it returns for the result."""
    return await host.call(drain, result, context) if result.__class__ is GeneratorType else result


def _result_of_exit(request: SystemExit) -> None:
    """`sys.exit(0)` is a success without a result."""
    if request.code not in (None, 0):
        raise request


async def _call_hooks(
    hooks: list[Callable[..., Any]], host: Host, context: TaskContext, *result: Any
) -> None:
    for hook in hooks:
        await _drained(await host.call(hook, context, *result), context, host)


def _has_hooks(task: BaseOperator) -> bool:
    """Whether `_hooks` has anything to give. Most tasks have none, and this is quick to say so."""
    kind = type(task)
    if kind.pre_execute is not BaseOperator.pre_execute or kind.post_execute is not BaseOperator.post_execute:
        return True
    if task.tl_pre_execute_hook or task.tl_post_execute_hook:
        return True
    return "pre_execute" in task.__dict__ or "post_execute" in task.__dict__


def _hooks(task: BaseOperator, name: str) -> list[Callable[..., Any]]:
    """What is to be called as `pre_execute` or `post_execute`.

    The argument of that name is called by the base method. Airflow 3 calls it itself, even if that is overridden.
    """
    argument = getattr(task, _HOOK_ARGUMENTS[name])
    if getattr(type(task), name) is getattr(BaseOperator, name) and name not in task.__dict__:
        return [argument] if argument else []
    if argument and task.dag.tl_dialect.airflow == 3:
        setattr(task, _HOOK_ARGUMENTS[name], None)
        return [argument, getattr(task, name)]
    return [getattr(task, name)]


def _length(task: BaseOperator, result: Any, host: Host) -> int | None:
    """Count the items that the result gives a mapped task.

    This is done for every result, since an edit may have a task expand over it later.
    """
    if task.tl_mapped_by is not None:
        return None if result is None else 1
    kind: Any = result.__class__
    length = len(result) if issubclass(kind, (list, tuple, dict)) else None
    if task.tl_is_expanded_over and length is None:
        raise MappingError(
            f"Another task expands over the result of {task.task_id!r}, which must be a list or a dict, "
            f"not {'None' if result is None else f'a {kind.__name__}'}."
        )
    if task.tl_is_expanded_over and length and length > (limit := host.settings.max_map_length):
        raise MappingError(
            f"The task {task.task_id!r} returned {length:,} items to expand over, and {too_long(limit)}"
        )
    return length


def _label(task: BaseOperator, context: TaskContext, host: Host) -> str | None:
    try:
        return storable(str(task.render_template(context["map_index_template"], context)))[:250]
    except Exception as error:
        host.write(f"Its map_index_template cannot be rendered. {describe(error)}\n")
        return None


def _encode_result(result: Any, ti: TaskInstance) -> dict[str, str]:
    if not ti.task.multiple_outputs:
        return {RETURN_KEY: ti.encode(RETURN_KEY, result)}
    if not isinstance(result, Mapping):
        raise XComError(
            f"The task {ti.task_id!r} has multiple_outputs, so it must return a dict, not a {type(result).__name__}."
        )
    parts: dict[Any, Any] = {**cast("Mapping[Any, Any]", result), RETURN_KEY: result}
    return {key: ti.encode(key, value) for key, value in parts.items()}


def _outcome_of(error: BaseException, host: Host) -> Outcome:
    """Turn what the task raised into its outcome, and write a failure to its log."""
    if isinstance(error, AirflowRescheduleException):
        return Outcome(Ending.RESCHEDULED, due_at=to_micros(error.reschedule_date))
    if isinstance(error, AirflowSkipException):
        return Outcome(Ending.SKIPPED, storable(str(error)) or None)
    host.write(format_error(error))
    is_final = isinstance(error, AirflowFailException | AirflowSensorTimeout)
    ending = Ending.FATAL if is_final else Ending.FAILED
    return Outcome(ending, describe(error), timed_out=isinstance(error, AirflowTaskTimeout))
