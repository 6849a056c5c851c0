"""The views of one run, and of one of its task instances."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from markupsafe import Markup, escape

from ...model import values
from ...model.errors import AirflowNotFoundException
from ...model.query_fields import (
    TaskQuery,
    XComQuery,
)
from ...model.states import FINISHED
from ...model.summaries import NO_STATE
from ..api.instances import OfTasks
from ..encoding import to_json
from ..logs import LogReader
from .live import STREAM_LIFE, event_stream
from .view import Live, PageNumber, Still, View, Words, paged
from .wording import size

router = APIRouter(prefix="/dags/{dag_id}/runs/{run_id}")
Page = Callable[..., Awaitable[Response]]
Offset = Annotated[int | None, fastapi.Query(ge=0, le=2**53)]
_WINDOW = 1 << 17
_LINES = 1000
_POLL = 0.25
_SHOWN_VALUE = 20_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SEVERITY = re.compile(
    r"\b(ERROR|CRITICAL|FATAL)\b|^(Traceback|[\w.]*(?:Error|Exception|Timeout)\b)|\b(WARN(?:ING)?)\b"
)


class Instance:
    """The task instance that a path names."""

    def __init__(self, request: Request) -> None:
        names = request.path_params
        self.run: tuple[str, str] = names["dag_id"], names["run_id"]
        self.task_id: str = names["task_id"]
        index = names.get("index", "-1")
        if not re.fullmatch(r"-1|[0-9]{1,9}", index):
            raise AirflowNotFoundException(f"There is no map index {index!r:.40}.")
        self.index = int(index)

    async def header(self, view: View) -> dict[str, Any]:
        """Read what the top of each of its tabs shows."""
        services = view.services
        run = await services.history.run_record(self.run)
        task = await services.history.find_task(self.run, self.task_id, self.index)
        is_waiting = task.state not in FINISHED
        why = (
            await services.why.why_task(self.run, self.task_id, map_index=self.index) if is_waiting else None
        )
        return {"run": run, "task": task, "why": why}

    def narrow(self, query: OfTasks) -> OfTasks:
        return query.having({"dag_id": self.run[0], "run_id": self.run[1], "task_id": self.task_id})

    async def log(self, view: View, try_number: int | None) -> LogReader:
        logs = view.services.logs
        key = await logs.find_log(self.run, self.task_id, try_number, map_index=self.index)
        return LogReader(logs.read_log, key)


async def _instance(request: Request) -> Instance:
    return Instance(request)


NamedInstance = Annotated[Instance, Depends(_instance)]


def task_route(tab: str) -> Callable[[Page], Page]:
    """Route a tab of a task instance's page, both with a map index and without."""

    def add(handler: Page) -> Page:
        router.get("/tasks/{task_id}" + tab)(handler)
        return router.get("/tasks/{task_id}/mapped/{index}" + tab)(handler)

    return add


@router.get("")
async def run_page(view: Live, dag_id: str, run_id: str, state: Words = "", page: PageNumber = 1) -> Response:
    services = view.services
    run = await view.services.history.run_record((dag_id, run_id))
    tasks = TaskQuery().having({"dag_id": dag_id, "run_id": run_id}).sorted_by("start_order")
    query = paged(_in_state(tasks, state), page, size=100)
    [column] = await services.overview.columns([run.key])
    counts = Counter(each for name, each in column.states.items() if name not in column.counts)
    for each in column.counts.values():
        counts.update(each)
    log = LogReader(services.logs.read_log, await services.logs.find_log((dag_id, run_id), None))
    callbacks = await log.read_before(None, _WINDOW, _LINES)
    return view.page(
        "run",
        run=run,
        conf=_pretty(run.conf_text, len(run.conf_text)),
        found=await services.history.search_tasks(query),
        query=query,
        counts=counts,
        state=state,
        failure=(await services.overview.first_failures([run.key])).get(run.key),
        callbacks=log_markup(callbacks.text),
    )


@task_route("")
async def log_page(
    view: Live,
    named: NamedInstance,
    try_number: Offset = None,
    before: Offset = None,
    after: Offset = None,
    state: Words = "",
    page: PageNumber = 1,
) -> Response:
    """Show a part of a try's log, or list the instances of a mapped task."""
    services = view.services
    run = await services.history.run_record(named.run)
    if named.index < 0:
        await services.history.require(*named.run, named.task_id)
        [column] = await services.overview.columns([run.key], [named.task_id])
        if counts := column.counts.get(named.task_id):
            tasks = named.narrow(TaskQuery()).sorted_by("map_index")
            query = paged(_in_state(tasks, state), page, size=100)
            found = await services.history.search_tasks(query)
            values = {"task_id": named.task_id, "whole": column.states[named.task_id], "counts": counts}
            return view.page("mapped", run=run, found=found, query=query, state=state, **values)
    header = await named.header(view)
    tries = await services.history.find_tries(named.run, named.task_id, named.index)
    chosen = try_number or max((each.try_number for each in tries), default=0)
    log = await named.log(view, chosen or None)
    if after is None:
        window = await log.read_before(before, _WINDOW, _LINES)
    else:
        window = await log.read_from(after, _WINDOW)
    attempt = next((each for each in tries if each.try_number == chosen), None)
    values = {
        "tries": tries,
        "chosen": chosen,
        "attempt": attempt,
        "is_tail": before is None and after is None,
    }
    return view.page("log", window=window, text=log_markup(window.text), **values, **header)


@task_route("/log.txt")
async def log_download(view: Still, named: NamedInstance, try_number: Offset = None) -> Response:
    log = await named.log(view, try_number)
    chunks = (window.text.encode() async for window in log.read_all())
    saved = {"Content-Disposition": 'attachment; filename="task.log"'}
    return StreamingResponse(chunks, media_type="text/plain", headers=saved)


@task_route("/log.events")
async def log_events(
    view: Still, named: NamedInstance, try_number: Offset = None, since: Offset = 0
) -> Response:
    """Stream what is added to a log. A reader who falls behind skips ahead, so nothing is kept for them."""
    log = await named.log(view, try_number)
    resumed = view.request.headers.get("last-event-id", "")
    offset = int(resumed) if re.fullmatch("[0-9]{1,15}", resumed) else since or 0

    async def additions() -> AsyncGenerator[bytes]:
        nonlocal offset
        yield b"retry: 200\n\n"
        ends = time.monotonic() + STREAM_LIFE
        while time.monotonic() < ends and await view.services.events.revision():
            window = await log.read_from(offset, _WINDOW)
            gap = Markup()
            if window.end < window.size or window.text.count("\n") > _LINES:
                window = await log.read_before(None, _WINDOW // 4, _LINES // 4)
                gap = Markup('<span class="skipped">\n… {} skipped …\n</span>').format(
                    size(max(0, window.start - offset))
                )
            if window.text:
                offset = window.end
                yield b"id: %d\ndata: %b\n\n" % (offset, to_json(str(gap + log_markup(window.text))))
            await asyncio.sleep(_POLL)

    return event_stream(additions())


@task_route("/rendered")
async def rendered_page(view: Still, named: NamedInstance) -> Response:
    """Show the templated fields. The page does not refresh itself, since rendering runs the DAG's file."""
    header = await named.header(view)
    return view.page(
        "rendered",
        rendered=await view.services.rendering.rendered_fields(named.run, named.task_id, named.index),
        **header,
    )


@task_route("/xcom")
async def xcom_page(view: Live, named: NamedInstance, page: PageNumber = 1) -> Response:
    header = await named.header(view)
    xcoms = named.narrow(XComQuery()).having({"map_index": named.index})
    query = paged(xcoms.sorted_by("key"), page)
    found = await view.services.search.search_xcoms(query, _SHOWN_VALUE)
    entries = [(each, _pretty(each.text, each.size)) for each in found.items]
    return view.page("xcom", found=found, query=query, entries=entries, **header)


@task_route("/details")
async def details_page(view: Live, named: NamedInstance) -> Response:
    header = await named.header(view)
    return view.page(
        "task_details",
        tries=await view.services.history.find_tries(named.run, named.task_id, named.index),
        **header,
    )


def log_markup(text: str) -> Markup:
    """Wrap each line of a log in a span, marked if it reports an error or a warning."""
    spans: list[str] = []
    for line in str(escape(_COLOURS.sub("", text))).splitlines(keepends=True):
        found = _SEVERITY.search(line, 0, 200)
        if found is None:
            spans.append(f"<span>{line}</span>")
        else:
            kind = "warning" if found[3] else "error"
            spans.append(f'<span class="{kind}">{line}</span>')
    return Markup("".join(spans))


def _in_state(query: TaskQuery, state: str) -> TaskQuery:
    if not state:
        return query
    return query.also("state", "in", [None if state == NO_STATE else state])


def _pretty(text: str, whole_length: int) -> str:
    """Format a stored value for reading. `text` may be only the start of it."""
    if (preview := values.preview(text)) is not None:
        return preview
    if whole_length > _SHOWN_VALUE:
        return (
            f"{text[:_SHOWN_VALUE]}\n… cut short, from {whole_length:,} characters. The API gives all of it."
        )
    with suppress(RecursionError):
        value = values.readable(text)
        return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return text
