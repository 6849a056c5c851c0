"""The dialogs that add and edit a Variable or a connection. An edit sends on only the fields that were changed."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import APIRouter, Response

from ...model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, StrayMask
from ...model.masked_texts import ShownEntry
from ...model.masking import MASK
from ..api.config import check_extra
from .forms import edited, refusal
from .view import Fields, Still, View

router = APIRouter()
_VARIABLE = ("value", "description")
_CONNECTION = ("conn_type", "description", "host", "login", "password", "schema", "port", "extra")
_TRIMMED = ("conn_type", "host", "login", "schema", "port")


@router.get("/variables/edit")
async def variable_dialog(view: Still, key: str | None = None) -> Response:
    shown = None if key is None else await view.services.config.shown_variable(key)
    return _dialog(view, "variable", key, shown)


@router.post("/variables/edit")
async def save_variable(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    changes = _changes(form, _VARIABLE, await _shown(service.shown_variable, key))
    value = changes.get("value") or ""
    if "value" in changes:
        changes["value"] = value
    if key is None:
        saving = view.who.do(service.create_variable, name, value, changes.get("description"))
    else:
        saving = view.who.do(service.edit_variable, name, changes, form.get("version"))
    return await _save(view, "Variable", name, saving)


@router.get("/connections/edit")
async def connection_dialog(view: Still, key: str | None = None) -> Response:
    shown = None if key is None else await view.services.config.shown_connection(key)
    return _dialog(view, "connection", key, shown)


@router.post("/connections/edit")
async def save_connection(view: Still, key: str | None = None) -> Response:
    service = view.services.config
    form = await view.fields()
    name = key or form.get("key", "").strip()
    changes = _changes(form, _CONNECTION, await _shown(service.shown_connection, key))
    if errors := _connection_errors(changes):
        return refusal(errors)
    if changes.get("port"):
        changes["port"] = int(changes["port"])
    if key is None:
        saving = view.who.do(service.add_connection, name, **changes)
    else:
        saving = view.who.do(service.edit_connection, name, changes, form.get("version"))
    return await _save(view, "connection", name, saving)


def _dialog(view: View, kind: str, key: str | None, shown: ShownEntry | None) -> Response:
    old, version = (shown.fields, shown.version) if shown else ({}, None)
    return view.page(f"dialogs/{kind}", key=key, old=old, version=version, mask=MASK)


async def _shown(read: Callable[[str], Awaitable[ShownEntry]], key: str | None) -> Mapping[str, Any]:
    """Read the fields that a dialog showed. If they are no longer those, the service refuses its version."""
    try:
        return {} if key is None else (await read(key)).fields
    except AirflowNotFoundException:
        return {}


def _changes(form: Fields, names: tuple[str, ...], shown: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the fields that differ from what was shown. One that is hidden whole is shown empty."""
    changes: dict[str, Any] = {}
    for name in names:
        old = "" if shown.get(name) in (None, MASK) else str(shown[name])
        new = edited(old, form[name]) if name in form else old
        if new != old or f"remove.{name}" in form:
            changes[name] = (new.strip() if name in _TRIMMED else new) or None
    return changes


def _connection_errors(changes: Mapping[str, Any]) -> dict[str, str]:
    errors: dict[str, str] = {}
    port = changes.get("port") or "0"
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        errors["port"] = f"The port must be a whole number up to 65535, not {port!r:.40}."
    try:
        check_extra(changes.get("extra"))
    except AirflowBadRequest as error:
        errors["extra"] = f"{error}."
    return errors


async def _save(view: View, kind: str, name: str, saving: Awaitable[None]) -> Response:
    try:
        await saving
    except AlreadyExists:
        return refusal({"key": f"The {kind} {name!r} exists. Edit that one, or choose another name."})
    except StrayMask as error:
        return refusal({error.field: str(error)})
    return view.done(f"The {kind} {name} is saved.")
