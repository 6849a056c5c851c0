"""The pages for Variables, connections, pools and assets, and the API's description."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from fastapi import APIRouter, Response

from ...model.masking import restore_connection, restore_text
from ...model.query import Query, select
from ...model.query_fields import (
    AssetEventQuery,
)
from ..api import assets, config
from ..errors import if_it_exists
from .actions import whole_number
from .params import read_object
from .view import Live, PageNumber, Still, View, Words, paged

router = APIRouter()
_CONNECTION_TEXTS = ("conn_type", "description", "host", "login", "schema", "extra")


@router.get("/variables")
async def variables(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(Query[str](), page).also("key", "like", q)
    return view.page("variables", found=await config.get_variables(view.who, query), query=query, q=q)


@router.get("/variables/edit")
async def variable_dialog(view: Still, key: str | None = None) -> Response:
    old = None if key is None else await config.get_variable(view.who, key)
    return view.page("dialogs/variable", old=old)


@router.post("/variables/edit")
async def save_variable(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    value = form.get("value", "").replace("\r\n", "\n")
    description = form.get("description") or None
    if key is None:
        with _as_new("Variable", name):
            await view.who.do(service.create_variable, name, value, description)
    else:
        value = restore_text(value, await service.variable(name))
        await view.who.do(service.set_variable, name, value, description)
    return view.done(f"The Variable {name} is saved.")


@router.api_route("/variables/delete", methods=["GET", "POST"])
async def delete_variable(view: Still, key: str) -> Response:
    return await _delete(
        view, "Variable", key, view.services.config.delete_variable, "Tasks that read it will fail."
    )


@router.get("/connections")
async def connections(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(Query[str](), page).also("connection_id", "like", q)
    return view.page("connections", found=await config.get_connections(view.who, query), query=query, q=q)


@router.get("/connections/edit")
async def connection_dialog(view: Still, key: str | None = None) -> Response:
    old = None if key is None else await config.get_connection(view.who, key)
    return view.page("dialogs/connection", old=old)


@router.post("/connections/edit")
async def save_connection(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    fields: dict[str, Any] = {each: form.get(each, "").strip() or None for each in _CONNECTION_TEXTS}
    fields["password"] = form.get("password") or None
    fields["port"] = whole_number("port", form.get("port", ""))
    config.check_extra(fields["extra"])
    stored = await service.connections()
    if name in stored:
        fields = restore_connection(fields, stored[name])
    with _as_new("connection", name):
        await view.who.do(service.add_connection, name, overwrite=key is not None, **fields)
    return view.done(f"The connection {name} is saved.")


@router.api_route("/connections/delete", methods=["GET", "POST"])
async def delete_connection(view: Still, key: str) -> Response:
    return await _delete(
        view, "connection", key, view.services.config.delete_connection, "Tasks that use it will fail."
    )


@router.get("/pools")
async def pools(view: Live, page: PageNumber = 1) -> Response:
    query = paged(Query[str](), page)
    return view.page("pools", found=await config.get_pools(view.who, query), query=query)


@router.get("/pools/edit")
async def pool_dialog(view: Still, key: str | None = None) -> Response:
    old = None if key is None else await config.get_pool(view.who, key)
    return view.page("dialogs/pool", old=old)


@router.post("/pools/edit")
async def save_pool(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    slots = whole_number("number of slots", form.get("slots", ""))
    save = service.create_pool if key is None else service.set_pool
    with _as_new("pool", name):
        await view.who.do(save, name, -1 if slots is None else slots, form.get("description", ""))
    return view.done(f"The pool {name} is saved.")


@router.api_route("/pools/delete", methods=["GET", "POST"])
async def delete_pool(view: Still, key: str) -> Response:
    return await _delete(
        view, "pool", key, view.services.config.delete_pool, "Its tasks will wait until it exists again."
    )


@router.get("/assets")
async def asset_list(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(Query[str]().sorted_by("name"), page).also("text", "like", q)
    found, total = select(
        await assets.all_assets(view.who), query, {"text": lambda each: (each.name, each.uri)}
    )
    return view.page("assets", found=found, total=total, query=query, q=q)


@router.get("/assets/{asset_id}")
async def asset_page(view: Live, asset_id: int, page: PageNumber = 1) -> Response:
    asset = await assets.get_asset(view.who, asset_id)
    query = paged(AssetEventQuery().sorted_by("id", "desc"), page)
    found = await assets.get_asset_events(view.who, query, asset_id)
    return view.page("asset", asset=asset, found=found, query=query, dumps=json.dumps)


@router.api_route("/assets/{asset_id}/event", methods=["GET", "POST"])
async def add_event(view: Still, asset_id: int) -> Response:
    asset = await assets.get_asset(view.who, asset_id)
    if view.request.method == "GET":
        return view.page("dialogs/event", asset=asset)
    extra = read_object("extra", (await view.fields()).get("extra", ""))
    await assets.create_asset_event(view.who, assets.NewEvent(asset_id=asset_id, extra=extra))
    return view.done(f"{asset.name} is marked as updated.")


@router.get("/docs")
async def api_docs(view: Still) -> Response:
    document = view.request.app.state.openapi()
    groups: dict[str, list[tuple[str, str, Any]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method, path, operation))
    return view.page("api", groups=groups, schemas=document["components"]["schemas"])


def _as_new(kind: str, name: str) -> AbstractContextManager[None]:
    return if_it_exists(f"The {kind} {name!r} exists. Edit that one, or choose another name.")


async def _delete(
    view: View, kind: str, name: str, command: Callable[[str], Awaitable[None]], effect: str
) -> Response:
    if view.request.method == "GET":
        return view.page("dialogs/delete", what=f"the {kind} {name}", effect=effect)
    await view.who.do(command, name)
    return view.done(f"The {kind} {name} is deleted.")
