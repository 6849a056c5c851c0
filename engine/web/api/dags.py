"""DAGs, with their tags and the counts of their runs."""

import json
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends
from msgspec import Struct

from ...model.assets import Condition
from ...model.errors import storable
from ...model.instants import maybe_datetime, to_datetime
from ...model.query import Query, select
from ...model.query_fields import (
    DagQuery,
)
from ...model.specs import DagSpec
from ...model.states import RunState
from ...model.summaries import DagCard, file_token
from ..caller import Who
from .listing import Filter, Listing, among, equal, patterns
from .routing import DAG, Body, Routes, UpdateMask
from .versions import BUNDLE, DagVersion, version_of

routes = Routes("DAGs")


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
    latest_dag_version: DagVersion | None
    default_args: None = None


class Dags(Struct):
    dags: list[Dag]
    total_entries: int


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


class DagPatch(Body):
    is_paused: bool


DAGS = Listing(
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


@routes("GET", "/dags")
async def get_dags(
    who: Who,
    query: Annotated[DagQuery, Depends(DAGS)],
    exclude_stale: Annotated[bool, fastapi.Query(include_in_schema=False)] = True,
    tags_match_mode: Annotated[str, fastapi.Query(include_in_schema=False)] = "any",
) -> Dags:
    if tags_match_mode == "all":
        for tag in query.only("tags") or ():
            query = query.having({"tags": tag})
    page = await who.services.directory.search_dags(query.having({"stale": False if exclude_stale else None}))
    return Dags([Dag(**fields_of(card)) for card in page.items], page.total)


@routes("GET", DAG)
async def get_dag(who: Who, dag_id: str) -> Dag:
    return Dag(**fields_of(await who.services.directory.dag_card(dag_id)))


@routes("PATCH", DAG)
async def patch_dag(who: Who, dag_id: str, body: DagPatch, update_mask: UpdateMask = None) -> Dag:
    """Pause or unpause it."""
    if body.chosen(update_mask)["is_paused"]:
        await who.do(who.services.dags.pause, dag_id)
    else:
        await who.do(who.services.dags.unpause, dag_id)
    return await get_dag(who, dag_id)


@routes("DELETE", DAG, 204)
async def delete_dag(who: Who, dag_id: str) -> None:
    """Delete its whole history. If its code remains, it is left paused."""
    await who.do(who.services.deleting.delete_dag, dag_id)


@routes("GET", DAG + "/details")
async def get_dag_details(who: Who, dag_id: str) -> DagDetails:
    card = await who.services.directory.dag_card(dag_id, whole=True)
    spec = card.spec
    schedule = card.spec.schedule
    latest = await who.services.versions.latest_version(dag_id)
    return DagDetails(
        **fields_of(card),
        latest_dag_version=latest and version_of(latest, spec.display_name or dag_id),
        catchup=schedule.catchup,
        dag_run_timeout=None if spec.timeout is None else timedelta(microseconds=spec.timeout),
        asset_expression=schedule.assets and _expression(schedule.assets),
        doc_md=spec.doc_md,
        start_date=maybe_datetime(schedule.earliest),
        end_date=maybe_datetime(schedule.latest),
        is_paused_upon_creation=spec.paused_at_creation,
        params=params_of(spec),
        timezone=spec.timezone,
        last_parsed=maybe_datetime(card.loaded_at),
        active_runs_count=card.active_runs,
        concurrency=spec.max_active_tasks,
        render_template_as_native_obj=spec.renders_natively,
        template_search_path=spec.search_path or None,
    )


@routes("GET", "/dagStats")
async def get_dag_stats(who: Who, dag_ids: Annotated[list[str] | None, fastapi.Query()] = None) -> DagStats:
    """How many runs of each DAG are in each state."""
    found = [
        DagStat(dag_id, name, [StateCount(*each) for each in counts.items()])
        for dag_id, name, counts in await who.services.directory.run_counts(dag_ids or [])
    ]
    return DagStats(found, len(found))


@routes("GET", "/dagTags")
async def get_dag_tags(who: Who, query: Annotated[Query[str], Depends(_TAGS)]) -> Tags:
    return Tags(*select((await who.services.directory.census()).tags, query, {"name": str}))


def fields_of(card: DagCard) -> dict[str, Any]:
    """Collect the fields that a DAG's summary and its details share."""
    spec = card.spec
    slot = card.next_slot
    name = spec.display_name or spec.dag_id
    start, end = map(to_datetime, slot[:2]) if slot else (None, None)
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
        "timetable_periodic": spec.schedule.is_periodic,
        "is_backfillable": spec.schedule.is_periodic,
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
        "next_dagrun_run_after": maybe_datetime(card.next_run_after),
    }


def _expression(condition: Condition | str) -> dict[str, Any]:
    """Write a schedule's condition on assets as Airflow's `asset_expression`."""
    if not isinstance(condition, str):
        return {"all" if condition.needs_all else "any": [_expression(part) for part in condition.parts]}
    kind, _, name = condition.partition(":")
    return {"alias": {"name": name}} if kind == "alias" else {"asset": {kind: name}}


def params_of(spec: DagSpec) -> dict[str, Any]:
    return {
        name: {"value": json.loads(param.default), "description": param.description, "schema": param.schema}
        for name, param in spec.params.items()
    }
