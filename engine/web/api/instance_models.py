"""The bodies and replies of the routes for task instances."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import NAMESPACE_URL, UUID, uuid5

from msgspec import Struct
from pydantic import Field

from ...model.results import TaskDetails, seconds
from ...model.states import TaskState
from .routing import LARGEST, Body, Moment, Note, Unsupported
from .versions import DagVersion, version_of


class TaskInstance(Struct, kw_only=True):
    id: UUID
    task_id: str
    dag_id: str
    dag_run_id: str
    map_index: int
    logical_date: datetime | None
    run_after: datetime
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    state: TaskState | None
    try_number: int
    max_tries: int
    task_display_name: str
    dag_display_name: str
    pool: str
    pool_slots: int
    queue: str
    priority_weight: int
    operator: str
    operator_name: str
    executor: str | None
    note: str | None
    rendered_map_index: str | None
    rendered_fields: dict[str, Any]
    hostname: str | None
    pid: int | None
    dag_version: DagVersion | None
    executor_config: str = "{}"
    unixname: None = None
    queued_when: None = None
    scheduled_when: None = None
    trigger: None = None
    triggerer_job: None = None


class TaskInstances(Struct):
    task_instances: list[TaskInstance]
    total_entries: int


class Dependency(Struct):
    name: str
    reason: str


class Dependencies(Struct):
    dependencies: list[Dependency]


class ExtraLinks(Struct):
    extra_links: dict[str, str | None]
    total_entries: int


class InstancePatch(Body):
    new_state: Literal["success", "failed", "skipped"] | None = None
    note: Note = None
    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False


class Clear(Body):
    dry_run: bool = True
    task_ids: list[str | tuple[str, Annotated[int, Field(ge=-1, le=LARGEST)]]] | None = None
    dag_run_id: str | None = None
    start_date: Moment | None = None
    end_date: Moment | None = None
    only_failed: bool = True
    only_running: bool = False
    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False
    note: Note = None
    reset_dag_runs: Literal[True] = True
    run_on_latest_version: bool | None = None
    prevent_running_task: Unsupported = None


def instance_of(task: TaskDetails) -> TaskInstance:
    """Build the reply for a task instance, or for one of its tries."""
    spec = task.spec
    return TaskInstance(
        id=uuid5(NAMESPACE_URL, f"{task.run}/{task.task_id}/{task.map_index}/{task.try_number}"),
        task_id=task.task_id,
        dag_id=task.dag_id,
        dag_run_id=task.run_id,
        map_index=task.map_index,
        logical_date=task.logical_date,
        run_after=task.run_after,
        start_date=task.started_at,
        end_date=task.ended_at,
        duration=seconds(task),
        state=task.state,
        try_number=task.try_number,
        max_tries=task.tries_forgiven + spec.retries,
        task_display_name=spec.display_name or task.task_id,
        dag_display_name=task.dag_name,
        pool=spec.pool,
        pool_slots=spec.pool_slots,
        queue=spec.queue,
        priority_weight=spec.priority,
        operator=spec.operator,
        operator_name=spec.operator,
        executor=spec.executor,
        note=task.note,
        rendered_map_index=task.label or (str(task.map_index) if task.map_index >= 0 else None),
        rendered_fields=task.rendered_fields,
        hostname=task.hostname,
        pid=task.pid,
        dag_version=task.version and version_of(task.version, task.dag_name),
    )
