"""What the Engine's methods return. Times are aware datetimes in UTC."""

import json
from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from ..model.instants import maybe_datetime, to_datetime
from ..model.records import RunRow, TaskRow
from ..model.states import RunState, RunType, TaskState


class DagInfo(Struct, frozen=True):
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


class RunInfo(Struct, frozen=True):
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


class TaskInfo(Struct, frozen=True):
    """A task instance, or one of its tries."""

    task_id: str
    map_index: int
    state: TaskState | None
    try_number: int
    started_at: datetime | None
    ended_at: datetime | None
    reason: str | None
    """Why it failed or was skipped."""

    @classmethod
    def of(cls, row: TaskRow) -> Self:
        started, ended = maybe_datetime(row.started_at), maybe_datetime(row.ended_at)
        return cls(row.task_id, row.map_index, row.state, row.try_number, started, ended, row.reason)


class Upcoming(Struct, frozen=True):
    logical_date: datetime
    data_interval_end: datetime
    run_after: datetime


class PoolInfo(Struct, frozen=True):
    name: str
    slots: int
    """-1 for no limit."""
    description: str
