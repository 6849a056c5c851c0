"""`tideloop schedules`."""

from typing import Any

import click

from ..model.query import UNLIMITED
from ..model.schedules import ScheduleInfo, ScheduleQuery
from ..service.client import remote
from . import options
from .leader import leader
from .output import Row, as_row, iso, show, tell, warn

_key = click.argument("key")


@click.group(cls=options.Group)
def schedules() -> None:
    """Manage a DAG's stored schedules."""


@schedules.command("list")
@options.dag_id
@click.option("--search", help="Only the keys that contain this text.")
@click.option("--after", metavar="KEY", help="Begin after this key.")
@click.option("--limit", type=click.IntRange(1, UNLIMITED), default=100, show_default=True)
@options.output
def list_schedules(dag_id: str, search: str | None, after: str | None, limit: int, output: str) -> None:
    """List a DAG's stored schedules by key."""
    query = ScheduleQuery(order=[("key", "asc")], limit=limit)
    if search is not None:
        query = query.also("key", "like", search)
    if after is not None:
        query = query.also("key", ">", after)
    with leader() as client:
        page = client.call(remote.schedules.search_schedules(dag_id, query))
    show([_row(each) for each in page.items], output)
    if more := page.total - len(page.items):
        warn(f"Not shown: {more:,} more. Raise --limit, or give the last key as --after.")


@schedules.command("get")
@options.dag_id
@_key
@options.output
def get_schedule(dag_id: str, key: str, output: str) -> None:
    """Print a stored schedule."""
    with leader() as client:
        found = client.call(remote.schedules.shown_schedule(dag_id, key))
    show([_row(found)], output)


@schedules.command("set")
@options.dag_id
@_key
@click.argument("cron")
@click.option("--timezone", help="Such as Asia/Seoul. Default: as it is, or else default_timezone.")
@click.option("-c", "--conf", type=options.JSON_OBJECT, help="Its runs' conf, as JSON. Default: as it is.")
@options.output
def set_schedule(
    dag_id: str, key: str, cron: str, timezone: str | None, conf: dict[str, Any] | None, output: str
) -> None:
    """Create or change a stored schedule. Put CRON in quotes."""
    with leader() as client:
        made = client.call(remote.schedules.edit_schedule(dag_id, key, cron, timezone=timezone, conf=conf))
    tell(f"Stored the schedule {key}. Its next run is at {iso(made.next_run)}.", _row(made), output)


@schedules.command("delete")
@options.dag_id
@_key
@options.output
def delete_schedule(dag_id: str, key: str, output: str) -> None:
    """Delete a stored schedule. The runs that it has made go on."""
    with leader() as client:
        found = client.call(remote.schedules.shown_schedule(dag_id, key))
        client.call(remote.schedules.delete_schedule(dag_id, key))
    tell(f"Deleted the schedule {key}.", _row(found), output)


def _row(schedule: ScheduleInfo) -> Row:
    return as_row(schedule) | {"next_run": iso(schedule.next_run)}
