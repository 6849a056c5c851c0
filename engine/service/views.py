"""What the Engine's methods return. Times are aware datetimes in UTC."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from ..model.instants import maybe_datetime, to_datetime
from ..model.records import BackfillRow, BackfillState, RunRow, TaskRow
from ..model.results import Fields
from ..model.states import RunState, RunType, TaskState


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
    """The tasks that are no part of this run, because its date lies outside theirs."""

    @classmethod
    def of(cls, row: RunRow) -> Self:
        return cls(
            row.dag_id,
            row.run_id,
            row.run_type,
            row.state,
            maybe_datetime(row.logical_date),
            maybe_datetime(row.interval_start),
            maybe_datetime(row.interval_end),
            to_datetime(row.run_after),
            to_datetime(row.queued_at),
            maybe_datetime(row.started_at),
            maybe_datetime(row.ended_at),
            json.loads(row.conf),
            row.reason,
            tuple(row.excluded or ()),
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

    @classmethod
    def of(cls, row: TaskRow) -> Self:
        started, ended = maybe_datetime(row.started_at), maybe_datetime(row.ended_at)
        return cls(
            row.task_id, row.map_index, row.state, row.try_number, started, ended, row.reason, row.label
        )


class Upcoming(Struct, Fields, frozen=True):
    logical_date: datetime
    data_interval_end: datetime
    run_after: datetime


class PoolInfo(Struct, Fields, frozen=True):
    name: str
    slots: int
    """-1 for no limit."""
    description: str
    occupied: int = 0


class TaskRef(Struct, Fields, frozen=True, gc=False):
    """A task instance that a clear or a mark changes, with the state that it had."""

    dag_id: str
    run_id: str
    task_id: str
    state: TaskState | None
    map_index: int = -1

    @classmethod
    def of(cls, run: RunRow, task: TaskRow) -> Self:
        return cls(run.dag_id, run.run_id, task.task_id, task.state, task.map_index)


class Failure(Struct, Fields, frozen=True):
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

    @classmethod
    def of(cls, row: BackfillRow, failures: Iterable[Failure] = (), dates: Iterable[datetime] = ()) -> Self:
        span = to_datetime(row.spec.start), to_datetime(row.spec.end)
        counts = row.total, row.succeeded, row.failed, row.already_done, row.already_failed
        times = to_datetime(row.created_at), maybe_datetime(row.ended_at)
        return cls(
            row.key, row.dag_id, row.state, *span, *counts, *times, row.reason, tuple(failures), tuple(dates)
        )


class GraphInfo(Struct, Fields, frozen=True):
    operators: dict[str, str]
    """The kind of each task, by its id."""
    edges: list[tuple[str, str, str | None]]
    """Each edge's two ends and its label."""
    groups: dict[str, tuple[str, ...]]
