"""Schedules that are stored as data. A DAG may have any number, each under a key of its own."""

import json
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from .instants import Micros, to_datetime
from .query import Query
from .views import Fields

ScheduleField = Literal["dag_id", "key", "next_run"]
ScheduleQuery = Query[ScheduleField]


class ScheduleRow(NamedTuple):
    dag_id: str
    key: str
    cron: str
    timezone: str | int
    conf: str
    due_at: Micros | None
    """Its first tick that has not been dealt with. None after the last one."""
    since: Micros
    """What the clock said when `due_at` was worked out."""


class ScheduleInfo(Struct, Fields, frozen=True):
    dag_id: str
    key: str
    cron: str
    timezone: str | int
    """A zone's name, or an offset in seconds."""
    conf: dict[str, Any]
    next_run: datetime | None

    @classmethod
    def of(cls, row: ScheduleRow) -> Self:
        next_run = None if row.due_at is None else to_datetime(row.due_at)
        return cls(row.dag_id, row.key, row.cron, row.timezone, json.loads(row.conf), next_run)
