"""Deferral: what a task leaves behind when it defers, and running the trigger that it waits on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from types import ModuleType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..authoring.operator import FAILED_TRIGGER, BaseOperator
from ..authoring.triggers import BaseTrigger, TriggerEvent
from ..model import values
from ..model.errors import (
    ENGINE_STOPPING,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    TaskAwaitingInput,
    TaskDeferralError,
    TaskDeferred,
    describe,
    format_error,
)
from ..model.instants import span
from ..model.records import Deferral, Ending, Order, Outcome
from ..model.states import InputKind
from .context import TaskContext
from .runs import DagRun
from .stand_ins import dag_named

if TYPE_CHECKING:
    from .run import AttemptHost


def deferral_of(request: TaskDeferred, context: TaskContext) -> Deferral:
    task = context.ti.task
    host = context.run.host
    if not callable(getattr(task, request.method_name, None)):
        raise TaskDeferralError(
            f"{task.task_type} defers to the method {request.method_name!r}, which it lacks."
        )
    limit = host.settings.max_xcom_bytes
    kwargs = values.encode(request.kwargs or {}, limit)
    deadline = None if request.timeout is None else host.now() + span(request.timeout)
    if isinstance(request, TaskAwaitingInput):
        kind = InputKind.SIGNAL if request.is_signal else InputKind.ANSWER
        return Deferral("", "{}", request.method_name, kwargs, deadline, awaits=kind)
    if task.execution_timeout:
        latest = (context.ti.row.started_at or 0) + span(task.execution_timeout)
        deadline = min(latest, deadline or latest)
    path, arguments = request.trigger.serialize()
    return Deferral(path, values.encode(arguments, limit), request.method_name, kwargs, deadline)


def resume(task: BaseOperator, deferral: Deferral, context: TaskContext) -> Any:
    if deferral.error is not None:
        return task.resume_execution(
            FAILED_TRIGGER, {"error": deferral.error, "timed_out": deferral.timed_out}, context
        )
    if deferral.awaits is InputKind.ANSWER:
        from ..authoring.questions import answer_event  # few tasks ask anything

        event = answer_event()
    else:
        event = values.decode(deferral.event or "null")
    arguments = values.decode(deferral.method_arguments) | {"event": event}
    return task.resume_execution(deferral.method, arguments, context)


def trigger_class(path: str, import_module: Callable[[str], ModuleType]) -> type[BaseTrigger]:
    """Import the trigger that a dotted path names."""
    module, _, name = path.rpartition(".")
    kind = getattr(import_module(module), name)
    if not (isinstance(kind, type) and issubclass(kind, BaseTrigger)):
        raise TaskDeferralError(f"{path} is not a subclass of BaseTrigger. Check what serialize() returns.")
    return kind


def loop_for(
    kind: type[BaseTrigger], host: AttemptHost
) -> Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]:
    """Return what runs a trigger's coroutines. A provider's get a loop of their own, since they block at times."""
    if any(base.__module__.startswith("airflow.providers.") for base in kind.__mro__):
        from .side_loop import SideLoop  # it imports asyncio

        return host.shared(SideLoop).run
    return host.resolve


async def run_trigger(kind: type[BaseTrigger], order: Order, host: AttemptHost) -> None:
    """Run a deferred task's trigger until its first event, clean it up, and hand in the outcome."""
    deferral = order.deferral
    assert deferral is not None
    outcome = None
    error = None
    made: list[BaseTrigger] = []
    run = loop_for(kind, host)
    try:
        host.interruptible = True
        try:
            outcome = await run(_first_event(kind, made, deferral, order, host))
        finally:
            host.interruptible = False
    except GeneratorExit:
        raise
    except BaseException as raised:
        error = raised
    error = host.end_work(error)
    is_killed = isinstance(error, AirflowTaskTerminated) and str(error) != ENGINE_STOPPING
    for trigger in made:
        steps = [trigger.on_kill, trigger.cleanup] if is_killed else [trigger.cleanup]
        for step in steps:
            try:
                await run(step())
            except Exception as raised:
                host.write(format_error(raised))
    if outcome is not None:
        host.finish(outcome)
    elif isinstance(error, AirflowTaskTerminated):
        host.finish(Outcome(Ending.WITHDRAWN))
    elif isinstance(error, AirflowTaskTimeout):
        why = f"The trigger {deferral.trigger} did not fire in time."
        host.finish(Outcome(Ending.RESUMED, deferral=replace(deferral, error=why, timed_out=True)))
    elif error is not None:
        host.write(format_error(error))
        host.finish(failed_trigger(deferral, describe(error)))


def failed_trigger(deferral: Deferral, cause: str) -> Outcome:
    """The task is resumed only to raise the error, so that its retries and callbacks apply as usual."""
    return Outcome(
        Ending.RESUMED, deferral=replace(deferral, error=f"The trigger {deferral.trigger} failed. {cause}")
    )


async def _first_event(
    kind: type[BaseTrigger], made: list[BaseTrigger], deferral: Deferral, order: Order, host: AttemptHost
) -> Outcome:
    """The trigger is made on the loop that runs it, and left in `made` to be cleaned up."""
    made.append(trigger := kind(**values.decode(deferral.trigger_arguments)))
    row = order.task
    limit = host.settings.max_xcom_bytes
    assert row is not None
    run = DagRun.from_row(dag_named(order.run.dag_id), order.run, host)
    trigger.task_instance = run.instance_of(row)
    events: Any = trigger.run()
    try:
        event = await anext(events, None)
    finally:
        await (events.aclose() if hasattr(events, "aclose") else host.resolve(events))
    if not isinstance(event, TriggerEvent):
        raise TaskDeferralError(f"Its run() must yield a TriggerEvent, and gave {event!r}.")
    if event.ending is Ending.RESUMED:
        return Outcome(Ending.RESUMED, deferral=replace(deferral, event=values.encode(event.payload, limit)))
    reason = None if event.ending is Ending.SUCCESS else f"The trigger {deferral.trigger} ended the task."
    return Outcome(
        event.ending, reason, {str(key): values.encode(value, limit) for key, value in event.xcoms.items()}
    )
