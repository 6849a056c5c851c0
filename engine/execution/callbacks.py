"""Running the callbacks of a task, a run, a missed SLA or a deadline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..authoring.arguments import Callbacks, listed
from ..authoring.dag import DAG
from ..authoring.describe import RUN_CALLBACKS, TASK_CALLBACKS
from ..authoring.host import Host
from ..model.deadlines import DeadlineRow
from ..model.errors import (
    AirflowException,
    AirflowTaskTimeout,
    describe,
    format_error,
)
from ..model.logs import CALLBACKS_BEGIN
from ..model.records import Order, TaskRow
from ..model.requests.attempts import ReportCallbackFailure
from ..model.states import FAILURES, RunState, TaskState
from .context import TaskContext
from .instances import DagRun


def error_from(row: TaskRow) -> BaseException | None:
    """Stand in for the exception of an attempt that did not live to run its own callbacks."""
    if row.state is TaskState.SUCCESS or not row.reason:
        return None
    if row.timed_out:
        return AirflowTaskTimeout(row.reason.removeprefix("AirflowTaskTimeout: "))
    return AirflowException(row.reason)


async def call_back_for_task(context: TaskContext, error: BaseException | None, host: Host) -> None:
    state = context.ti.row.state
    if state is TaskState.FAILED or state is TaskState.UP_FOR_RETRY:
        context["exception"] = error
        if getattr(context.ti.task, TASK_CALLBACKS[state]):
            host.write(CALLBACKS_BEGIN)
    elif context["dag"].tl_dialect.airflow == 3:
        context["exception"] = None
    if state is not None and state in TASK_CALLBACKS:
        await call_back(getattr(context.ti.task, TASK_CALLBACKS[state]), host, context)
    if context.ti.task.tl_emails_on(state):
        from .mail.alerts import alert  # most tasks send none

        await alert(context)


async def call_back_for_run(
    dag: DAG, order: Order, host: Host, open_context: Callable[[TaskRow], TaskContext]
) -> None:
    """Run the DAG's callback for how its run ended, with the context of one of its tasks."""
    run = DagRun.from_row(dag, order.run, host)
    rows = [ti.row for ti in run.get_task_instances()]
    context: Any = {"dag": dag, "dag_run": run, "run_id": run.run_id}
    if rows:
        context = open_context(_deciding_task(rows, order.run.state))
    context["reason"] = order.run.reason
    await call_back(getattr(dag, RUN_CALLBACKS[order.run.state]), host, context)


def _deciding_task(rows: list[TaskRow], outcome: RunState) -> TaskRow:
    """The last task to end as its run did, or else the last to end at all."""
    alike = TaskState.FAILED if outcome is RunState.FAILED else TaskState.SUCCESS
    return max(rows, key=lambda row: (row.state is alike, row.state in FAILURES, row.ended_at or 0))


async def call_back_for_sla(dag: DAG, order: Order, host: Host) -> None:
    from .slas import Miss  # it imports the code for email

    miss = Miss(DagRun.from_row(dag, order.run, host), order.late or [])
    await call_back(dag.sla_miss_callback, host, *miss.arguments())
    await miss.send_email()


async def call_back_for_deadline(dag: DAG, order: Order, deadline: DeadlineRow, host: Host) -> None:
    from .deadlines import deadline_alert, deadline_time  # most DAGs have none

    job = deadline_time if deadline.due_at is None else deadline_alert
    await call_back(job, host, DagRun.from_row(dag, order.run, host), deadline)


async def call_back(callbacks: Callbacks, host: Host, *arguments: Any) -> None:
    """Call each callback. One that raises is logged, and changes nothing else."""
    for callback in listed(callbacks):
        try:
            await host.call(callback, *arguments)
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = f"The callback {getattr(callback, '__name__', callback)} failed."
            host.write(f"{failure}\n{format_error(error)}")
            host.ask(ReportCallbackFailure("callback_failed", f"{failure} {describe(error)}"))
