"""Writing XComs, and the state that is stored for task instances and assets."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends
from msgspec import Struct
from pydantic import Field

from ...model import values
from ...model.errors import AirflowNotFoundException
from ...model.instants import maybe_datetime, maybe_micros
from ...model.query import Query, select
from ...model.results import StoredState
from ..caller import Caller, Who
from .assets import get_asset
from .listing import Filter, Listing, Whole
from .outputs import XComValue, get_xcom_entry
from .routing import LARGEST, TASK, Body, Id, Index, Moment, Routes

routes = Routes("XComs and stored state")
_XCOM = TASK + "/xcomEntries/{xcom_key:path}"
_OF_TASK = TASK + "/state-store"
_OF_ASSET = "/assets/{asset_id}/state-store"
_KEY = "/{key:path}"
_Page = Annotated[Query[str], Depends(Listing("key", {"map_index": Filter(Whole)}))]


class Value(Body):
    value: Any


class XComPatch(Value):
    map_index: Annotated[int, Field(ge=-1, le=LARGEST)] = -1


class NewXCom(XComPatch):
    key: str


class ExpiringValue(Value):
    expires_at: Literal["default"] | Moment | None = "default"


class State(Struct):
    key: str
    value: Any
    updated_at: datetime
    """It is not kept. Clients require it, so they get the time of their request."""
    expires_at: datetime | None


class TaskStates(Struct):
    task_state_store: list[State]
    total_entries: int


class AssetStates(Struct):
    asset_state_store: list[State]
    total_entries: int


@routes("POST", TASK + "/xcomEntries", 201)
async def create_xcom_entry(who: Who, dag_id: str, dag_run_id: str, task_id: str, body: NewXCom) -> XComValue:
    run = dag_id, dag_run_id
    await who.do(who.services.stored_values.create_xcom, run, task_id, body.map_index, body.key, body.value)
    return await get_xcom_entry(who, *run, task_id, body.key, body.map_index)


@routes("PATCH", _XCOM)
async def update_xcom_entry(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, xcom_key: str, body: XComPatch
) -> XComValue:
    run = dag_id, dag_run_id
    await who.do(who.services.stored_values.edit_xcom, run, task_id, body.map_index, xcom_key, body.value)
    return await get_xcom_entry(who, *run, task_id, xcom_key, body.map_index)


@routes("DELETE", _XCOM, 204)
async def delete_xcom_entry(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, xcom_key: str, map_index: Index = -1
) -> None:
    await who.do(who.services.stored_values.delete_xcom, (dag_id, dag_run_id), task_id, map_index, xcom_key)


@routes("GET", _OF_TASK)
async def list_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, page: _Page, map_index: Index = -1
) -> TaskStates:
    """What a task instance keeps across its tries."""
    found = await who.services.stored_values.task_state((dag_id, dag_run_id), task_id, map_index)
    return TaskStates(*select((_state(who, each) for each in found), page))


@routes("DELETE", _OF_TASK, 204)
async def clear_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1, all_map_indices: bool = False
) -> None:
    run = dag_id, dag_run_id
    for index in await who.services.history.map_indexes(run, task_id) if all_map_indices else [map_index]:
        await who.do(who.services.stored_values.delete_task_state, run, task_id, index, None)


@routes("GET", _OF_TASK + _KEY)
async def get_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, key: str, map_index: Index = -1
) -> State:
    return _one(
        who, await who.services.stored_values.task_state((dag_id, dag_run_id), task_id, map_index), key
    )


@routes("PUT", _OF_TASK + _KEY, 204)
async def set_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, key: str, body: ExpiringValue, map_index: Index = -1
) -> None:
    expires = "default" if isinstance(body.expires_at, str) else maybe_micros(body.expires_at)
    put = who.services.stored_values.put_task_state
    await who.do(put, (dag_id, dag_run_id), task_id, map_index, key, body.value, expires)


@routes("PATCH", _OF_TASK + _KEY)
async def patch_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, key: str, body: Value, map_index: Index = -1
) -> None:
    """Change the value of a key that exists, and leave its expiry."""
    put = who.services.stored_values.put_task_state
    await who.do(put, (dag_id, dag_run_id), task_id, map_index, key, body.value, "kept")


@routes("DELETE", _OF_TASK + _KEY, 204)
async def delete_task_state_store(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, key: str, map_index: Index = -1
) -> None:
    await who.do(who.services.stored_values.delete_task_state, (dag_id, dag_run_id), task_id, map_index, key)


@routes("GET", _OF_ASSET)
async def list_asset_state_store(who: Who, asset_id: Id, page: _Page) -> AssetStates:
    found = await who.services.stored_values.asset_state((await get_asset(who, asset_id)).uri)
    return AssetStates(*select((_state(who, each) for each in found), page))


@routes("DELETE", _OF_ASSET, 204)
async def clear_asset_state_store(who: Who, asset_id: Id) -> None:
    await who.do(who.services.stored_values.delete_asset_state, (await get_asset(who, asset_id)).uri, None)


@routes("GET", _OF_ASSET + _KEY)
async def get_asset_state_store(who: Who, asset_id: Id, key: str) -> State:
    return _one(who, await who.services.stored_values.asset_state((await get_asset(who, asset_id)).uri), key)


@routes("PUT", _OF_ASSET + _KEY, 204)
async def set_asset_state_store(who: Who, asset_id: Id, key: str, body: Value) -> None:
    uri = (await get_asset(who, asset_id)).uri
    await who.do(who.services.stored_values.put_asset_state, uri, key, body.value)


@routes("DELETE", _OF_ASSET + _KEY, 204)
async def delete_asset_state_store(who: Who, asset_id: Id, key: str) -> None:
    await who.do(who.services.stored_values.delete_asset_state, (await get_asset(who, asset_id)).uri, key)


def _state(who: Caller, stored: StoredState) -> State:
    value = values.readable(stored.text)
    return State(stored.key, value, who.services.clock.now(), maybe_datetime(stored.expires_at))


def _one(who: Caller, found: list[StoredState], key: str) -> State:
    for each in found:
        if each.key == key:
            return _state(who, each)
    raise AirflowNotFoundException(f"No state is stored under the key {key!r:.260}.")
