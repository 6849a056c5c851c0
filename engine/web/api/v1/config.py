"""Variables, connections and pools; the audit log; and the installation."""

from importlib.metadata import version
from typing import Annotated

from fastapi import Request, Response

from ....model.dialects import RELEASES
from ....model.query import Query
from ....model.query_fields import AuditQuery
from ...caller import Who
from .. import config, installation, system
from ..listing import Filter, Text
from ..routing import Id, UpdateMask
from .wording import Reply, collection, paged, pick, routes, split, wants_text

_VARIABLE = "key value description"
_CONNECTION = "connection_id conn_type description host login schema port"
_POOL = """
    name slots description occupied_slots running_slots queued_slots scheduled_slots deferred_slots open_slots
    include_deferred
"""
_EVENT_LOG = """
    event_log_id when dag_id task_id run_id map_index try_number event execution_date=logical_date owner extra
"""
_PLUGIN = """
    name source macros listeners timetables global_operator_extra_links operator_extra_links flask_blueprints
    appbuilder_views appbuilder_menu_items
"""
_BY_EVENT = {
    "included_events": Filter(Text, lambda names: [("event", "in", split(names))]),
    "excluded_events": Filter(Text, lambda names: [("event", "not in", split(names))]),
}

routes("POST", "/connections/test")(installation.test_connection)
routes("DELETE", config.VARIABLE, 204)(config.delete_variable)
routes("DELETE", config.CONNECTION, 204)(config.delete_connection)
routes("DELETE", config.POOL, 204)(config.delete_pool)


class ConnectionPatch(config.ConnectionBody):
    connection_id: str | None = None  # pyright: ignore[reportIncompatibleVariableOverride, reportGeneralTypeIssues]
    conn_type: str | None = None  # pyright: ignore[reportIncompatibleVariableOverride, reportGeneralTypeIssues]


class PoolPatch(config.PoolPatch):
    name: str | None = None


@routes("GET", "/variables")
async def get_variables(who: Who, query: Annotated[Query[str], paged(config.VARIABLES)]) -> Reply:
    found = await config.get_variables(who, query)
    return collection("variables", found.variables, lambda each: pick(each, _VARIABLE), found.total_entries)


@routes("POST", "/variables")
async def post_variables(who: Who, body: config.VariableBody) -> Reply:
    """As in Airflow 2, it replaces a Variable that exists."""
    await who.do(who.services.config.set_variable, body.key, body.value, body.description)
    return await get_variable(who, body.key)


@routes("GET", config.VARIABLE)
async def get_variable(who: Who, variable_key: str) -> Reply:
    shown = await who.services.config.shown_variable(variable_key)
    return pick(config.Variable(variable_key, **shown.fields), _VARIABLE)


@routes("PATCH", config.VARIABLE)
async def patch_variable(
    who: Who, variable_key: str, body: config.VariableBody, update_mask: UpdateMask = None
) -> Reply:
    await config.patch_variable(who, variable_key, body, update_mask)
    return await get_variable(who, variable_key)


@routes("GET", "/connections")
async def get_connections(who: Who, query: Annotated[Query[str], paged(config.CONNECTIONS)]) -> Reply:
    found = await config.get_connections(who, query)
    return collection(
        "connections", found.connections, lambda each: pick(each, _CONNECTION), found.total_entries
    )


@routes("POST", "/connections")
async def post_connection(who: Who, body: config.ConnectionBody) -> Reply:
    return pick(await config.post_connection(who, body), f"{_CONNECTION} extra")


@routes("GET", config.CONNECTION)
async def get_connection(who: Who, connection_id: str) -> Reply:
    shown = await who.services.config.shown_connection(connection_id)
    return pick(config.Connection(connection_id, **shown.fields), f"{_CONNECTION} extra")


@routes("PATCH", config.CONNECTION)
async def patch_connection(
    who: Who, connection_id: str, body: ConnectionPatch, update_mask: UpdateMask = None
) -> Reply:
    body.connection_id = body.connection_id or connection_id
    await config.patch_connection(who, connection_id, body, update_mask)
    return await get_connection(who, connection_id)


@routes("GET", "/pools")
async def get_pools(who: Who, query: Annotated[Query[str], paged(config.POOLS)]) -> Reply:
    found = await config.get_pools(who, query)
    return collection("pools", found.pools, lambda each: pick(each, _POOL), found.total_entries)


@routes("POST", "/pools")
async def post_pool(who: Who, body: config.PoolBody) -> Reply:
    return pick(await config.post_pool(who, body), _POOL)


@routes("GET", config.POOL)
async def get_pool(who: Who, pool_name: str) -> Reply:
    return pick(await config.get_pool(who, pool_name), _POOL)


@routes("PATCH", config.POOL)
async def patch_pool(who: Who, pool_name: str, body: PoolPatch, update_mask: UpdateMask = None) -> Reply:
    body.pool = body.name
    return pick(await config.patch_pool(who, pool_name, body, update_mask), _POOL)


@routes("GET", "/eventLogs")
async def get_event_logs(
    who: Who, query: Annotated[AuditQuery, paged(system.EVENT_LOGS, _BY_EVENT)]
) -> Reply:
    found = await system.get_event_logs(who, query)
    return collection(
        "event_logs", found.event_logs, lambda each: pick(each, _EVENT_LOG), found.total_entries
    )


@routes("GET", "/eventLogs/{event_log_id}")
async def get_event_log(who: Who, event_log_id: Id) -> Reply:
    return pick(await system.get_event_log(who, event_log_id), _EVENT_LOG)


@routes("GET", "/config/section/{section}/option/{option}")
@routes("GET", "/config")
async def get_config(
    who: Who, request: Request, section: str | None = None, option: str | None = None
) -> installation.Config | Response:
    return await installation.config_reply(who, section, option, wants_text(request))


@routes("GET", "/providers")
async def get_providers(who: Who, query: Annotated[Query[str], paged(installation.PROVIDERS)]) -> Reply:
    found = await installation.get_providers(who, query)
    names = "package_name description version"
    return collection("providers", found.providers, lambda each: pick(each, names), found.total_entries)


@routes("GET", "/plugins")
async def get_plugins(who: Who, query: Annotated[Query[str], paged(installation.PLUGINS)]) -> Reply:
    def plugin(item: installation.PluginItem) -> Reply:
        return pick(item, _PLUGIN, hooks=[], executors=[], ti_deps=[])

    found = await installation.get_plugins(who, query)
    return collection("plugins", found.plugins, plugin, found.total_entries)


@routes("GET", "/version")
async def get_version() -> system.Version:
    return system.Version(RELEASES[2], f"tideloop {version('tideloop')}")
