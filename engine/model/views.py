"""What the Engine's methods return, and what every reader sees of a run or a task. Times are aware, in UTC."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import asdict

from .backfills import backfill_outcome, not_run
from .instants import maybe_datetime, to_datetime
from .records import BackfillRow, BackfillState, RunRow, TaskRow
from .states import RunState, RunType, TaskState


class Fields:
    """Lets `dict()` take a struct, as web frameworks do with what an endpoint returns."""

    __slots__ = ()

    def __iter__(self: Any) -> Iterator[tuple[str, Any]]:
        return iter(asdict(self).items())


class DagInfo(Struct, Fields, frozen=True):
    dag_id: str
    fileloc: str
    is_paused: bool
    is_loaded: bool
    schedule: str
    dialect: str
    catchup: bool
    description: str | None
    owners: tuple[str, ...]
    tags: tuple[str, ...]
    warnings: tuple[str, ...]
    start_date: datetime | None
    end_date: datetime | None
    max_active_runs: int
    max_active_tasks: int
    max_consecutive_failed_dag_runs: int


class RunInfo(Struct, Fields, frozen=True):
    dag_id: str
    run_id: str
    run_type: RunType
    state: RunState
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    run_after: datetime
    queued_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    conf: dict[str, Any]
    reason: str | None
    excluded: tuple[str, ...]
    """The tasks that are no part of this run, because of their own dates, or a backfill or a clear left them out."""
    dag_version: int | None = None
    """The version of its DAG that it was last worked on with. None until it starts, or if none was kept."""

    @classmethod
    def of(cls, row: RunRow, **details: Any) -> Self:
        """Make the view of a stored run. `details` are the fields that a subclass adds."""
        return cls(
            dag_id=row.dag_id,
            run_id=row.run_id,
            run_type=row.run_type,
            state=row.state,
            logical_date=maybe_datetime(row.logical_date),
            data_interval_start=maybe_datetime(row.interval_start),
            data_interval_end=maybe_datetime(row.interval_end),
            run_after=to_datetime(row.run_after),
            queued_at=to_datetime(row.queued_at),
            started_at=maybe_datetime(row.started_at),
            ended_at=maybe_datetime(row.ended_at),
            conf={} if row.conf == "{}" else json.loads(row.conf),
            reason=row.reason,
            excluded=tuple(row.excluded or ()),
            dag_version=row.version,
            **details,
        )


class TaskInfo(Struct, Fields, frozen=True):
    """A task instance, or one of its tries."""

    task_id: str
    map_index: int
    state: TaskState | None
    try_number: int
    started_at: datetime | None
    ended_at: datetime | None
    reason: str | None
    """Why it failed or was skipped."""
    label: str | None = None
    """Its `map_index_template`, rendered."""
    dag_version: int | None = None
    """The version of its DAG that the try ran."""
    hostname: str | None = None
    pid: int | None = None

    @classmethod
    def of(cls, row: TaskRow, **details: Any) -> Self:
        """Make the view of a stored task instance. `details` are the fields that a subclass adds."""
        return cls(
            task_id=row.task_id,
            map_index=row.map_index,
            state=row.state,
            try_number=row.try_number,
            started_at=maybe_datetime(row.started_at),
            ended_at=maybe_datetime(row.ended_at),
            reason=row.reason,
            label=row.label,
            dag_version=row.version,
            **details,
        )


class Upcoming(Struct, Fields, frozen=True):
    """A run that a DAG's timetable will ask for, or one of its stored schedules, whose runs have only a `run_after`."""

    logical_date: datetime | None
    data_interval_end: datetime | None
    run_after: datetime


class PoolInfo(Struct, Fields, frozen=True):
    name: str
    slots: int
    """-1 for no limit."""
    description: str
    occupied: int = 0
    rate: float | None = None
    """How many starts and pokes it allows a second. None for any number."""


class TaskRef(Struct, Fields, frozen=True, gc=False):
    """A task instance that a clear or a mark changes or sets going, with the state that it had."""

    dag_id: str
    run_id: str
    task_id: str
    state: TaskState | None
    map_index: int = -1
    becomes: TaskState | None = None
    """The state that it is marked with. With None, it is to run."""
    is_paused: bool = False
    """Its DAG is paused, so nothing runs until that is unpaused."""


class Failure(Struct, Fields, frozen=True):
    """A failed run of a backfill, and the task that made it fail."""

    run_id: str
    task_id: str | None
    reason: str | None


class BackfillInfo(Struct, Fields, frozen=True):
    id: int
    dag_id: str
    state: BackfillState
    start: datetime
    end: datetime
    total: int
    """The dates in its range. The next four count those that it has dealt with."""
    succeeded: int
    failed: int
    already_done: int
    already_failed: int
    created_at: datetime
    ended_at: datetime | None
    reason: str | None
    failures: tuple[Failure, ...] = ()
    dates: tuple[datetime, ...] = ()
    under_way: int = 0
    """Its runs that are queued or running."""
    not_run: int = 0
    """The dates that it has not come to."""

    @classmethod
    def of(cls, row: BackfillRow, failures: Iterable[Failure] = (), dates: Iterable[datetime] = ()) -> Self:
        row = backfill_outcome(row)
        return cls(
            id=row.key,
            dag_id=row.dag_id,
            state=row.state,
            start=to_datetime(row.spec.start),
            end=to_datetime(row.spec.end),
            total=row.total,
            succeeded=row.succeeded,
            failed=row.failed,
            already_done=row.already_done,
            already_failed=row.already_failed,
            created_at=to_datetime(row.created_at),
            ended_at=maybe_datetime(row.ended_at),
            reason=row.reason,
            failures=tuple(failures),
            dates=tuple(dates),
            under_way=row.under_way,
            not_run=not_run(row),
        )


class GraphInfo(Struct, Fields, frozen=True):
    operators: dict[str, str]
    """The kind of each task, by its id."""
    edges: list[tuple[str, str, str | None]]
    """Each edge's two ends and its label."""
    groups: dict[str, tuple[str, ...]]
