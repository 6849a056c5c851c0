"""The attributes of `ti`."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from ..authoring.logs import LoggingMixin
from ..authoring.operator import BaseOperator
from ..model import values
from ..model.instants import SECOND, span
from ..model.records import Deferral, TaskRow
from ..model.requests.runs import GetTaskDetails, GetTaskSpec
from ..model.states import TaskState
from .attributes import Record, always, derived
from .engine_calls import ask

if TYPE_CHECKING:
    from uuid import UUID

    from .runs import DagRun


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1

    @property
    def primary(self) -> tuple[str, str, str, int]:
        return self.dag_id, self.task_id, self.run_id, self.map_index

    @property
    def key(self) -> TaskInstanceKey:
        return self

    @property
    def reduced(self) -> TaskInstanceKey:
        return self.with_try_number(max(1, self.try_number - 1))

    def with_try_number(self, try_number: int) -> TaskInstanceKey:
        return self._replace(try_number=try_number)


class TaskRecord(Record, LoggingMixin):
    dumped_fields = (
        *("id", "task_id", "dag_id", "run_id", "try_number", "map_index", "hostname", "context_carrier"),
        *("queue", "task", "max_tries", "start_date", "end_date", "state", "is_mapped", "rendered_map_index"),
        "sentry_integration",
    )
    task: BaseOperator
    row: TaskRow
    dag_run: DagRun
    inputs: dict[Any, str] | None = None
    """XCom values that came with the order."""
    width: int | None = None
    """How many instances its task has, if that is mapped."""
    deferral: Deferral | None = None
    """Set when the attempt resumes after a trigger."""
    policy_variables: dict[str, str] | None = None
    """What the policy `get_airflow_context_vars` adds to its environment."""

    task_id = derived(lambda ti: ti.row.task_id)
    map_index = derived(lambda ti: ti.row.map_index)
    state = derived(lambda ti: ti.row.state)
    try_number = derived(lambda ti: ti.row.try_number)
    prev_attempted_tries = derived(lambda ti: ti.try_number)
    next_try_number = derived(lambda ti: ti.try_number + 1)
    max_tries = derived(lambda ti: ti.row.tries_forgiven + ti.task.retries)
    start_date = derived(lambda ti: ti.dag_run.date_at(ti.row.started_at))
    end_date = derived(lambda ti: ti.dag_run.date_at(ti.row.ended_at))
    queued_dttm = derived(lambda ti: ti.start_date)
    updated_at = derived(lambda ti: ti.end_date or ti.start_date or ti.dag_run.queued_at)
    key = derived(lambda ti: TaskInstanceKey(ti.dag_id, ti.task_id, ti.run_id, ti.try_number, ti.map_index))
    stats_tags = derived(lambda ti: {"dag_id": ti.dag_id, "task_id": ti.task_id})
    next_method = derived(lambda ti: ti.deferral and ti.deferral.method)
    next_kwargs = derived(lambda ti: ti.deferral and values.decode(ti.deferral.method_arguments))

    dag_id = derived(lambda ti: ti.dag_run.dag_id)
    run_id = derived(lambda ti: ti.dag_run.run_id)
    logical_date = derived(lambda ti: ti.dag_run.logical_date)
    execution_date = derived(lambda ti: ti.dag_run.execution_date)
    dag_model = derived(lambda ti: ti.dag_run.dag_model)
    test_mode = derived(lambda ti: ti.dag_run.host.test_mode)

    operator = derived(lambda ti: ti.task.task_type)
    operator_name = derived(lambda ti: ti.task.operator_name)
    custom_operator_name = derived(lambda ti: getattr(ti.task, "custom_operator_name", None))
    task_display_name = derived(lambda ti: ti.task.task_display_name or ti.task_id)
    is_mapped = derived(lambda ti: ti.task.tl_mapped_by == ti.task_id)
    pool = derived(lambda ti: ti.task.pool)
    pool_slots = derived(lambda ti: ti.task.pool_slots)
    queue = derived(lambda ti: ti.task.queue)
    executor = derived(lambda ti: ti.task.executor)
    executor_config = derived(lambda ti: dict[str, Any](ti.task.executor_config or {}))

    hostname = derived(lambda ti: os.uname().nodename if ti.try_number else "")
    pid = derived(lambda ti: os.getpid() if ti.is_own else None)
    raw = derived(lambda ti: ti.is_own)
    job_id = derived(lambda ti: ti.id.int % 2**31 if ti.try_number else None)
    unixname = derived(lambda _: import_module("getpass").getuser())
    mark_success_url = derived(lambda ti: ti.log_url)

    queued_by_job_id = always(None)
    external_executor_id = always(None)
    trigger_id = always(None)
    trigger_timeout = always(None)
    run_as_user = always(None)
    context_carrier = always(None)
    is_trigger_log_context = always(False)
    sentry_integration = always("")

    @derived
    def id(self) -> UUID:
        """The same for as long as the try lasts."""
        uuid = import_module("uuid")
        return uuid.uuid5(uuid.NAMESPACE_OID, f"{tuple(self.key)} {self.dag_run.row.queued_at}")

    @derived
    def rendered_map_index(self) -> str | None:
        """Airflow 3 has it from the start of the attempt, if its template needs nothing that the task sets."""
        context = self.dag_run.host.context
        if self.row.label is not None or self.dag_run.dag.tl_dialect.airflow != 3:
            return self.row.label
        if context is not None and self.is_own and self.map_index >= 0 and self.task.map_index_template:
            with suppress(Exception):
                return str(self.task.render_template(context["map_index_template"], context))
        return None

    @derived
    def duration(self) -> float | None:
        if self.row.started_at is None or self.row.ended_at is None:
            return None
        return (self.row.ended_at - self.row.started_at) / SECOND

    @derived
    def priority_weight(self) -> int:
        """With the weights that its `weight_rule` adds."""
        spec = self.dag_run.host.ask(GetTaskSpec(self.dag_id, self.task_id))
        return spec.priority

    @derived
    def note(self) -> str | None:
        if not self.dag_run.is_saved:
            return None
        return ask(GetTaskDetails(*self.dag_run.names, self.task_id, self.map_index)).note

    @derived
    def log_url(self) -> str:
        dag, run, task = (quote(part, safe="") for part in (self.dag_id, self.run_id, self.task_id))
        mapped = f"/mapped/{self.map_index}" if self.map_index >= 0 else ""
        base = self.dag_run.host.settings.base_url.rstrip("/")
        return f"{base}/dags/{dag}/runs/{run}/tasks/{task}{mapped}?try_number={self.try_number}"

    @property
    def is_own(self) -> bool:
        """Whether this is the task instance whose attempt or callback is running, or another object for it."""
        context = self.dag_run.host.context
        own = None if context is None else context.get("ti")
        return own is self or (isinstance(own, TaskRecord) and own.key.primary == self.key.primary)

    def stored_row(self) -> TaskRow | None:
        rows = self.dag_run.task_rows(self.task_id)
        return next((row for row in rows if row.map_index == self.map_index), None)

    # Retries

    def is_eligible_to_retry(self) -> bool:
        return bool(self.task.retries) and self.try_number <= self.max_tries

    def next_retry_datetime(self) -> datetime | None:
        """When the engine will retry it; or, if it will not, its end and one `retry_delay`."""
        row = self.stored_row() or self.row
        if row.state is TaskState.UP_FOR_RETRY and row.due_at is not None:
            return self.dag_run.date_at(row.due_at)
        ended_at = row.ended_at or self.dag_run.host.now()
        return self.dag_run.date_at(ended_at + span(self.task.retry_delay))

    def ready_for_retry(self) -> bool:
        row = self.stored_row() or self.row
        return row.state is TaskState.UP_FOR_RETRY and (row.due_at or 0) < self.dag_run.host.now()

    @property
    def is_premature(self) -> bool:
        return self.state == TaskState.UP_FOR_RETRY and not self.ready_for_retry()

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.row.name} {self.run_id} [{self.state}]>"
