"""The rows that searches of the store return. Their fields are the queries' columns, in order."""

from msgspec import Struct

from .instants import SECOND, Micros
from .specs import TaskSpec
from .states import RunState, RunType, TaskState
from .views import Fields as Fields


class FoundRun(Struct, array_like=True, gc=False):
    key: int
    dag_id: str
    run_id: str
    run_type: RunType
    state: RunState
    logical_date: Micros | None
    interval_start: Micros | None
    interval_end: Micros | None
    run_after: Micros
    queued_at: Micros
    started_at: Micros | None
    ended_at: Micros | None
    reason: str | None
    conf: str = "{}"
    """As JSON. A brief search cuts it short."""
    note: str | None = None
    triggered_by: tuple[str, str] | None = None
    """Who, and through what."""
    dag_name: str = ""

    @property
    def date(self) -> Micros:
        return self.run_after if self.logical_date is None else self.logical_date


class FoundTask(Struct, array_like=True, gc=False):
    """A task instance, or one of its tries."""

    run: int
    dag_id: str
    run_id: str
    logical_date: Micros | None
    run_after: Micros
    task_id: str
    map_index: int
    state: TaskState | None
    try_number: int
    tries_forgiven: int
    started_at: Micros | None
    ended_at: Micros | None
    reason: str | None
    label: str | None
    note: str | None
    dag_name: str = ""
    spec: TaskSpec = TaskSpec("")

    @property
    def may_log(self) -> bool:
        """Whether its latest try is still going."""
        return self.state in (TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE)


class FoundXCom(Struct, array_like=True, gc=False):
    dag_id: str
    run_id: str
    logical_date: Micros | None
    run_after: Micros
    task_id: str
    map_index: int
    key: str
    at: Micros
    """When its task ended, or else started."""
    size: int
    text: str
    """As much of the encoded value as was asked for."""
    dag_name: str = ""
    task_name: str = ""


class AuditEntry(Struct, array_like=True, gc=False):
    """An entry of the audit log."""

    key: int
    at: Micros
    owner: str
    via: str
    event: str
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    detail: str
    """A JSON object."""


Deed = AuditEntry


def duration(item: FoundRun | FoundTask) -> Micros | None:
    return None if item.started_at is None or item.ended_at is None else item.ended_at - item.started_at


def seconds(item: FoundRun | FoundTask) -> float | None:
    return None if (took := duration(item)) is None else took / SECOND
