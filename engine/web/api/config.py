"""Variables, connections and pools. A secret goes in, and only its mask comes out."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Depends
from msgspec import Struct
from pydantic import Field, field_validator

from ...model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest
from ...model.masking import MASK, redact_connection, redact_variable, restore_connection, restore_text
from ...model.query import Query, select
from ..caller import Caller, Who
from .listing import Listing, patterns
from .routing import LARGEST, Body, Routes, Unsupported, UpdateMask

T = TypeVar("T")
routes = Routes("Variables, connections and pools")
_VARIABLE = "/variables/{variable_key:path}"
_CONNECTION = "/connections/{connection_id:path}"
_POOL = "/pools/{pool_name:path}"
_VARIABLES = Listing("id=key key description", patterns("variable_key", "key"))
_CONNECTIONS = Listing(
    "id=connection_id connection_id conn_id=connection_id conn_type description host port",
    patterns("connection_id"),
)
_POOLS = Listing("id=name name pool=name", patterns("pool_name", "name"))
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
        return {
            name: value
            for name, value in self.chosen(mask).items()
            if name not in ("connection_id", "team_name")
        }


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
async def get_variables(who: Who, query: Annotated[Query, Depends(_VARIABLES)]) -> Variables:
    """A value is masked if its key, or a key inside its JSON, names a secret."""
    entries = await who.engine.variable_entries()
    return Variables(*select((_variable(*each) for each in entries.items()), query))


@routes("POST", "/variables", 201)
async def post_variable(who: Who, body: VariableBody) -> Variable:
    if await who.engine.variable(body.key) is not None:
        raise AlreadyExists(f"A Variable with the key {body.key!r} exists. Change it with PATCH.")
    await who.do(who.engine.set_variable, body.key, body.value, body.description)
    return await get_variable(who, body.key)


@routes("GET", _VARIABLE)
async def get_variable(who: Who, variable_key: str) -> Variable:
    return _variable(variable_key, pick(await who.engine.variable_entries(), variable_key, "Variable"))


@routes("PATCH", _VARIABLE)
async def patch_variable(
    who: Who, variable_key: str, body: VariableBody, update_mask: UpdateMask = None
) -> Variable:
    """A mask that is sent back keeps what it stands for."""
    _same("key", body.key, variable_key)
    old = pick(await who.engine.variable_entries(), variable_key, "Variable")
    new = old | body.chosen(update_mask)
    await who.do(
        who.engine.set_variable, variable_key, restore_text(new["value"], old["value"]), new["description"]
    )
    return await get_variable(who, variable_key)


@routes("DELETE", _VARIABLE, 204)
async def delete_variable(who: Who, variable_key: str) -> None:
    await who.do(who.engine.delete_variable, variable_key)


@routes("GET", "/connections")
async def get_connections(who: Who, query: Annotated[Query, Depends(_CONNECTIONS)]) -> Connections:
    """The password is masked, and so is each secret of the extra."""
    found = await who.engine.connections()
    return Connections(
        *select((Connection(name, **redact_connection(each)) for name, each in found.items()), query)
    )


@routes("POST", "/connections", 201)
async def post_connection(who: Who, body: ConnectionBody) -> Connection:
    await who.do(who.engine.add_connection, body.connection_id, **body.stored())
    return await get_connection(who, body.connection_id)


@routes("GET", _CONNECTION)
async def get_connection(who: Who, connection_id: str) -> Connection:
    fields = pick(await who.engine.connections(), connection_id, "connection")
    return Connection(connection_id, **redact_connection(fields))


@routes("PATCH", _CONNECTION)
async def patch_connection(
    who: Who, connection_id: str, body: ConnectionBody, update_mask: UpdateMask = None
) -> Connection:
    """A mask that is sent back keeps what it stands for."""
    _same("connection_id", body.connection_id, connection_id)
    old = pick(await who.engine.connections(), connection_id, "connection")
    await who.do(
        who.engine.add_connection, connection_id, True, **restore_connection(body.stored(update_mask), old)
    )
    return await get_connection(who, connection_id)


@routes("DELETE", _CONNECTION, 204)
async def delete_connection(who: Who, connection_id: str) -> None:
    await who.do(who.engine.delete_connection, connection_id)


@routes("GET", "/pools")
async def get_pools(who: Who, query: Annotated[Query, Depends(_POOLS)]) -> Pools:
    return Pools(*select((await all_pools(who)).values(), query))


@routes("POST", "/pools", 201)
async def post_pool(who: Who, body: PoolBody) -> Pool:
    if body.name in await all_pools(who):
        raise AlreadyExists(f"A pool with the name {body.name!r} exists. Change it with PATCH.")
    await who.do(who.engine.set_pool, body.name, body.slots, body.description or "")
    return await get_pool(who, body.name)


@routes("GET", _POOL)
async def get_pool(who: Who, pool_name: str) -> Pool:
    return pick(await all_pools(who), pool_name, "pool")


@routes("PATCH", _POOL)
async def patch_pool(who: Who, pool_name: str, body: PoolPatch, update_mask: UpdateMask = None) -> Pool:
    old, new = await get_pool(who, pool_name), body.chosen(update_mask)
    _same("pool", new.get("pool") or pool_name, pool_name)
    slots = old.slots if new.get("slots") is None else new["slots"]
    await who.do(who.engine.set_pool, pool_name, slots, new.get("description", old.description) or "")
    return await get_pool(who, pool_name)


@routes("DELETE", _POOL, 204)
async def delete_pool(who: Who, pool_name: str) -> None:
    await who.do(who.engine.delete_pool, pool_name)


async def all_pools(who: Caller) -> dict[str, Pool]:
    waiting = (await who.engine.load()).scheduled
    return {
        pool.name: Pool(
            pool.name,
            pool.slots,
            pool.description,
            occupied_slots=pool.occupied,
            running_slots=pool.occupied,
            scheduled_slots=waiting.get(pool.name, 0),
            open_slots=-1 if pool.slots < 0 else max(0, pool.slots - pool.occupied),
        )
        for pool in await who.engine.pools()
    }


def pick(entries: Mapping[str, T], name: str, kind: str) -> T:
    if name not in entries:
        raise AirflowNotFoundException(f"There is no {kind} {name!r:.260}.{nearest(name, entries)}")
    return entries[name]


def check_extra(text: str | None) -> str | None:
    try:
        if not text or text == MASK or isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise AirflowBadRequest('The extra must be a JSON object, such as {"sslmode": "require"}')


def _variable(key: str, entry: Mapping[str, Any]) -> Variable:
    return Variable(key, redact_variable(key, entry["value"]), entry["description"])


def _same(field: str, given: str, named: str) -> None:
    if given != named:
        raise AirflowBadRequest(
            f"The body's {field} is {given!r}, and the path names {named!r}. Nothing can be renamed."
        )
