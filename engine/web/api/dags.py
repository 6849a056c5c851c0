"""DAGs, their tasks, their files and their import errors."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, Request, Response
from msgspec import Struct

from ...authoring.dag import unknown_task
from ...model.assets import Condition
from ...model.errors import AirflowBadRequest, AirflowNotFoundException, storable
from ...model.instants import SECOND, Micros, maybe_datetime, to_datetime
from ...model.query import Query, select
from ...model.specs import DagSpec, TaskSpec
from ...model.states import RunState
from ...service.directory import BrokenFile, DagCard, file_token
from ..caller import Who
from .listing import Filter, Listing, among, equal, patterns
from .routing import DAG, Body, Id, Routes, UpdateMask

routes = Routes("DAGs")
BUNDLE = "dags-folder"


class Tag(Struct):
    name: str
    dag_id: str
    dag_display_name: str


class Dag(Struct, kw_only=True):
    dag_id: str
    dag_display_name: str
    is_paused: bool
    is_stale: bool
    last_parsed_time: datetime | None
    last_parse_duration: float | None
    relative_fileloc: str
    fileloc: str
    file_token: str
    description: str | None
    timetable_summary: str | None
    timetable_periodic: bool
    is_backfillable: bool
    tags: list[Tag]
    owners: tuple[str, ...]
    max_active_tasks: int
    max_active_runs: int
    max_consecutive_failed_dag_runs: int
    has_task_concurrency_limits: bool
    has_import_errors: bool
    next_dagrun_logical_date: datetime | None
    next_dagrun_data_interval_start: datetime | None
    next_dagrun_data_interval_end: datetime | None
    next_dagrun_run_after: datetime | None
    bundle_name: str = BUNDLE
    timetable_partitioned: bool = False
    timetable_description: None = None
    last_expired: None = None
    bundle_version: None = None
    allowed_run_types: None = None


class DagDetails(Dag, kw_only=True):
    catchup: bool
    dag_run_timeout: timedelta | None
    asset_expression: dict[str, Any] | None
    doc_md: str | None
    start_date: datetime | None
    end_date: datetime | None
    is_paused_upon_creation: bool | None
    params: dict[str, Any]
    timezone: str | None
    last_parsed: datetime | None
    active_runs_count: int
    concurrency: int
    render_template_as_native_obj: bool
    template_search_path: tuple[str, ...] | None
    default_args: None = None
    latest_dag_version: None = None


class Dags(Struct):
    dags: list[Dag]
    total_entries: int


class TimeDelta(Struct, tag=True, tag_field="__type"):
    days: int
    seconds: int
    microseconds: int


class Task(Struct, kw_only=True):
    task_id: str
    task_display_name: str
    owner: str
    start_date: datetime | None
    end_date: datetime | None
    trigger_rule: str
    depends_on_past: bool
    wait_for_downstream: bool
    retries: int
    queue: str
    pool: str
    pool_slots: int
    execution_timeout: TimeDelta | None
    retry_delay: TimeDelta | None
    retry_exponential_backoff: float
    priority_weight: int
    downstream_task_ids: list[str]
    doc_md: str | None
    operator_name: str
    is_mapped: bool
    params: dict[str, Any]
    class_ref: dict[str, str | None]
    extra_links: tuple[str, ...] = ()
    weight_rule: None = None
    ui_color: None = None
    ui_fgcolor: None = None
    template_fields: None = None


class Tasks(Struct):
    tasks: list[Task]
    total_entries: int


class Source(Struct):
    content: str
    dag_id: str
    dag_display_name: str
    version_number: int = 1


class StateCount(Struct):
    state: RunState
    count: int


class DagStat(Struct):
    dag_id: str
    dag_display_name: str
    stats: list[StateCount]


class DagStats(Struct):
    dags: list[DagStat]
    total_entries: int


class Tags(Struct):
    tags: list[str]
    total_entries: int


class FileError(Struct):
    import_error_id: int
    timestamp: datetime
    filename: str
    stack_trace: str
    bundle_name: str = BUNDLE


class FileErrors(Struct):
    import_errors: list[FileError]
    total_entries: int


class DagPatch(Body):
    is_paused: bool


_DAGS = Listing(
    "dag_id dag_display_name next_dagrun state=last_run_state start_date=last_run_start_date "
    "last_run_state last_run_start_date",
    {
        "tags": among("tags"),
        "tags_match_mode": Filter(Literal["any", "all"]),
        "exclude_stale": Filter(bool),
        "owners": among("owners"),
        "paused": equal("paused", bool),
        "has_import_errors": equal("has_import_errors", bool),
        "has_asset_schedule": equal("has_asset_schedule", bool),
        "last_dag_run_state": equal("last_run_state", Literal["queued", "running", "success", "failed"]),
        "timetable_type": among("timetable_type"),
    }
    | patterns("dag_id")
    | patterns("dag_display_name"),
)
_TAGS = Listing("name", patterns("tag_name", "name"))
_ERRORS = Listing(
    "id=import_error_id import_error_id timestamp filename",
    patterns("filename") | {"filename": equal("filename")},
)
_TASK_ORDER = (
    "task_id",
    "task_display_name",
    "start_date",
    "end_date",
    "priority_weight",
    "retries",
    "owner",
)


@routes("GET", "/dags")
async def get_dags(
    who: Who,
    query: Annotated[Query, Depends(_DAGS)],
    exclude_stale: Annotated[bool, fastapi.Query(include_in_schema=False)] = True,
    tags_match_mode: Annotated[str, fastapi.Query(include_in_schema=False)] = "any",
) -> Dags:
    if tags_match_mode == "all":
        each_tag = [("tags", "in", [tag]) for tag in query.only("tags") or ()]
        query = replace(query, where=[*query.where, *each_tag])
    page = await who.engine.search_dags(query.having(stale=False if exclude_stale else None))
    return Dags([Dag(**_fields(card)) for card in page.items], page.total)


@routes("GET", DAG)
async def get_dag(who: Who, dag_id: str) -> Dag:
    return Dag(**_fields(await who.engine.dag_card(dag_id)))


@routes("PATCH", DAG)
async def patch_dag(who: Who, dag_id: str, body: DagPatch, update_mask: UpdateMask = None) -> Dag:
    """Pause or unpause it."""
    if body.chosen(update_mask)["is_paused"]:
        await who.do(who.engine.pause, dag_id)
    else:
        await who.do(who.engine.unpause, dag_id)
    return await get_dag(who, dag_id)


@routes("DELETE", DAG, 204)
async def delete_dag(who: Who, dag_id: str) -> None:
    """Delete its whole history. If its code remains, it is left paused."""
    await who.do(who.engine.delete_dag, dag_id)


@routes("GET", DAG + "/details")
async def get_dag_details(who: Who, dag_id: str) -> DagDetails:
    card = await who.engine.dag_card(dag_id, whole=True)
    spec, schedule = card.spec, card.spec.schedule
    return DagDetails(
        **_fields(card),
        catchup=schedule.catchup,
        dag_run_timeout=None if spec.timeout is None else timedelta(microseconds=spec.timeout),
        asset_expression=schedule.assets and _expression(schedule.assets),
        doc_md=spec.doc_md,
        start_date=maybe_datetime(schedule.earliest),
        end_date=maybe_datetime(schedule.latest),
        is_paused_upon_creation=spec.paused_at_creation,
        params=_params(spec),
        timezone=spec.timezone,
        last_parsed=maybe_datetime(card.loaded_at),
        active_runs_count=card.active_runs,
        concurrency=spec.max_active_tasks,
        render_template_as_native_obj=spec.renders_natively,
        template_search_path=spec.search_path or None,
    )


@routes("GET", DAG + "/tasks")
async def get_tasks(who: Who, dag_id: str, order_by: str = "task_id") -> Tasks:
    if order_by.removeprefix("-") not in _TASK_ORDER:
        raise AirflowBadRequest(f"order_by cannot be {order_by!r:.80}. It can be {', '.join(_TASK_ORDER)}.")
    tasks = _tasks((await who.engine.dag_card(dag_id, whole=True)).spec)
    return Tasks(*select(tasks, Query(order=[order_by], limit=len(tasks))))


@routes("GET", DAG + "/tasks/{task_id}")
async def get_task(who: Who, dag_id: str, task_id: str) -> Task:
    tasks = {task.task_id: task for task in _tasks((await who.engine.dag_card(dag_id, whole=True)).spec)}
    if task_id not in tasks:
        raise unknown_task(dag_id, task_id, tasks)
    return tasks[task_id]


@routes("GET", "/dagSources/{dag_id}")
async def get_dag_source(
    who: Who, request: Request, dag_id: str, version_number: int = 1
) -> Source | Response:
    """The file as it is now. With `Accept: text/plain`, only its text."""
    if version_number != 1:
        raise AirflowNotFoundException("Only the current code is kept, and its version_number is 1.")
    card, text = await who.engine.dag_card(dag_id), await who.engine.dag_source(dag_id)
    if request.headers.get("accept", "").startswith("text/plain"):
        return Response(text, media_type="text/plain")
    return Source(text, dag_id, card.spec.display_name or dag_id)


@routes("GET", "/dagStats")
async def get_dag_stats(who: Who, dag_ids: Annotated[list[str] | None, fastapi.Query()] = None) -> DagStats:
    """How many runs of each DAG are in each state."""
    found = [
        DagStat(dag_id, name, [StateCount(*each) for each in counts.items()])
        for dag_id, name, counts in await who.engine.run_counts(dag_ids or [])
    ]
    return DagStats(found, len(found))


@routes("GET", "/dagTags")
async def get_dag_tags(who: Who, query: Annotated[Query, Depends(_TAGS)]) -> Tags:
    return Tags(*select((await who.engine.census()).tags, query, {"name": str}))


@routes("GET", "/importErrors")
async def get_import_errors(who: Who, query: Annotated[Query, Depends(_ERRORS)]) -> FileErrors:
    return FileErrors(*select(map(_file_error, await who.engine.broken_files()), query))


@routes("GET", "/importErrors/{import_error_id}")
async def get_import_error(who: Who, import_error_id: Id) -> FileError:
    for error in map(_file_error, await who.engine.broken_files()):
        if error.import_error_id == import_error_id:
            return error
    raise AirflowNotFoundException(f"No file that fails to load has the import_error_id {import_error_id}.")


@routes("PUT", "/parseDagFile/{file_token}", 201)
async def reparse_dag_file(who: Who, file_token: str) -> None:
    """Load a file again. It has been loaded when this answers."""
    await who.do(who.engine.reload_file, file_token)


def _fields(card: DagCard) -> dict[str, Any]:
    spec, slot = card.spec, card.next_slot
    name = spec.display_name or spec.dag_id
    start, end, run_after = map(to_datetime, slot) if slot else (None, None, None)
    return {
        "dag_id": spec.dag_id,
        "dag_display_name": name,
        "is_paused": card.is_paused,
        "is_stale": not card.is_loaded,
        "last_parsed_time": maybe_datetime(card.loaded_at),
        "last_parse_duration": card.load_seconds,
        "relative_fileloc": card.relative_fileloc,
        "fileloc": storable(spec.fileloc),
        "file_token": file_token(spec.fileloc),
        "description": spec.description,
        "timetable_summary": None if spec.schedule.summary == "None" else spec.schedule.summary,
        "timetable_periodic": card.is_periodic,
        "is_backfillable": card.is_periodic,
        "tags": [Tag(tag, spec.dag_id, name) for tag in spec.tags],
        "owners": spec.owners,
        "max_active_tasks": spec.max_active_tasks,
        "max_active_runs": spec.max_active_runs,
        "max_consecutive_failed_dag_runs": spec.max_consecutive_failures,
        "has_task_concurrency_limits": card.has_task_limits,
        "has_import_errors": card.error is not None,
        "next_dagrun_logical_date": start,
        "next_dagrun_data_interval_start": start,
        "next_dagrun_data_interval_end": end,
        "next_dagrun_run_after": run_after,
    }


def _expression(condition: Condition | str) -> dict[str, Any]:
    if not isinstance(condition, str):
        return {"all" if condition.needs_all else "any": [_expression(part) for part in condition.parts]}
    kind, _, name = condition.partition(":")
    return {"alias": {"name": name}} if kind == "alias" else {"asset": {kind: name}}


def _params(spec: DagSpec) -> dict[str, Any]:
    return {
        name: {"value": json.loads(param.default), "description": param.description, "schema": param.schema}
        for name, param in spec.params.items()
    }


def _tasks(dag: DagSpec) -> list[Task]:
    downstream: dict[str, list[str]] = {task.task_id: [] for task in dag.tasks}
    for task in dag.tasks:
        for name in task.upstream:
            downstream[name].append(task.task_id)
    params = _params(dag)
    return [_task(dag, task, sorted(downstream[task.task_id]), params) for task in dag.tasks]


def _task(dag: DagSpec, task: TaskSpec, downstream: list[str], params: dict[str, Any]) -> Task:
    start, end = dag.windows.get(task.task_id, (dag.schedule.earliest, dag.schedule.latest))
    return Task(
        task_id=task.task_id,
        task_display_name=task.display_name or task.task_id,
        owner=task.owner,
        start_date=maybe_datetime(start),
        end_date=maybe_datetime(end),
        trigger_rule=task.trigger_rule,
        depends_on_past=task.depends_on_past,
        wait_for_downstream=task.wait_for_downstream,
        retries=task.retries,
        queue=task.queue,
        pool=task.pool,
        pool_slots=task.pool_slots,
        execution_timeout=_delta(task.timeout),
        retry_delay=_delta(task.retry_delay),
        retry_exponential_backoff=task.backoff,
        priority_weight=task.priority,
        downstream_task_ids=downstream,
        doc_md=task.doc_md,
        operator_name=task.operator,
        is_mapped=task.mapped_by is not None,
        params=params,
        class_ref={"module_path": None, "class_name": task.operator},
    )


def _delta(length: Micros | None) -> TimeDelta | None:
    return None if length is None else TimeDelta(*divmod(length // SECOND, 86_400), length % SECOND)


def _file_error(file: BrokenFile) -> FileError:
    return FileError(int(file_token(file.path)[:7], 16), to_datetime(file.at), file.relative_path, file.error)
