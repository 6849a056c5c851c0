"""`tideloop connections`."""

import json
from typing import Any

import click

from ..model.errors import AirflowException, counted
from ..model.settings import load_settings
from ..service.client import remote
from . import options
from .exchange import read_file, write_file
from .leader import leader
from .output import FOR_PROGRAMS, Row, show, tell, warn


@click.group(cls=options.Group)
def connections() -> None:
    """Manage connections."""


@connections.command("list")
@click.option("--conn-id", help="Only this connection.")
@options.flag("--show-values", help="Show the secrets too, and each URI.")
@options.flag("--hide-sensitive", help="Hide the secrets, even with --show-values.")
@options.output
def list_connections(conn_id: str | None, show_values: bool, hide_sensitive: bool, output: str) -> None:
    """List the stored connections, with their secrets hidden."""
    is_whole = show_values and not hide_sensitive
    with leader() as client:
        stored = client.call(remote.config.connections() if is_whole else remote.config.shown_connections())
    rows = [_connection_row(name, fields) for name, fields in stored.items() if conn_id in (None, name)]
    for row in () if show_values or output in FOR_PROGRAMS else rows:
        del row["get_uri"]
    _show_connections(rows, output)


@connections.command("get")
@click.argument("conn_id")
@options.output
def get_connection(conn_id: str, output: str) -> None:
    """Print a connection, with its secrets."""
    from ..authoring.connections import Connection
    from .secret_reads import searching_home

    with searching_home():
        connection = Connection.get(conn_id)
    _show_connections([_connection_row(conn_id, connection.fields())], output)


@connections.command("test")
@click.argument("conn_id")
def test_connection(conn_id: str) -> None:
    """Have a connection's hook try it, if `[core] test_connection` is Enabled."""
    from ..authoring.connections import Connection
    from ..model.inquiries import require_connection_tests
    from .inquiries import as_in_a_task, try_connection

    settings = load_settings()
    require_connection_tests(settings)
    with as_in_a_task(settings):
        works, message = try_connection(Connection.get(conn_id))
    if not works:
        raise AirflowException(f"Connection failed! {message}")
    click.echo("Connection success!")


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
@options.output
def add_connection(conn_id: str, conn_json: Row | None, output: str, **flags: Any) -> None:
    """Add a connection, from a URI, from JSON or from its parts."""
    fields = {name: value for name, value in flags.items() if value is not None}
    if conn_json is not None and fields.keys() - {"description"}:
        raise click.UsageError("Give --conn-json, --conn-uri or the separate fields, not a mix.")
    fields = (conn_json or {}) | fields
    fields.pop("conn_id", None)  # The argument names the connection, whatever the JSON says.
    with leader() as client:
        client.call(remote.config.add_connection(conn_id, **fields))
    tell(f"Successfully added `conn_id`={conn_id}", {"conn_id": conn_id}, output)


@connections.command("delete")
@click.argument("conn_id")
@options.output
def delete_connection(conn_id: str, output: str) -> None:
    """Delete a connection."""
    with leader() as client:
        client.call(remote.config.delete_connection(conn_id))
    tell(f"Successfully deleted connection with `conn_id`={conn_id}", {"conn_id": conn_id}, output)


def _show_connections(rows: list[Row], output: str) -> None:
    more: Row = (
        {"id": None, "is_encrypted": True, "is_extra_encrypted": True} if output in FOR_PROGRAMS else {}
    )
    show([row | more for row in rows], output)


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


@connections.command("import")
@click.argument("file")
@options.flag("--overwrite", help="Replace connections that exist. Without it they are skipped.")
@options.output
def import_connections(file: str, overwrite: bool, output: str) -> None:
    """Import connections from a JSON, YAML or .env file. All are stored, or none."""
    from ..authoring.secret_files import connection_from_entry

    found = read_file(file, as_written=True)
    entries = {name: connection_from_entry(name, entry).fields() for name, entry in found.items()}
    on_existing = "overwrite" if overwrite else "skip"
    with leader() as client:
        stored = client.call(remote.config.import_connections(entries, on_existing))
    for conn_id in entries.keys() - set(stored):
        warn(f"The connection {conn_id} already exists, and was skipped. Pass --overwrite to replace it.")
    tell(f"Imported {counted(len(stored), 'connection')}.", {"imported": stored}, output)


@connections.command("export")
@click.argument("file")
@click.option(
    "--file-format", "--format", "form", type=click.Choice(["json", "yaml", "env"], case_sensitive=False)
)
@click.option(
    "--serialization-format", type=click.Choice(["json", "uri"]), default="uri", help="For .env files."
)
@options.output
def export_connections(file: str, form: str | None, serialization_format: str, output: str) -> None:
    """Write all connections, unencrypted, as JSON, YAML or .env. FILE can be - for stdout."""
    form = form or _format_of(file)
    with leader() as client:
        stored = client.call(remote.config.connections())
    if form == "json":
        text = json.dumps(stored, indent=2)
    elif form == "yaml":
        import yaml

        text = yaml.safe_dump(stored)
    else:
        text = "\n".join(_env_line(key, fields, serialization_format) for key, fields in stored.items())
    write_file(file, text, len(stored), "connection", output)


def _format_of(file: str) -> str:
    """Return the format that a file's name implies."""
    if file == "-":
        return "json"
    form = file.rpartition(".")[2].lower().replace("yml", "yaml")
    if form not in ("json", "yaml", "env"):
        raise click.UsageError(
            f"The name {file} shows no format. End it in .json, .yaml or .env, or pass --file-format."
        )
    return form


def _env_line(conn_id: str, fields: Row, serialization_format: str) -> str:
    from ..authoring.connections import Connection

    if serialization_format == "uri":
        return f"{conn_id}={Connection.from_fields(conn_id, fields).get_uri()}"
    return f"{conn_id}={json.dumps(fields)}"
