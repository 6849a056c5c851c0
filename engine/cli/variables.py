"""`tideloop variables`."""

import json
from typing import Any

import click

from ..model.errors import AirflowBadRequest, VariableNotFound, counted
from ..model.named_values import Unquoted, text_of
from ..service.client import remote
from . import options
from .exchange import read_file, write_file
from .leader import leader
from .output import FOR_PROGRAMS, only_columns, show, tell


@click.group(cls=options.Group)
def variables() -> None:
    """Manage Variables."""


@variables.command("list")
@options.flag("--show-values", help="Show the values too, secrets included.")
@options.flag("--hide-sensitive", help="With --show-values, hide the secrets.")
@options.output
def list_variables(show_values: bool, hide_sensitive: bool, output: str) -> None:
    """List the names of the stored Variables."""
    with leader() as client:
        stored = client.call(
            remote.config.shown_variables() if hide_sensitive else remote.config.variable_entries()
        )
    rows = [{"key": key, "val": entry["value"]} for key, entry in stored.items()]
    show(rows if show_values else only_columns(rows, "key"), output)


@variables.command("get")
@click.argument("key")
@click.option("-d", "--default", help="What to print if there is no such Variable.")
@click.option("-j", "--json", "as_json", is_flag=True, help="Parse the value as JSON.")
@options.output
def get_variable(key: str, default: str | None, as_json: bool, output: str) -> None:
    """Print a Variable."""
    from ..authoring.secret_search import find_variable
    from .secret_reads import searching_home

    with searching_home():
        value = find_variable(key)
    if value is None:
        if default is None:
            raise VariableNotFound(f"Variable {key} does not exist.")
        value = default
    elif as_json and isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise AirflowBadRequest(f"The Variable {key} is not JSON: {error}.") from None
    if output in FOR_PROGRAMS:
        show([{"key": key, "val": value}], output)
    else:
        click.echo(value)


@variables.command("set", context_settings=options.TAKES_DASHES)
@click.argument("key")
@click.argument("value")
@click.option("--description")
@click.option(
    "-j", "--json", "as_json", is_flag=True, help="Store the value as a JSON string, as Airflow does."
)
@options.output
def set_variable(key: str, value: str, description: str | None, as_json: bool, output: str) -> None:
    """Create or change a Variable."""
    with leader() as client:
        client.call(remote.config.set_variable(key, value, description, serialize_json=as_json))
    tell(f"Variable {key} created", {"key": key}, output)


@variables.command("delete")
@click.argument("key")
@options.output
def delete_variable(key: str, output: str) -> None:
    """Delete a Variable."""
    with leader() as client:
        client.call(remote.config.delete_variable(key))
    tell(f"Variable {key} deleted", {"key": key}, output)


@variables.command("import")
@click.argument("file")
@click.option(
    "-a",
    "--action-on-existing-key",
    "on_existing",
    type=click.Choice(["overwrite", "fail", "skip"]),
    default="overwrite",
)
@options.output
def import_variables(file: str, on_existing: str, output: str) -> None:
    """Import Variables from a JSON, YAML or .env file. All are stored, or none."""
    entries = {key: _entry(value) for key, value in read_file(file, as_written=True).items()}
    with leader() as client:
        stored = client.call(remote.config.import_variables(entries, on_existing))
    tell(
        f"{len(stored)} of {counted(len(entries), 'variable')} successfully updated.",
        {"imported": stored},
        output,
    )


@variables.command("export")
@click.argument("file")
@options.output
def export_variables(file: str, output: str) -> None:
    """Write all Variables, unencrypted, as JSON. FILE can be - for stdout."""
    with leader() as client:
        entries = client.call(remote.config.variable_entries())
    exported: dict[str, Any] = {}
    for key, entry in entries.items():
        value = _parsed(entry["value"])
        if entry["description"] or _is_described(value):
            value = entry | {"value": value}
        exported[key] = value
    write_file(file, json.dumps(exported, indent=4, sort_keys=True), len(exported), "variable", output)


def _entry(found: Any) -> dict[str, str | None]:
    """Make a Variable of what a file has for it. Only a value with parts is written anew, as JSON."""
    value, description = (found["value"], found["description"]) if _is_described(found) else (found, None)
    text = str(value) if isinstance(value, str) else text_of(value, indent=2) or "null"
    return {"value": text, "description": text_of(description)}


def _is_described(value: Any) -> bool:
    """Say whether this is the object as which Airflow 3 exports a Variable that has a description."""
    return hasattr(value, "keys") and value.keys() == {"value", "description"}


def _parsed(text: str) -> Any:
    """Parse a value as Airflow's export does, unless an import would then change it, as `1.10` to `1.1`."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    if isinstance(value, str):
        return text
    if type(value) in (dict, list):
        as_written = json.loads(text, parse_int=Unquoted.of, parse_float=Unquoted.of)
        return value if text_of(as_written) == json.dumps(value) else text
    return value if json.dumps(value) == text else text
