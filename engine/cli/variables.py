"""`tideloop variables`."""

import json
from typing import Any

import click

from ..model.errors import AirflowBadRequest, VariableNotFound, counted
from . import options
from .exchange import read_file, write_file
from .leader import leader
from .output import FOR_PROGRAMS, show, tell


@click.group(cls=options.Group)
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
@options.output
def get_variable(key: str, default: str | None, as_json: bool, output: str) -> None:
    """Print a Variable."""
    from ..authoring.secret_search import find_variable
    from .secret_reads import searching_home

    with searching_home():
        value = find_variable(key)
    if value is None and default is None:
        raise VariableNotFound(f"Variable {key} does not exist.")
    try:
        found = json.loads(value) if as_json and isinstance(value, str) else value
    except ValueError as error:
        raise AirflowBadRequest(f"The Variable {key} is not JSON: {error}.") from None
    if value is None:
        found = default
    if output in FOR_PROGRAMS:
        show([{"key": key, "val": found}], output)
    else:
        click.echo(found)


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
        client.call("set_variable", key=key, value=value, description=description, serialize_json=as_json)
    tell(f"Variable {key} created", {"key": key}, output)


@variables.command("delete")
@click.argument("key")
@options.output
def delete_variable(key: str, output: str) -> None:
    """Delete a Variable."""
    with leader() as client:
        client.call("delete_variable", key=key)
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
    entries = {
        key: value if _is_described(value) else {"value": value} for key, value in read_file(file).items()
    }
    with leader() as client:
        stored = client.call("import_variables", entries=entries, on_existing=on_existing)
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
        entries = client.call("variable_entries")
    exported: dict[str, Any] = {}
    for key, entry in entries.items():
        value = _parsed(entry["value"])
        exported[key] = entry | {"value": value} if entry["description"] or _is_described(value) else value
    write_file(file, json.dumps(exported, indent=4, sort_keys=True), len(exported), "variable", output)


def _is_described(value: Any) -> bool:
    """Airflow 3 exports a Variable that has a description as an object."""
    return hasattr(value, "keys") and value.keys() == {"value", "description"}


def _parsed(text: str) -> Any:
    """As Airflow exports it, if importing that gives the same value again: `1.10` must not come back as `1.1`."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    return (
        value
        if isinstance(value, dict | list) or (json.dumps(value) == text and not isinstance(value, str))
        else text
    )  # pyright: ignore[reportUnknownVariableType]
