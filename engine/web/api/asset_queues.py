"""Assets and the runs around them: queued events, the events that started a run, aliases, and materializing."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends
from msgspec import Struct

from ...model.errors import AirflowNotFoundException
from ...model.instants import maybe_micros
from ...model.query import Query, select
from ..caller import Caller, Who
from . import runs
from .assets import AssetEvents, event_of, get_asset, id_of
from .listing import Listing, patterns
from .routing import DAG, RUN, Before, Id, Moment, Routes

routes = Routes("Assets")
_OF_ASSET = "/assets/{asset_id}/queuedEvents"
_OF_DAG = DAG + "/assets/queuedEvents"
_ALIASES = Listing("id name", patterns("name"))


class QueuedEvent(Struct):
    dag_id: str
    dag_display_name: str
    asset_id: int
    created_at: datetime


class QueuedEvents(Struct):
    queued_events: list[QueuedEvent]
    total_entries: int


class Alias(Struct):
    id: int
    name: str
    group: str = "asset"


class Aliases(Struct):
    asset_aliases: list[Alias]
    total_entries: int


class Materialization(runs.Trigger):
    logical_date: Moment | None = None  # pyright: ignore[reportGeneralTypeIssues]


@routes("GET", "/assets/aliases")
async def get_asset_aliases(who: Who, query: Annotated[Query[str], Depends(_ALIASES)]) -> Aliases:
    """The aliases that a DAG waits for, and those that have had an event."""
    return Aliases(*select(await _aliases(who), query))


@routes("GET", "/assets/aliases/{asset_alias_id}")
async def get_asset_alias(who: Who, asset_alias_id: Id) -> Alias:
    for alias in await _aliases(who):
        if alias.id == asset_alias_id:
            return alias
    raise AirflowNotFoundException(f"There is no alias with the asset_alias_id {asset_alias_id}.")


@routes("POST", "/assets/{asset_id}/materialize")
async def materialize_asset(who: Who, asset_id: Id, body: Materialization | None = None) -> runs.Run:
    """Trigger the one DAG that updates it."""
    uri = (await get_asset(who, asset_id)).uri
    dag_id = next(each for each in await who.services.assets.assets() if each.uri == uri).only_producer()
    return await runs.trigger_dag_run(who, dag_id, body or Materialization())


@routes("GET", RUN + "/upstreamAssetEvents")
async def get_upstream_asset_events(who: Who, dag_id: str, dag_run_id: str) -> AssetEvents:
    events = await who.services.asset_queues.triggering_events((dag_id, dag_run_id))
    return AssetEvents([event_of(event) for event in events], len(events))


@routes("GET", _OF_ASSET)
async def get_asset_queued_events(who: Who, asset_id: Id, before: Before = None) -> QueuedEvents:
    """The DAGs that have heard of an update of this asset, and still wait for others."""
    return await _queued(who, None, (await get_asset(who, asset_id)).uri, before)


@routes("DELETE", _OF_ASSET, 204)
async def delete_asset_queued_events(who: Who, asset_id: Id, before: Before = None) -> None:
    await forget(who, None, (await get_asset(who, asset_id)).uri, before)


@routes("GET", _OF_DAG)
async def get_dag_asset_queued_events(who: Who, dag_id: str, before: Before = None) -> QueuedEvents:
    return await _queued(who, dag_id, None, before)


@routes("DELETE", _OF_DAG, 204)
async def delete_dag_asset_queued_events(who: Who, dag_id: str, before: Before = None) -> None:
    await forget(who, dag_id, None, before)


@routes("GET", DAG + _OF_ASSET)
async def get_dag_asset_queued_event(
    who: Who, dag_id: str, asset_id: Id, before: Before = None
) -> QueuedEvent:
    uri = (await get_asset(who, asset_id)).uri
    for event in (await _queued(who, dag_id, uri, before)).queued_events:
        return event
    raise AirflowNotFoundException(f"The DAG {dag_id!r} has no queued event of {uri}.")


@routes("DELETE", DAG + _OF_ASSET, 204)
async def delete_dag_asset_queued_event(who: Who, dag_id: str, asset_id: Id, before: Before = None) -> None:
    await forget(who, dag_id, (await get_asset(who, asset_id)).uri, before)


async def forget(who: Caller, dag_id: str | None, uri: str | None, before: datetime | None) -> None:
    await who.do(who.services.asset_queues.delete_queued_events, dag_id, uri, maybe_micros(before))


async def _queued(who: Caller, dag_id: str | None, uri: str | None, before: datetime | None) -> QueuedEvents:
    found = await who.services.asset_queues.queued_events(dag_id, uri, maybe_micros(before))
    return QueuedEvents([QueuedEvent(e.dag_id, e.dag_name, id_of(e.uri), e.at) for e in found], len(found))


async def _aliases(who: Caller) -> list[Alias]:
    return [Alias(id_of(name), name) for name in await who.services.asset_queues.asset_aliases()]
