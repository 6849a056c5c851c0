"""`tideloop assets`: listing assets and their events, and recording an update."""

from typing import Any

import click

from ..model.asset_views import AssetInfo
from ..model.plans import seal
from ..service.client import remote
from . import options
from .dag_runs import trigger
from .leader import leader
from .output import Row, as_row, only_columns, show, tell, warn


@click.group("assets", cls=options.Group)
def assets() -> None:
    """Assets and their events."""


@assets.command("list")
@options.columns
@options.output
def list_assets(columns: str | None, output: str) -> None:
    """List the assets, with who updates them and who waits for them."""
    with leader() as client:
        found = client.call(remote.assets.assets())
    show(only_columns([_asset_row(asset) for asset in found], columns), output)


@assets.command()
@click.option("--name", "--uri", "asset", required=True, help="The asset's name or URI.")
@options.output
def details(asset: str, output: str) -> None:
    """Print one asset."""
    with leader() as client:
        found = client.call(remote.assets.asset(asset))
    show([_asset_row(found)], output)


@assets.command()
@click.argument("asset", required=False)
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@options.output
def events(asset: str | None, limit: int, output: str) -> None:
    """List the updates of an asset, or of all, newest first."""
    with leader() as client:
        found = client.call(remote.assets.asset_events(asset, limit=limit, masked=True))
    show([as_row(event) for event in found], output)


@assets.command("add-event")
@click.argument("asset")
@click.option("--extra", type=options.JSON_OBJECT, help="What to say about the update, as a JSON object.")
@options.flag("-n", "--dry-run", help="Only say what it would mean to each DAG.")
@options.output
def add_event(asset: str, extra: dict[str, Any] | None, dry_run: bool, output: str) -> None:
    """Say that an asset was updated, which starts the DAGs that wait for it."""
    with leader() as client:
        plan = client.call(remote.assets.preview_asset_event(asset))
        if dry_run:
            show([{"dag_id": dag_id, "effect": hearing} for dag_id, hearing in plan.dags.items()], output)
            return
        for dag_id, hearing in plan.dags.items():
            warn(f"{dag_id} {hearing.words}.")
        event = client.call(remote.assets.add_asset_event(asset, extra, confirmed=seal(plan)))
    tell(f"Recorded an update of {event.name}.", as_row(event), output)


@assets.command()
@click.option("--name", "--uri", "asset", required=True, help="The asset's name or URI.")
@options.output
@click.pass_context
def materialize(context: click.Context, asset: str, output: str) -> None:
    """Trigger the one DAG that updates an asset."""
    with leader() as client:
        dag_id = client.call(remote.assets.asset(asset)).only_producer()
    context.invoke(trigger, dag_id=dag_id, output=output)


def _asset_row(asset: AssetInfo) -> Row:
    return {
        "name": asset.name,
        "uri": asset.uri,
        "group": asset.group,
        "extra": asset.extra,
        "producers": [f"{dag_id}.{task_id}" for dag_id, task_id in asset.producers],
        "consumers": asset.consumers,
        "updated_at": None if asset.last_event is None else asset.last_event.at,
    }
