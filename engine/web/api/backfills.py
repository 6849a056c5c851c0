"""Backfills."""

import json
import re
from collections.abc import Awaitable, Callable
from datetime import date, datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException
from msgspec import Struct
from pydantic import Field, WrapValidator

from ...model.errors import BackfillEnded
from ...model.instants import maybe_datetime, to_datetime
from ...model.query_fields import (
    BackfillQuery,
)
from ...model.records import BackfillRow, BackfillState, Reprocess
from ...model.views import BackfillInfo
from ..caller import Caller, Who
from .listing import Filter, Listing, Text
from .routing import LARGEST, Body, Id, Moment, Routes

routes = Routes("Backfills")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ONE = "/backfills/{backfill_id}"
_BACKFILLS = Listing("id", {"dag_id": Filter(Text)})


class Backfill(Struct, kw_only=True):
    id: int
    dag_id: str
    dag_display_name: str
    from_date: datetime
    to_date: datetime
    dag_run_conf: dict[str, Any]
    is_paused: bool
    reprocess_behavior: str
    max_active_runs: int
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None


class Backfills(Struct):
    backfills: list[Backfill]
    total_entries: int


class Date(Struct):
    logical_date: datetime
    partition_key: None = None
    partition_date: None = None


class Dates(Struct):
    backfills: list[Date]
    total_entries: int


def _keep_day(value: object, read_moment: Callable[[object], datetime]) -> datetime | date:
    """Leave a day that has no time as a day, which the service reads in the DAG's time zone."""
    moment = read_moment(value)
    return date.fromisoformat(value) if isinstance(value, str) and _DAY.fullmatch(value) else moment


class NewBackfill(Body):
    dag_id: str
    from_date: Annotated[Moment, WrapValidator(_keep_day)]
    to_date: Annotated[Moment, WrapValidator(_keep_day)]
    run_backwards: bool = False
    dag_run_conf: dict[str, Any] | None = None
    reprocess_behavior: Literal["none", "failed", "completed"] = "none"
    max_active_runs: Annotated[int, Field(ge=1, le=LARGEST)] = 10
    run_on_latest_version: bool | None = None


@routes("GET", "/backfills")
async def list_backfills(
    who: Who, query: Annotated[BackfillQuery, Depends(_BACKFILLS)], dag_id: str | None = None
) -> Backfills:
    page = await who.services.search.search_backfills(dag_id, query)
    return Backfills([await _backfill(who, row) for row in page.items], page.total)


@routes("POST", "/backfills")
async def create_backfill(who: Who, body: NewBackfill) -> Backfill:
    """As in Airflow 3, it goes on past a failed date, and waits while its DAG is paused."""
    started = await _start(who, body, preview=False)
    return await get_backfill(who, started.id)


@routes("POST", "/backfills/dry_run")
async def create_backfill_dry_run(who: Who, body: NewBackfill) -> Dates:
    """The dates that would run."""
    dates = (await _start(who, body, preview=True)).dates
    return Dates([Date(each) for each in dates], len(dates))


@routes("GET", _ONE)
async def get_backfill(who: Who, backfill_id: Id) -> Backfill:
    await who.services.backfills.backfill_status(backfill_id)
    page = await who.services.search.search_backfills(None, BackfillQuery().having({"id": backfill_id}))
    return await _backfill(who, page.items[0])


@routes("PUT", _ONE + "/pause")
async def pause_backfill(who: Who, backfill_id: Id) -> Backfill:
    return await _change(who, who.services.backfills.pause_backfill, backfill_id)


@routes("PUT", _ONE + "/unpause")
async def unpause_backfill(who: Who, backfill_id: Id) -> Backfill:
    return await _change(who, who.services.backfills.unpause_backfill, backfill_id)


@routes("PUT", _ONE + "/cancel")
async def cancel_backfill(who: Who, backfill_id: Id) -> Backfill:
    """Its queued runs fail, and its running ones are left to finish."""
    return await _change(who, who.services.backfills.cancel_backfill, backfill_id)


async def _change(
    who: Caller, command: Callable[[int], Awaitable[BackfillInfo]], backfill_id: int
) -> Backfill:
    try:
        await who.services.backfills.require_unfinished_backfill(backfill_id)
    except BackfillEnded as error:
        raise HTTPException(409, str(error)) from None
    await who.do(command, backfill_id)
    return await get_backfill(who, backfill_id)


async def _start(who: Caller, body: NewBackfill, preview: bool) -> BackfillInfo:
    return await who.do(
        who.services.backfills.backfill,
        body.dag_id,
        body.from_date,
        body.to_date,
        conf=body.dag_run_conf,
        reprocess=body.reprocess_behavior,
        backwards=body.run_backwards,
        max_active_runs=body.max_active_runs,
        continue_on_failures=True,
        while_paused=False,
        preview=preview,
    )


async def _backfill(who: Caller, row: BackfillRow) -> Backfill:
    spec = row.spec
    dag = (await who.services.directory.dag_card(row.dag_id)).spec
    return Backfill(
        id=row.key,
        dag_id=row.dag_id,
        dag_display_name=dag.display_name or row.dag_id,
        from_date=to_datetime(spec.start),
        to_date=to_datetime(spec.end),
        dag_run_conf=json.loads(spec.conf),
        is_paused=row.state is BackfillState.PAUSED,
        reprocess_behavior=Reprocess.FAILED if spec.reprocess is Reprocess.FAILED_TASKS else spec.reprocess,
        max_active_runs=spec.max_active_runs or dag.max_active_runs,
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.ended_at or row.created_at),
        completed_at=maybe_datetime(row.ended_at),
    )
