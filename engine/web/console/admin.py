"""The pages for Variables, connections, pools and assets, and the API's description."""

import json
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from fastapi import APIRouter, Response

from ...model.errors import AirflowBadRequest
from ...model.query import select
from ...model.query_fields import AssetEventField
from ..api import assets, config
from ..errors import if_it_exists
from .actions import whole_number
from .tables import Asked, Columns
from .view import Live, Still, View

router = APIRouter()
_VARIABLES = Columns("key", {"Key": "key", "Value": "value", "Description": "description"}, "key")
_CONNECTIONS = Columns(
    "connection_id",
    {
        "Id": "connection_id",
        "Type": "conn_type",
        "Host": "host",
        "Login": "login",
        "Schema": "schema",
        "Description": "description",
    },
    "connection_id",
)
_POOLS = Columns(
    "name",
    {
        "Pool": "name",
        "Slots": "slots",
        "In use": "occupied_slots",
        "Waiting": "scheduled_slots",
        "Description": "description",
    },
    "name",
)
_ASSETS = Columns("text", {"Asset": "name", "Last update": "updated"}, "name")
_ASSET_FIELDS: dict[str, Callable[[assets.Asset], object]] = {
    "text": lambda asset: (
        asset.name,
        asset.uri,
        *(each.dag_id for each in (*asset.producing_tasks, *asset.scheduled_dags)),
    ),
    "updated": lambda asset: asset.last_asset_event.id if asset.last_asset_event else 0,
}
_EVENTS = Columns[AssetEventField]("dag_id", {"When": "id", "Source": "dag_id"}, "-id")


@router.get("/variables")
async def variables(view: Live, asked: Asked) -> Response:
    table = asked.of(_VARIABLES)
    return view.page("variables", found=await config.get_variables(view.who, table.query), table=table)


@router.api_route("/variables/delete", methods=["GET", "POST"])
async def delete_variable(view: Still, key: str) -> Response:
    return await view.delete(
        "Variable", key, view.services.config.delete_variable, "Tasks that read it will fail."
    )


@router.get("/connections")
async def connections(view: Live, asked: Asked) -> Response:
    table = asked.of(_CONNECTIONS)
    return view.page("connections", found=await config.get_connections(view.who, table.query), table=table)


@router.api_route("/connections/delete", methods=["GET", "POST"])
async def delete_connection(view: Still, key: str) -> Response:
    return await view.delete(
        "connection", key, view.services.config.delete_connection, "Tasks that use it will fail."
    )


@router.get("/pools")
async def pools(view: Live, asked: Asked) -> Response:
    table = asked.of(_POOLS)
    rates = {pool.name: pool.rate for pool in await view.services.config.pools()}
    return view.page("pools", found=await config.get_pools(view.who, table.query), table=table, rates=rates)


@router.get("/pools/edit")
async def pool_dialog(view: Still, key: str | None = None) -> Response:
    old = None if key is None else await view.services.config.pool(key)
    return view.page("dialogs/pool", old=old)


@router.post("/pools/edit")
async def save_pool(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    slots = whole_number("number of slots", form.get("slots", ""))
    rate = _rate(form.get("rate", ""))
    save = service.create_pool if key is None else service.set_pool
    with _as_new("pool", name):
        await view.who.do(save, name, -1 if slots is None else slots, form.get("description", ""), rate=rate)
    return view.done(f"The pool {name} is saved.")


def _rate(text: str) -> float:
    try:
        return float(text.strip() or 0)
    except ValueError:
        raise AirflowBadRequest(f"The rate must be a number, not {text!r:.80}.") from None


@router.api_route("/pools/delete", methods=["GET", "POST"])
async def delete_pool(view: Still, key: str) -> Response:
    return await view.delete(
        "pool", key, view.services.config.delete_pool, "Its tasks will wait until it exists again."
    )


@router.get("/assets")
async def asset_list(view: Live, asked: Asked) -> Response:
    table = asked.of(_ASSETS)
    found, total = select(await assets.all_assets(view.who), table.query, _ASSET_FIELDS)
    return view.page("assets", found=found, total=total, table=table)


@router.get("/assets/{asset_id}")
async def asset_page(view: Live, asset_id: int, asked: Asked) -> Response:
    asset = await assets.get_asset(view.who, asset_id)
    table = asked.of(_EVENTS)
    found = await assets.get_asset_events(view.who, table.query, asset_id)
    return view.page("asset", asset=asset, found=found, table=table, dumps=json.dumps)


@router.get("/docs")
async def api_docs(view: Still) -> Response:
    document = view.request.app.state.openapi()
    groups: dict[str, list[tuple[str, str, Any]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method, path, operation))
    return view.page(
        "api",
        groups=groups,
        schemas=document["components"]["schemas"],
        example=_example_call(view),
    )


def _example_call(view: View) -> str:
    """Write shell commands that list the DAGs, at the address by which the reader came."""
    address = view.request.url.replace(path=view.to.prefix, query="")
    call = f"curl -s {shlex.quote(f'{address}/api/v2/dags')}"
    if not view.request.app.state.has_login:
        return call
    login = json.dumps({"username": view.who.user.name, "password": "PASSWORD"})
    return (
        f"TOKEN=$(curl -s {shlex.quote(f'{address}/auth/token')} -H 'Content-Type: application/json' \\\n"
        f"  -d {shlex.quote(login)} | cut -d '\"' -f 4)\n"
        f'{call} -H "Authorization: Bearer $TOKEN"'
    )


def _as_new(kind: str, name: str) -> AbstractContextManager[None]:
    return if_it_exists(f"The {kind} {name!r} exists. Edit that one, or choose another name.")
