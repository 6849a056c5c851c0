"""What searches and the store's upkeep return. Searches add to `views` the details that REST and the console show."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

from .instants import SECOND, Micros, to_micros
from .specs import TaskSpec
from .states import TaskState
from .versions import VersionInfo
from .views import Fields, RunInfo, TaskInfo

T = TypeVar("T")


class Page(Struct, Generic[T]):
    items: list[T]
    total: int
    """How many items fit the query, on all its pages."""


class RunDetails(RunInfo, frozen=True, kw_only=True):
    """A run with what is known about it beyond its row. A brief search leaves `conf` and `excluded` empty."""

    key: int
    dag_name: str
    conf_text: str
    """The conf as JSON. A brief search cuts it short."""
    note: str | None
    triggered_by: tuple[str, str] | None
    """Who triggered it, and through what."""
    versions: tuple[VersionInfo, ...]
    """All that it has run with, oldest first. One that has not started has the version that it would begin on."""

    @property
    def date(self) -> datetime:
        """Its logical date, or for a run that has none the time that it became due."""
        return self.logical_date or self.run_after


class TaskDetails(TaskInfo, frozen=True, kw_only=True):
    """A task instance, or one of its tries, with what its run and its DAG say about it."""

    run: int
    """The key of its run."""
    dag_id: str
    dag_name: str
    run_id: str
    logical_date: datetime | None
    run_after: datetime
    tries_forgiven: int
    note: str | None
    spec: TaskSpec
    """As its version has it."""
    version: VersionInfo | None
    rendered_fields: dict[str, Any]

    @property
    def may_log(self) -> bool:
        """Whether its latest try is still going."""
        return self.state in (
            TaskState.RUNNING,
            TaskState.DEFERRED,
            TaskState.UP_FOR_RESCHEDULE,
            TaskState.AWAITING_INPUT,
        )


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
    """Who changed what, and when. Its fields are the store's columns, in order."""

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


def duration(item: RunInfo | TaskInfo) -> Micros | None:
    """Return how long a run or a try took, or None unless it has both started and ended."""
    if item.started_at is None or item.ended_at is None:
        return None
    return to_micros(item.ended_at) - to_micros(item.started_at)


def seconds(item: RunInfo | TaskInfo) -> float | None:
    took = duration(item)
    return None if took is None else took / SECOND


class Cleaned(Struct, Fields):
    """How many of each were deleted."""

    runs: int = 0
    logs: int = 0
    asset_events: int = 0
    backfills: int = 0
    audit_entries: int = 0
    dag_versions: int = 0


class Rotated(Struct, Fields):
    encrypted: int
    """The Variables, connections and deferred tasks that are now under the new key."""
    discarded: list[str]


class StoredState(Struct, frozen=True):
    """An entry of a task instance's state store, or of an asset's."""

    key: str
    text: str
    """Encoded as an XCom is."""
    expires_at: Micros | None
