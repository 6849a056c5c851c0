"""Variables, connections and pools. A secret goes in, and only its mask comes out."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Depends, Header, Response
from msgspec import Struct
from pydantic import Field, field_validator

from ...model.errors import AirflowBadRequest
from ...model.masking import MASK
from ...model.query import Query, select
from ...model.views import PoolInfo
from ..caller import Who
from ..encoding import json_reply
from ..errors import if_it_exists
from .listing import Listing, patterns
from .routing import LARGEST, Body, Routes, Unsupported, UpdateMask

routes = Routes("Variables, connections and pools")
VARIABLE = "/variables/{variable_key:path}"
CONNECTION = "/connections/{connection_id:path}"
POOL = "/pools/{pool_name:path}"
VARIABLES = Listing("id=key key description", patterns("variable_key", "key"))
CONNECTIONS = Listing(
    "id=connection_id connection_id conn_id=connection_id conn_type description host port",
    patterns("connection_id"),
)
POOLS = Listing("id=name name pool=name", patterns("pool_name", "name"))
_NOT_STORED = ("key", "connection_id", "team_name")
_IfMatch = Annotated[
    str | None,
    Header(description="The ETag of a GET. The change is refused if there has been another since."),
]
_Slots = Annotated[int, Field(ge=-1, le=LARGEST)]


class Variable(Struct):
    key: str
    value: str | None
    description: str | None
    is_encrypted: bool = True
    team_name: None = None


class Variables(Struct):
    variables: list[Variable]
    total_entries: int


class Connection(Struct):
    connection_id: str
    conn_type: str
    description: str | None
    host: str | None
    login: str | None
    schema: str | None
    port: int | None
    password: str | None
    extra: str | None
    team_name: None = None


class Connections(Struct):
    connections: list[Connection]
    total_entries: int


class Pool(Struct):
    name: str
    slots: int
    description: str
    occupied_slots: int
    running_slots: int
    scheduled_slots: int
    open_slots: int
    queued_slots: int = 0
    deferred_slots: int = 0
    include_deferred: bool = False
    team_name: None = None


class Pools(Struct):
    pools: list[Pool]
    total_entries: int


class VariableBody(Body):
    key: Annotated[str, Field(min_length=1, max_length=250)]
    value: Any
    description: str | None = None
    team_name: Unsupported = None

    @field_validator("value")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class ConnectionBody(Body):
    connection_id: Annotated[str, Field(min_length=1, max_length=200)]
    conn_type: Annotated[str, Field(min_length=1)]
    description: str | None = None
    host: str | None = None
    login: str | None = None
    database: Annotated[str | None, Field(alias="schema")] = None
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    password: str | None = None
    extra: str | None = None
    team_name: Unsupported = None

    @field_validator("extra")
    @classmethod
    def _is_object(cls, text: str | None) -> str | None:
        return check_extra(text)

    def stored(self, mask: list[str] | None = None) -> dict[str, Any]:
        """Return the fields that were sent, as the service takes them."""
        return {name: value for name, value in self.chosen(mask).items() if name not in _NOT_STORED}


class PoolBody(Body):
    name: Annotated[str, Field(min_length=1, max_length=256)]
    slots: _Slots
    description: str | None = None
    include_deferred: Unsupported = None
    team_name: Unsupported = None


class PoolPatch(Body):
    pool: str | None = None
    slots: _Slots | None = None
    description: str | None = None
    include_deferred: Unsupported = None
    team_name: Unsupported = None


@routes("GET", "/variables")
async def get_variables(who: Who, query: Annotated[Query[str], Depends(VARIABLES)]) -> Variables:
    """A value is masked if its key, or a key inside its JSON, names a secret."""
    entries = await who.services.config.shown_variables()
    return Variables(*select((Variable(key, **fields) for key, fields in entries.items()), query))


@routes("POST", "/variables", 201)
async def post_variable(who: Who, body: VariableBody) -> Variable:
    with if_it_exists(f"A Variable with the key {body.key!r} exists. Change it with PATCH."):
        await who.do(who.services.config.create_variable, body.key, body.value, body.description)
    return Variable(body.key, **(await who.services.config.shown_variable(body.key)).fields)


@routes("GET", VARIABLE)
async def get_variable(who: Who, variable_key: str) -> Variable | Response:
    shown = await who.services.config.shown_variable(variable_key)
    return _tagged(Variable(variable_key, **shown.fields), shown.version)


@routes("PATCH", VARIABLE)
async def patch_variable(
    who: Who, variable_key: str, body: VariableBody, update_mask: UpdateMask = None, if_match: _IfMatch = None
) -> Variable | Response:
    """A mask that is sent back keeps what it stands for."""
    _refuse_rename("key", body.key, variable_key)
    changes = {name: value for name, value in body.chosen(update_mask).items() if name not in _NOT_STORED}
    await who.do(who.services.config.edit_variable, variable_key, changes, _version(if_match))
    return await get_variable(who, variable_key)


@routes("DELETE", VARIABLE, 204)
async def delete_variable(who: Who, variable_key: str) -> None:
    await who.do(who.services.config.delete_variable, variable_key)


@routes("GET", "/connections")
async def get_connections(who: Who, query: Annotated[Query[str], Depends(CONNECTIONS)]) -> Connections:
    """The password is masked, and so is each secret of the extra."""
    found = await who.services.config.shown_connections()
    return Connections(*select((Connection(name, **fields) for name, fields in found.items()), query))


@routes("POST", "/connections", 201)
async def post_connection(who: Who, body: ConnectionBody) -> Connection:
    service = who.services.config
    await who.do(service.add_connection, body.connection_id, **body.stored())
    return Connection(body.connection_id, **(await service.shown_connection(body.connection_id)).fields)


@routes("GET", CONNECTION)
async def get_connection(who: Who, connection_id: str) -> Connection | Response:
    shown = await who.services.config.shown_connection(connection_id)
    return _tagged(Connection(connection_id, **shown.fields), shown.version)


@routes("PATCH", CONNECTION)
async def patch_connection(
    who: Who,
    connection_id: str,
    body: ConnectionBody,
    update_mask: UpdateMask = None,
    if_match: _IfMatch = None,
) -> Connection | Response:
    """A mask that is sent back keeps what it stands for."""
    _refuse_rename("connection_id", body.connection_id, connection_id)
    await who.do(
        who.services.config.edit_connection, connection_id, body.stored(update_mask), _version(if_match)
    )
    return await get_connection(who, connection_id)


@routes("DELETE", CONNECTION, 204)
async def delete_connection(who: Who, connection_id: str) -> None:
    await who.do(who.services.config.delete_connection, connection_id)


@routes("GET", "/pools")
async def get_pools(who: Who, query: Annotated[Query[str], Depends(POOLS)]) -> Pools:
    load = await who.services.overview.load()
    pools = [_pool(pool, load.scheduled) for pool in await who.services.config.pools()]
    return Pools(*select(pools, query))


@routes("POST", "/pools", 201)
async def post_pool(who: Who, body: PoolBody) -> Pool:
    with if_it_exists(f"A pool with the name {body.name!r} exists. Change it with PATCH."):
        await who.do(who.services.config.create_pool, body.name, body.slots, body.description or "")
    return await get_pool(who, body.name)


@routes("GET", POOL)
async def get_pool(who: Who, pool_name: str) -> Pool:
    load = await who.services.overview.load()
    return _pool(await who.services.config.pool(pool_name), load.scheduled)


@routes("PATCH", POOL)
async def patch_pool(who: Who, pool_name: str, body: PoolPatch, update_mask: UpdateMask = None) -> Pool:
    old = await who.services.config.pool(pool_name)
    new = body.chosen(update_mask)
    _refuse_rename("pool", new.get("pool") or pool_name, pool_name)
    slots = old.slots if new.get("slots") is None else new["slots"]
    await who.do(
        who.services.config.set_pool, pool_name, slots, new.get("description", old.description) or ""
    )
    return await get_pool(who, pool_name)


@routes("DELETE", POOL, 204)
async def delete_pool(who: Who, pool_name: str) -> None:
    await who.do(who.services.config.delete_pool, pool_name)


def _pool(pool: PoolInfo, scheduled: Mapping[str, int]) -> Pool:
    return Pool(
        pool.name,
        pool.slots,
        pool.description,
        occupied_slots=pool.occupied,
        running_slots=pool.occupied,
        scheduled_slots=scheduled.get(pool.name, 0),
        open_slots=-1 if pool.slots < 0 else max(0, pool.slots - pool.occupied),
    )


def check_extra(text: str | None) -> str | None:
    """Refuse a connection's extra unless it is empty, the mask, or a JSON object."""
    try:
        if not text or text == MASK or isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise AirflowBadRequest('The extra must be a JSON object, such as {"sslmode": "require"}')


def _tagged(reply: Variable | Connection, version: str) -> Response:
    return json_reply(reply, headers={"ETag": f'"{version}"'})


def _version(if_match: str | None) -> str | None:
    """Read the version in an If-Match header. A proxy that compresses replies marks their tags as weak."""
    return None if if_match in (None, "*") else if_match.removeprefix("W/").strip('"')


def _refuse_rename(field: str, given: str, named: str) -> None:
    if given != named:
        raise AirflowBadRequest(
            f"The body's {field} is {given!r}, and the path names {named!r}. Nothing can be renamed."
        )
