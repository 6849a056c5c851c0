"""Assets and their events."""

import hashlib
from datetime import datetime
from typing import Annotated, Any

import fastapi
from fastapi import Depends
from msgspec import Struct

from ...model.asset_views import AssetEventInfo, AssetInfo
from ...model.errors import AirflowNotFoundException
from ...model.query import Query, select
from ...model.query_fields import (
    AssetEventQuery,
)
from ..caller import Caller, Who
from .listing import Filter, Listing, Whole, among, equal, patterns, ranges
from .routing import Body, Id, Routes, Unsupported

routes = Routes("Assets")
ASSETS = Listing(
    "id name uri created_at updated_at",
    patterns("name") | patterns("uri") | {"dag_ids": among("dag_ids"), "only_active": Filter(bool)},
)
EVENTS = Listing(
    "timestamp=id id source_task_id=task_id source_dag_id=dag_id source_run_id=run_id source_map_index=map_index",
    {f"source_{name}": equal(name) for name in ("dag_id", "task_id", "run_id")}
    | {"source_map_index": equal("map_index", Whole), "asset_id": Filter(Whole)}
    | patterns("name")
    | ranges("timestamp"),
)


class DagReference(Struct):
    dag_id: str
    created_at: datetime
    updated_at: datetime


class TaskReference(DagReference):
    task_id: str


class LastEvent(Struct):
    id: int
    timestamp: datetime


class Asset(Struct, kw_only=True):
    id: int
    name: str
    uri: str
    group: str
    extra: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    scheduled_dags: list[DagReference]
    producing_tasks: list[TaskReference]
    last_asset_event: LastEvent | None
    consuming_tasks: tuple[TaskReference, ...] = ()
    aliases: tuple[str, ...] = ()
    watchers: tuple[str, ...] = ()


class Assets(Struct):
    assets: list[Asset]
    total_entries: int


class AssetEvent(Struct):
    id: int
    asset_id: int
    uri: str
    name: str
    extra: dict[str, Any]
    timestamp: datetime
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int
    created_dagruns: tuple[str, ...] = ()


class AssetEvents(Struct):
    asset_events: list[AssetEvent]
    total_entries: int


class NewEvent(Body):
    asset_id: int
    extra: dict[str, Any] | None = None
    partition_key: Unsupported = None
    access_control: Unsupported = None


@routes("GET", "/assets")
async def get_assets(
    who: Who,
    query: Annotated[Query[str], Depends(ASSETS)],
    only_active: Annotated[bool, fastapi.Query(include_in_schema=False)] = True,
) -> Assets:
    """An asset is active while a DAG updates it or waits for it."""

    def dag_ids(asset: Asset) -> tuple[str, ...]:
        return tuple(each.dag_id for each in (*asset.scheduled_dags, *asset.producing_tasks))

    found = [asset for asset in await all_assets(who) if dag_ids(asset) or not only_active]
    return Assets(*select(found, query, {"dag_ids": dag_ids}))


@routes("GET", "/assets/events")
async def get_asset_events(
    who: Who,
    query: Annotated[AssetEventQuery, Depends(EVENTS)],
    asset_id: Annotated[int | None, fastapi.Query(include_in_schema=False)] = None,
) -> AssetEvents:
    uri = None if asset_id is None else (await get_asset(who, asset_id)).uri
    page = await who.services.search.search_asset_events(uri, query)
    return AssetEvents([event_of(AssetEventInfo.of(row)) for row in page.items], page.total)


@routes("POST", "/assets/events")
async def create_asset_event(who: Who, body: NewEvent) -> AssetEvent:
    """Say that something outside has updated an asset, which starts the DAGs that wait for it."""
    asset = await get_asset(who, body.asset_id)
    event = await who.do(who.services.assets.add_asset_event, asset.uri, body.extra)
    return event_of(event)


@routes("GET", "/assets/{asset_id}")
async def get_asset(who: Who, asset_id: Id) -> Asset:
    for asset in await who.services.assets.assets():
        if id_of(asset.uri) == asset_id:
            return _asset(asset, who.services.clock.now())
    raise AirflowNotFoundException(f"There is no asset with the asset_id {asset_id}.")


async def all_assets(who: Caller) -> list[Asset]:
    now = who.services.clock.now()
    return [_asset(asset, now) for asset in await who.services.assets.assets()]


def id_of(uri: str) -> int:
    """Derive an asset's id from its URI. It is the same in every home, and fits a JavaScript number."""
    return int.from_bytes(hashlib.blake2b(uri.encode(), digest_size=6).digest())


def _asset(asset: AssetInfo, now: datetime) -> Asset:
    """Build the reply for an asset.

    Clients require the time at which it was created. That is not kept, so they get the time of its last event.
    """
    last = asset.last_event
    at = last.at if last else now
    return Asset(
        id=id_of(asset.uri),
        name=asset.name,
        uri=asset.uri,
        group=asset.group,
        extra=asset.extra,
        created_at=at,
        updated_at=at,
        scheduled_dags=[DagReference(dag_id, at, at) for dag_id in asset.consumers],
        producing_tasks=[TaskReference(dag_id, at, at, task_id) for dag_id, task_id in asset.producers],
        last_asset_event=last and LastEvent(last.id, last.at),
    )


def event_of(event: AssetEventInfo) -> AssetEvent:
    return AssetEvent(
        id=event.id,
        asset_id=id_of(event.uri),
        uri=event.uri,
        name=event.name,
        extra=event.extra,
        timestamp=event.at,
        source_dag_id=event.dag_id,
        source_run_id=event.run_id,
        source_task_id=event.task_id,
        source_map_index=event.map_index,
    )
