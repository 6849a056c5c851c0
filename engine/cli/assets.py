"""`tideloop assets`."""

from typing import Any

import click

from . import options
from .leader import leader
from .output import Row, show, tell


@click.group("assets", cls=options.Group)
def assets() -> None:
    """Assets and their events."""


def _row(asset: Row) -> Row:
    return {name: asset[name] for name in ("name", "uri", "group", "extra")} | {
        "producers": [".".join(pair) for pair in asset["producers"]],
        "consumers": asset["consumers"],
        "updated_at": asset["last_event"] and asset["last_event"]["at"],
    }


@assets.command("list")
@options.output
def list_assets(output: str) -> None:
    """List the assets, with who updates them and who waits for them."""
    with leader() as client:
        show([_row(asset) for asset in client.call("assets")], output)


@assets.command()
@click.option("--name", "--uri", "asset", required=True, help="The asset's name or URI.")
@options.output
def details(asset: str, output: str) -> None:
    """Print one asset."""
    with leader() as client:
        show([_row(client.call("asset", asset=asset))], output)


@assets.command()
@click.argument("asset", required=False)
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@options.output
def events(asset: str | None, limit: int, output: str) -> None:
    """List the updates of an asset, or of all, newest first."""
    with leader() as client:
        show(client.call("asset_events", asset=asset, limit=limit), output)


@assets.command("add-event")
@click.argument("asset")
@click.option("--extra", type=options.JSON_OBJECT, help="What to say about the update, as a JSON object.")
@options.output
def add_event(asset: str, extra: dict[str, Any] | None, output: str) -> None:
    """Say that an asset was updated, which starts the DAGs that wait for it."""
    with leader() as client:
        event = client.call("add_asset_event", asset=asset, extra=extra)
    tell(f"Recorded an update of {event['name']}.", event, output)
