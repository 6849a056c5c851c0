"""The pages for Variables, connections, pools and assets, and the API's description."""

import json
from typing import Any

from fastapi import APIRouter, Response

from ...model.errors import AlreadyExists
from ...model.masking import restore_connection, restore_text
from ...model.query import select
from ..api import assets, config
from .actions import whole_number
from .params import read_object
from .view import Live, PageNumber, Still, View, Words, paged

router = APIRouter()
_CONNECTION_TEXTS = ("conn_type", "description", "host", "login", "schema", "extra")


@router.get("/variables")
async def variables(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(page).also("key", "like", q)
    return view.page("variables", found=await config.get_variables(view.who, query), query=query, q=q)


@router.get("/variables/edit")
async def variable_dialog(view: Still, key: str | None = None) -> Response:
    return view.page(
        "dialogs/variable", old=None if key is None else await config.get_variable(view.who, key)
    )


@router.post("/variables/edit")
async def save_variable(view: Still, key: str | None = None) -> Response:
    form, name = await view.fields(), key or (await view.fields()).get("key", "").strip()
    old = await view.engine.variable(name)
    _must_be_new("Variable", name, key is None and old is not None)
    value = restore_text(form.get("value", "").replace("\r\n", "\n"), old)
    await view.who.do(view.engine.set_variable, name, value, form.get("description") or None)
    return view.done(f"The Variable {name} is saved.")


@router.api_route("/variables/delete", methods=["GET", "POST"])
async def delete_variable(view: Still, key: str) -> Response:
    return await _delete(view, "Variable", key, view.engine.delete_variable, "Tasks that read it will fail.")


@router.get("/connections")
async def connections(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(page).also("connection_id", "like", q)
    return view.page("connections", found=await config.get_connections(view.who, query), query=query, q=q)


@router.get("/connections/edit")
async def connection_dialog(view: Still, key: str | None = None) -> Response:
    return view.page(
        "dialogs/connection", old=None if key is None else await config.get_connection(view.who, key)
    )


@router.post("/connections/edit")
async def save_connection(view: Still, key: str | None = None) -> Response:
    form = await view.fields()
    name = key or form.get("key", "").strip()
    fields: dict[str, Any] = {each: form.get(each, "").strip() or None for each in _CONNECTION_TEXTS}
    fields |= {"password": form.get("password") or None, "port": whole_number("port", form.get("port", ""))}
    config.check_extra(fields["extra"])
    stored = await view.engine.connections()
    _must_be_new("connection", name, key is None and name in stored)
    if name in stored:
        fields = restore_connection(fields, stored[name])
    await view.who.do(view.engine.add_connection, name, True, **fields)
    return view.done(f"The connection {name} is saved.")


@router.api_route("/connections/delete", methods=["GET", "POST"])
async def delete_connection(view: Still, key: str) -> Response:
    return await _delete(
        view, "connection", key, view.engine.delete_connection, "Tasks that use it will fail."
    )


@router.get("/pools")
async def pools(view: Live, page: PageNumber = 1) -> Response:
    return view.page("pools", found=await config.get_pools(view.who, query := paged(page)), query=query)


@router.get("/pools/edit")
async def pool_dialog(view: Still, key: str | None = None) -> Response:
    return view.page("dialogs/pool", old=None if key is None else await config.get_pool(view.who, key))


@router.post("/pools/edit")
async def save_pool(view: Still, key: str | None = None) -> Response:
    form = await view.fields()
    name, slots = key or form.get("key", "").strip(), whole_number("number of slots", form.get("slots", ""))
    _must_be_new("pool", name, key is None and name in await config.all_pools(view.who))
    await view.who.do(view.engine.set_pool, name, -1 if slots is None else slots, form.get("description", ""))
    return view.done(f"The pool {name} is saved.")


@router.api_route("/pools/delete", methods=["GET", "POST"])
async def delete_pool(view: Still, key: str) -> Response:
    return await _delete(
        view, "pool", key, view.engine.delete_pool, "Its tasks will wait until it exists again."
    )


@router.get("/assets")
async def asset_list(view: Live, q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(page, "name").also("text", "like", q)
    found, total = select(
        await assets.all_assets(view.who), query, {"text": lambda each: (each.name, each.uri)}
    )
    return view.page("assets", found=found, total=total, query=query, q=q)


@router.get("/assets/{asset_id}")
async def asset_page(view: Live, asset_id: int, page: PageNumber = 1) -> Response:
    asset, query = await assets.get_asset(view.who, asset_id), paged(page, "-id")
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
    document = view.request.app.state.api.document
    groups: dict[str, list[tuple[str, str, Any]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method, path, operation))
    return view.page("api", groups=groups, schemas=document["components"]["schemas"])


def _must_be_new(kind: str, name: str, is_taken: bool) -> None:
    if is_taken:
        raise AlreadyExists(f"The {kind} {name!r} exists. Edit that one, or choose another name.")


async def _delete(view: View, kind: str, name: str, command: Any, effect: str) -> Response:
    if view.request.method == "GET":
        return view.page("dialogs/delete", what=f"the {kind} {name}", effect=effect)
    await view.who.do(command, name)
    return view.done(f"The {kind} {name} is deleted.")
