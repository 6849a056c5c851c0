"""The views of one run, and of one of its task instances."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from ...model import values
from ...model.errors import AirflowNotFoundException
from ...model.inputs import QuestionQuery
from ...model.query import select
from ...model.query_fields import TaskField, TaskQuery, XComField
from ...model.results import duration
from ...model.states import FINISHED, TaskState
from ...model.summaries import NO_STATE
from ..api.instances import OfTasks
from ..encoding import json_reply
from ..logs import LogReader
from .log_text import LINES, WINDOW, read_additions, read_failure
from .tables import Asked, Columns
from .view import Live, Still, View, Words

router = APIRouter(prefix="/dags/{dag_id}/runs/{run_id}")
Page = Callable[..., Awaitable[Response]]
Offset = Annotated[int | None, fastapi.Query(ge=0, le=2**53)]
_SHOWN_VALUE = 20_000
_TASK_SORTS: dict[str, TaskField] = {
    "Task": "task_id",
    "State": "state",
    "Try": "try_number",
    "Start": "start_order",
    "Duration": "duration",
}
_TASKS = Columns[TaskField]("task_id", _TASK_SORTS, "start_order", page_size=100)
_MAPPED = Columns[TaskField]("map_index", {**_TASK_SORTS, "Task": "map_index"}, "map_index", page_size=100)
_TRIES = Columns(
    "reason",
    {
        "Try": "try_number",
        "State": "state",
        "Start": "started_at",
        "Duration": "duration",
        "Host": "hostname",
    },
    "-try_number",
)
_XCOMS = Columns[XComField]("key", {"Key": "key"}, "key")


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
        links = await services.rendering.extra_links(
            self.run, self.task_id, map_index=self.index, kept_only=True
        )
        question = self.narrow(QuestionQuery()).having({"map_index": self.index, "is_latest": True})
        return {
            "run": run,
            "task": task,
            "why": why,
            "links": {name: url for name, url in links.items() if url},
            "has_asked": (await services.inputs.search_questions(question)).total,
        }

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
async def run_page(view: Live, dag_id: str, run_id: str, asked: Asked, state: Words = "") -> Response:
    services = view.services
    run = await view.services.history.run_record((dag_id, run_id))
    table = asked.of(_TASKS)
    query = _in_state(table.query.having({"dag_id": dag_id, "run_id": run_id}), state)
    [column] = await services.overview.columns([run.key])
    counts = Counter(each for name, each in column.states.items() if name not in column.counts)
    for each in column.counts.values():
        counts.update(each)
    log = LogReader(services.logs.read_log, await services.logs.find_log((dag_id, run_id), None))
    callbacks = await log.read_before(None, WINDOW, LINES)
    return view.page(
        "run",
        run=run,
        conf=_pretty(run.conf_text, len(run.conf_text)),
        found=await services.history.search_tasks(query),
        table=table,
        counts=counts,
        state=state,
        failure=(await services.overview.first_failures([run.key])).get(run.key),
        deadlines=await services.history.deadlines((dag_id, run_id)),
        callbacks=callbacks.text,
    )


@task_route("")
async def log_page(
    view: Live,
    named: NamedInstance,
    asked: Asked,
    try_number: Offset = None,
    before: Offset = None,
    after: Offset = None,
    state: Words = "",
) -> Response:
    """Show a part of a try's log, or list the instances of a mapped task."""
    services = view.services
    run = await services.history.run_record(named.run)
    if named.index < 0:
        await services.history.require(*named.run, named.task_id)
        [column] = await services.overview.columns([run.key], [named.task_id])
        if counts := column.counts.get(named.task_id):
            table = asked.of(_MAPPED)
            found = await services.history.search_tasks(_in_state(named.narrow(table.query), state))
            values = {"task_id": named.task_id, "whole": column.states[named.task_id], "counts": counts}
            is_waiting = not counts.keys() <= FINISHED
            why = await services.why.why_task(named.run, named.task_id) if is_waiting else None
            return view.page("mapped", why=why, run=run, found=found, table=table, state=state, **values)
    header = await named.header(view)
    tries = await services.history.find_tries(named.run, named.task_id, named.index)
    chosen = try_number or max((each.try_number for each in tries), default=0)
    log = await named.log(view, chosen or None)
    attempt = next((each for each in tries if each.try_number == chosen), None)
    is_tail = before is None and after is None
    callbacks = None
    if after is not None:
        window = await log.read_from(after, WINDOW)
    elif is_tail and attempt and attempt.state in (TaskState.FAILED, TaskState.UP_FOR_RETRY):
        window, callbacks = await read_failure(log)
    else:
        window = await log.read_before(before, WINDOW, LINES)
    values = {"tries": tries, "chosen": chosen, "attempt": attempt, "is_tail": is_tail}
    return view.page("log", window=window, callbacks=callbacks, **values, **header)


@task_route("/log.txt")
async def log_download(view: Still, named: NamedInstance, try_number: Offset = None) -> Response:
    log = await named.log(view, try_number)
    chunks = (window.text.encode() async for window in log.read_all())
    saved = {"Content-Disposition": 'attachment; filename="task.log"'}
    return StreamingResponse(chunks, media_type="text/plain", headers=saved)


@task_route("/log.more")
async def log_additions(
    view: Still, named: NamedInstance, try_number: Offset = None, since: Offset = 0
) -> Response:
    """Give what has been added to a log. A page asks again and again, so that it holds no connection."""
    markup, end = await read_additions(await named.log(view, try_number), since or 0, view.when)
    return json_reply({"markup": str(markup), "end": end})


@task_route("/rendered")
async def rendered_page(
    view: Still, named: NamedInstance, try_number: Offset = None, preview: bool = False
) -> Response:
    """Show what a try ran with, or a preview. The page does not refresh itself, since a preview runs the DAG's file."""
    services = view.services
    header = await named.header(view)
    rendered = await services.rendering.rendered_fields(
        named.run, named.task_id, try_number, map_index=named.index, preview=preview
    )
    tries = await services.history.find_tries(named.run, named.task_id, named.index)
    return view.page("rendered", rendered=rendered, tries=tries, **header)


@task_route("/xcom")
async def xcom_page(view: Live, named: NamedInstance, asked: Asked) -> Response:
    header = await named.header(view)
    table = asked.of(_XCOMS)
    query = named.narrow(table.query).having({"map_index": named.index})
    found = await view.services.search.search_xcoms(query, _SHOWN_VALUE)
    entries = [(each, values.type_name(each.text), _pretty(each.text, each.size)) for each in found.items]
    return view.page("xcom", found=found, table=table, entries=entries, **header)


@task_route("/details")
async def details_page(view: Live, named: NamedInstance, asked: Asked) -> Response:
    header = await named.header(view)
    table = asked.of(_TRIES)
    every_try = await view.services.history.find_tries(named.run, named.task_id, named.index)
    tries, total = select(every_try, table.query, {"duration": duration})
    return view.page("task_details", tries=tries, total=total, table=table, **header)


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
