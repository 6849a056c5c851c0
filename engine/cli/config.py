"""`tideloop variables`, `tideloop connections` and `tideloop pools`."""

import json
import os
from typing import Any

import click

from ..model.errors import AirflowBadRequest, AirflowNotFoundException, VariableNotFound, nearest
from ..model.masking import MASK
from . import options
from .leader import leader
from .output import Row, show

_TAKES_DASHES = {"ignore_unknown_options": True}  # so that a value can be -1


@click.group()
def variables() -> None:
    """Manage Variables."""


@variables.command("list")
@options.output
def list_variables(output: str) -> None:
    """List the names of the stored Variables."""
    with leader() as client:
        show([{"key": key} for key in client.call("variables")], output)


@variables.command("get")
@click.argument("key")
@click.option("-d", "--default", help="What to print if there is no such Variable.")
@click.option("-j", "--json", "as_json", is_flag=True, help="Parse the value as JSON.")
def get_variable(key: str, default: str | None, as_json: bool) -> None:
    """Print a Variable."""
    if (value := os.environ.get(f"AIRFLOW_VAR_{key.upper()}")) is None:
        with leader() as client:
            value = client.call("variable", key=key)
    if value is None and default is None:
        raise VariableNotFound(f"Variable {key} does not exist.")
    try:
        click.echo(default if value is None else json.loads(value) if as_json else value)
    except ValueError as error:
        raise AirflowBadRequest(f"The Variable {key} is not JSON: {error}.") from None


@variables.command("set", context_settings=_TAKES_DASHES)
@click.argument("key")
@click.argument("value")
@click.option("--description")
@click.option(
    "-j", "--json", "as_json", is_flag=True, help="Store the value as a JSON string, as Airflow does."
)
def set_variable(key: str, value: str, description: str | None, as_json: bool) -> None:
    """Create or change a Variable."""
    with leader() as client:
        client.call("set_variable", key=key, value=value, description=description, serialize_json=as_json)
    click.echo(f"Variable {key} created")


@variables.command("delete")
@click.argument("key")
def delete_variable(key: str) -> None:
    """Delete a Variable."""
    with leader() as client:
        client.call("delete_variable", key=key)
    click.echo(f"Variable {key} deleted")


@click.group()
def connections() -> None:
    """Manage connections."""


@connections.command("list")
@click.option("--conn-id", help="Only this connection.")
@options.output
def list_connections(conn_id: str | None, output: str) -> None:
    """List the stored connections, with their secrets hidden."""
    from ..model.masking import secrets_in

    with leader() as client:
        rows = [
            _connection_row(name, fields)
            for name, fields in client.call("connections").items()
            if conn_id in (None, name)
        ]
    for row in rows:
        row["password"] = row["password"] and MASK
        row["extra_dejson"] = {
            key: MASK if any(secrets_in(value, key)) else value for key, value in row["extra_dejson"].items()
        }
        del row["get_uri"]
    show(rows, output)


@connections.command("get")
@click.argument("conn_id")
@options.output
def get_connection(conn_id: str, output: str) -> None:
    """Print a connection, with its secrets."""
    if f"AIRFLOW_CONN_{conn_id.upper()}" in os.environ:
        from ..authoring.connections import Connection

        stored = {conn_id: Connection.get(conn_id).fields()}
    else:
        with leader() as client:
            stored = client.call("connections")
    if conn_id not in stored:
        raise AirflowNotFoundException(f"There is no connection {conn_id!r}.{nearest(conn_id, stored)}")
    show([_connection_row(conn_id, stored[conn_id])], output)


@connections.command("add")
@click.argument("conn_id")
@click.option("--conn-uri", "uri")
@click.option("--conn-json", type=options.JSON_OBJECT)
@click.option("--conn-type", "conn_type")
@click.option("--conn-description", "description")
@click.option("--conn-host", "host")
@click.option("--conn-login", "login")
@click.option("--conn-password", "password")
@click.option("--conn-schema", "schema")
@click.option("--conn-port", "port", type=int)
@click.option("--conn-extra", "extra", type=options.JSON_OBJECT)
def add_connection(conn_id: str, conn_json: Row | None, **flags: Any) -> None:
    """Add a connection, from a URI, from JSON or from its parts."""
    fields = {name: value for name, value in flags.items() if value is not None}
    if conn_json is not None and fields.keys() - {"description"}:
        raise click.UsageError("Give --conn-json, --conn-uri or the separate fields, not a mix.")
    with leader() as client:
        client.call("add_connection", None, **(conn_json or {}) | fields | {"conn_id": conn_id})
    click.echo(f"Successfully added `conn_id`={conn_id}")


@connections.command("delete")
@click.argument("conn_id")
def delete_connection(conn_id: str) -> None:
    """Delete a connection."""
    with leader() as client:
        client.call("delete_connection", conn_id=conn_id)
    click.echo(f"Successfully deleted connection with `conn_id`={conn_id}")


def _connection_row(conn_id: str, fields: Row) -> Row:
    from ..authoring.connections import Connection

    connection = Connection.from_fields(conn_id, fields)
    row = {
        "conn_id": conn_id,
        **fields,
        "extra_dejson": connection.extra_dejson,
        "get_uri": connection.get_uri(),
    }
    del row["extra"]
    return row


@click.group()
def pools() -> None:
    """Manage pools."""


def _pool_rows(found: list[Row]) -> list[Row]:
    return [
        {"pool": pool["name"], "slots": pool["slots"], "description": pool["description"]} for pool in found
    ]


@pools.command("list")
@options.output
def list_pools(output: str) -> None:
    """List the pools."""
    with leader() as client:
        show(_pool_rows(client.call("pools")), output)


@pools.command("set", context_settings=_TAKES_DASHES)
@click.argument("name")
@click.argument("slots", type=int)
@click.argument("description", default="")
def set_pool(name: str, slots: int, description: str) -> None:
    """Create or change a pool. -1 slots is no limit."""
    with leader() as client:
        client.call("set_pool", name=name, slots=slots, description=description)
    click.echo(f"Pool {name} created")


@pools.command("delete")
@click.argument("name")
def delete_pool(name: str) -> None:
    """Delete a pool."""
    with leader() as client:
        client.call("delete_pool", name=name)
    click.echo(f"Pool {name} deleted")
