"""What task instances leave behind: logs and XComs."""

from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Annotated, Any

import fastapi
from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct
from msgspec.structs import asdict

from ...model import values
from ...model.errors import AirflowNotFoundException
from ...model.instants import maybe_datetime, to_datetime
from ...model.query_fields import (
    XComQuery,
)
from ...model.results import FoundXCom, TaskDetails
from ..caller import Who
from ..encoding import to_json
from ..logs import LogReader, Window
from .instances import within
from .listing import Listing, Whole, equal, patterns, ranges
from .routing import TASK, Id, Index, Routes

routes = Routes("Logs and XComs")
_LOG_PAGE = 1 << 20
_WHOLE_VALUE = 1 << 30


class LogLine(Struct):
    event: str


class Log(Struct):
    content: list[LogLine]
    continuation_token: str | None


class XComEntry(Struct):
    key: str
    timestamp: datetime
    logical_date: datetime | None
    run_after: datetime
    map_index: int
    task_id: str
    dag_id: str
    run_id: str
    dag_display_name: str
    task_display_name: str


class XComValue(XComEntry):
    value: Any


class XComEntries(Struct):
    xcom_entries: list[XComEntry]
    total_entries: int


XCOMS = Listing(
    "id key dag_id run_id task_id map_index run_after",
    {
        "xcom_key": equal("key"),
        "map_index": equal("map_index", Whole),
        "map_index_filter": equal("map_index", Whole),
    }
    | patterns("xcom_key", "key")
    | patterns("run_id")
    | patterns("task_id")
    | ranges("logical_date", "run_after"),
)


@routes("GET", TASK + "/logs/{try_number}")
async def get_log(
    who: Who,
    request: Request,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    try_number: Id,
    map_index: Index = -1,
    full_content: bool = False,
    token: Annotated[int, fastapi.Query(ge=0, le=2**53)] = 0,
) -> Log | Response:
    """Up to 1 MiB, with a `continuation_token` if there is more or the try still runs.

    `full_content`, or `Accept: application/x-ndjson`, streams all that there is.
    """
    task, log = await open_log(who, (dag_id, dag_run_id), task_id, map_index, try_number)
    if request.headers.get("accept", "").startswith("application/x-ndjson"):
        lines = (
            b"".join(to_json(line) + b"\n" for line in _lines(each)) async for each in log.read_all(token)
        )
        return StreamingResponse(lines, media_type="application/x-ndjson")
    if full_content:
        return StreamingResponse(_whole_log(log, token), media_type="application/json")
    window = await log.read_from(token, _LOG_PAGE)
    may_grow = try_number == task.try_number and task.may_log
    return Log(_lines(window), str(window.end) if may_grow or window.end < window.size else None)


@routes("GET", TASK + "/xcomEntries")
async def get_xcom_entries(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, query: Annotated[XComQuery, Depends(XCOMS)]
) -> XComEntries:
    """The keys, without the values. `~` stands for any DAG, run or task."""
    page = await who.services.search.search_xcoms(await within(who, query, dag_id, dag_run_id, task_id), 0)
    return XComEntries([_xcom_entry(each) for each in page.items], page.total)


@routes("GET", TASK + "/xcomEntries/{xcom_key:path}")
async def get_xcom_entry(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    xcom_key: str,
    map_index: Index = -1,
    stringify: bool = False,
) -> XComValue:
    """The value as plain JSON: a date is its ISO text, a tuple or set a list, and an object its fields."""
    await who.services.history.require(dag_id, dag_run_id, task_id)
    query = XComQuery(limit=1).having(
        {"dag_id": dag_id, "run_id": dag_run_id, "task_id": task_id, "map_index": map_index, "key": xcom_key}
    )
    for found in (await who.services.search.search_xcoms(query, _WHOLE_VALUE)).items:
        value = values.readable(found.text)
        return XComValue(**asdict(_xcom_entry(found)), value=str(value) if stringify else value)
    raise AirflowNotFoundException(f"The task {task_id!r} has no XCom with the xcom_key {xcom_key!r:.260}.")


async def open_log(
    who: Who, run: tuple[str, str], task_id: str, map_index: int, try_number: int
) -> tuple[TaskDetails, LogReader]:
    """Find a task instance, and the log of one of its tries."""
    task = await who.services.history.find_task(run, task_id, map_index)
    logs = who.services.logs
    return task, LogReader(logs.read_log, await logs.find_log(run, task_id, try_number, map_index=map_index))


def _lines(window: Window) -> list[LogLine]:
    return list(map(LogLine, window.text.removesuffix("\n").split("\n"))) if window.text else []


async def _whole_log(log: LogReader, start: int) -> AsyncGenerator[bytes]:
    yield b'{"continuation_token":null,"content":['
    async for window in log.read_all(start):
        yield b"," * (window.start > start) + to_json(_lines(window))[1:-1]
    yield b"]}"


def _xcom_entry(found: FoundXCom) -> XComEntry:
    return XComEntry(
        key=found.key,
        timestamp=to_datetime(found.at),
        logical_date=maybe_datetime(found.logical_date),
        run_after=to_datetime(found.run_after),
        map_index=found.map_index,
        task_id=found.task_id,
        dag_id=found.dag_id,
        run_id=found.run_id,
        dag_display_name=found.dag_name,
        task_display_name=found.task_name,
    )
