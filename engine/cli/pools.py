"""`tideloop pools`."""

import json
from typing import Any

import click

from ..model.errors import AirflowBadRequest, counted
from ..model.views import PoolInfo
from ..service.client import remote
from . import options
from .exchange import read_file, write_file
from .leader import leader
from .output import Row, show, tell


@click.group(cls=options.Group)
def pools() -> None:
    """Manage pools."""


@pools.command("list")
@options.output
def list_pools(output: str) -> None:
    """List the pools."""
    with leader() as client:
        found = client.call(remote.config.pools())
    show([_pool_row(pool) for pool in found], output)


@pools.command("set", context_settings=options.TAKES_DASHES)
@click.argument("name")
@click.argument("slots", type=int)
@click.argument("description", default="")
@click.option("--rate", type=float, help="Starts and pokes a second; 0 for no limit. Default: as it is.")
@options.output
def set_pool(name: str, slots: int, description: str, rate: float | None, output: str) -> None:
    """Create or change a pool. -1 slots is no limit."""
    with leader() as client:
        client.call(remote.config.set_pool(name, slots, description, rate=rate))
    tell(f"Pool {name} created", {"pool": name, "slots": slots}, output)


@pools.command("delete")
@click.argument("name")
@options.output
def delete_pool(name: str, output: str) -> None:
    """Delete a pool."""
    with leader() as client:
        client.call(remote.config.delete_pool(name))
    tell(f"Pool {name} deleted", {"pool": name}, output)


@pools.command("get")
@click.argument("name")
@options.output
def get_pool(name: str, output: str) -> None:
    """Print a pool."""
    with leader() as client:
        pool = client.call(remote.config.pool(name))
    show([_pool_row(pool)], output)


@pools.command("import")
@click.argument("file")
@options.output
def import_pools(file: str, output: str) -> None:
    """Import pools from a JSON or YAML file. All are stored, or none."""
    entries = read_file(file)
    found = {name: _read_pool(file, name, fields) for name, fields in entries.items()}
    rates = {name: fields["rate"] or 0 for name, fields in entries.items() if "rate" in fields}
    with leader() as client:
        client.call(remote.config.set_pools(found, rates=rates))
    tell(f"Imported {counted(len(found), 'pool')}.", {"imported": list(found)}, output)


@pools.command("export")
@click.argument("file")
@options.output
def export_pools(file: str, output: str) -> None:
    """Write all pools as JSON. FILE can be - for stdout."""
    with leader() as client:
        found = client.call(remote.config.pools())
    exported = {
        pool.name: {"slots": pool.slots, "description": pool.description, "include_deferred": False}
        | ({} if pool.rate is None else {"rate": pool.rate})
        for pool in found
    }
    write_file(file, json.dumps(exported, indent=4, sort_keys=True), len(exported), "pool", output)


def _pool_row(pool: PoolInfo) -> Row:
    return {
        "pool": pool.name,
        "slots": pool.slots,
        "occupied": pool.occupied,
        "rate": pool.rate,
        "description": pool.description,
        "include_deferred": False,
    }


def _read_pool(file: str, name: str, fields: Any) -> tuple[int, str]:
    """Return the slots and the description of one entry of a file."""
    try:
        slots = int(str(fields["slots"]))
    except (KeyError, TypeError, ValueError):
        raise AirflowBadRequest(
            f'The pool {name!r} in {file} must be like {{"slots": 4, "description": ""}}.'
        ) from None
    if str(fields.get("include_deferred")).lower() == "true":
        raise AirflowBadRequest(
            f"The pool {name!r} sets include_deferred, which Tideloop does not support. Set it to false."
        )
    return slots, str(fields.get("description") or "")
