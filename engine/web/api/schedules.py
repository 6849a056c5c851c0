"""Stored schedules, which are Tideloop's own."""

from typing import Annotated, Any

from fastapi import Depends
from msgspec import Struct
from pydantic import Field, StrictInt

from ...model.schedules import ScheduleInfo, ScheduleQuery
from ..caller import Who
from .listing import Listing, compared, patterns, ranges
from .routing import DAG, Body, Routes

routes = Routes("Stored schedules")
_Offset = Annotated[StrictInt, Field(gt=-86_400, lt=86_400)]
_SCHEDULE = DAG + "/schedules/{key:path}"
_SCHEDULES = Listing("key next_run", {"after": compared("key", ">")} | patterns("key") | ranges("next_run"))


class Schedules(Struct):
    schedules: list[ScheduleInfo]
    total_entries: int


class ScheduleBody(Body):
    cron: Annotated[str, Field(max_length=1000)]
    timezone: Annotated[str, Field(max_length=100)] | _Offset | None = None
    conf: dict[str, Any] | None = None


@routes("GET", DAG + "/schedules")
async def get_schedules(
    who: Who, dag_id: str, query: Annotated[ScheduleQuery, Depends(_SCHEDULES)]
) -> Schedules:
    """To walk through many, give the last key of each page as `after`."""
    page = await who.services.schedules.search_schedules(dag_id, query)
    return Schedules(page.items, page.total)


@routes("GET", _SCHEDULE)
async def get_schedule(who: Who, dag_id: str, key: str) -> ScheduleInfo:
    return await who.services.schedules.shown_schedule(dag_id, key)


@routes("PUT", _SCHEDULE)
async def put_schedule(who: Who, dag_id: str, key: str, body: ScheduleBody) -> ScheduleInfo:
    """Create or change a schedule. A `timezone` or a `conf` that is left out stays as it is."""
    edit = who.services.schedules.edit_schedule
    return await who.do(edit, dag_id, key, body.cron, timezone=body.timezone, conf=body.conf)


@routes("DELETE", _SCHEDULE, 204)
async def delete_schedule(who: Who, dag_id: str, key: str) -> None:
    """The runs that it has made go on."""
    await who.services.schedules.shown_schedule(dag_id, key)
    await who.do(who.services.schedules.delete_schedule, dag_id, key)
