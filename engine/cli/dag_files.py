"""The commands of `tideloop dags` that list DAGs, their properties and their files."""

from datetime import timedelta
from itertools import groupby

import click

from ..model.errors import counted
from ..model.instants import maybe_datetime, to_datetime
from ..model.query import UNLIMITED
from ..model.query_fields import DagQuery
from ..model.summaries import DagCard, file_token
from ..model.views import DagInfo
from ..service.client import Client, remote
from . import options
from .airflow_only import BUNDLE
from .leader import leader
from .output import FOR_PROGRAMS, Row, as_row, as_text, iso, only_columns, show, warn

_FROM_BUNDLE = {"bundle_name": BUNDLE, "bundle_version": None}


@click.command("list", cls=options.Command)
@options.columns
@options.subdir
@options.output
def list_dags(columns: str | None, subdir: str | None, output: str) -> None:
    """List the DAGs. --columns takes any of the properties that `dags details` prints."""
    with leader(subdir) as client:
        found = client.call(remote.dags.dags())
        errors = client.call(remote.dags.import_errors())
        cards = {card.spec.dag_id: card for card in _cards(client)} if columns else {}
    if columns:
        rows = only_columns(
            [_properties(dag, cards[dag.dag_id]) for dag in found if dag.dag_id in cards], columns
        )
    else:
        rows = only_columns([as_row(dag) for dag in found], "dag_id,fileloc,owners,is_paused,schedule")
        rows = [row | _FROM_BUNDLE for row in rows] if output in FOR_PROGRAMS else rows
    show(rows, output)
    warn_about(found)
    if errors:
        warn(f"{len(errors)} file(s) did not load. See `tideloop dags list-import-errors`.")


@click.command("list-import-errors", cls=options.Command)
@options.subdir
@options.output
def list_import_errors(subdir: str | None, output: str) -> None:
    """List the files that do not load. Exits with 1 if there are any."""
    with leader(subdir) as client:
        errors = client.call(remote.dags.import_errors())
        found = client.call(remote.dags.dags())
    if output == "table" and errors:
        click.echo(as_text("\n\n".join(errors.values())))
    else:
        more = {"bundle_name": BUNDLE} if output in FOR_PROGRAMS else {}
        show([{"filepath": path, "error": error} | more for path, error in errors.items()], output)
    warn_about(found)
    if errors:
        raise SystemExit(1)


@click.command(cls=options.Command)
@options.dag_id
@options.subdir
@options.output
def details(dag_id: str, subdir: str | None, output: str) -> None:
    """Print a DAG's properties."""
    with leader(subdir) as client:
        dag = client.call(remote.dags.dag(dag_id))
        card = client.call(remote.directory.dag_card(dag_id))
        runs = client.call(remote.dags.next_runs(dag_id))
    properties = _properties(dag, card) | {
        "next_dagrun": iso(runs[0].logical_date or runs[0].run_after) if runs else None
    }
    if output in FOR_PROGRAMS:
        show([properties], output)
    else:
        rows = [{"property_name": name, "property_value": value} for name, value in properties.items()]
        show(rows, output)


@click.command(cls=options.Command)
@options.subdir
@options.output
def report(subdir: str | None, output: str) -> None:
    """List the files that have DAGs, the slowest to load first."""
    with leader(subdir) as client:
        client.call(remote.dags.dags())  # It finds the files that are new.
        cards = [card for card in _cards(client) if card.is_loaded]
    cards.sort(key=lambda card: (-(card.load_seconds or 0), card.relative_fileloc))
    rows: list[Row] = []
    for file, group in groupby(cards, lambda card: card.relative_fileloc):
        own = list(group)
        rows.append(
            {
                "file": file,
                "duration": str(timedelta(seconds=own[0].load_seconds or 0)),
                "dag_num": len(own),
                "task_num": sum(card.task_count for card in own),
                "dags": sorted(card.spec.dag_id for card in own),
            }
        )
    show(rows, output)


@click.command(cls=options.Command)
@options.subdir
def reserialize(subdir: str | None) -> None:
    """Load every file of the DAG folder again, changed or not, and wait for that."""
    with leader(subdir) as client:
        client.call(remote.directory.reload_file(None))
        found = client.call(remote.dags.dags())
        errors = client.call(remote.dags.import_errors())
    click.echo(f"Loaded {counted(sum(dag.is_loaded for dag in found), 'DAG')}.")
    if errors:
        warn(f"{len(errors)} file(s) did not load. See `tideloop dags list-import-errors`.")


COMMANDS = (list_dags, list_import_errors, details, report, reserialize)


def warn_about(found: list[DagInfo]) -> None:
    for dag in found:
        for warning in dag.warnings:
            warn(f"Warning: {dag.fileloc}: {warning}")


def _cards(client: Client) -> list[DagCard]:
    return client.call(remote.directory.search_dags(DagQuery(limit=UNLIMITED))).items


def _properties(dag: DagInfo, card: DagCard) -> Row:
    """Give our own properties, and those of Airflow 2 and of 3."""
    spec = card.spec
    start, end = [iso(to_datetime(each)) for each in card.next_slot[:2]] if card.next_slot else (None, None)
    run_after = iso(maybe_datetime(card.next_run_after)) or None
    return (
        as_row(dag)
        | _FROM_BUNDLE
        | {
            "start_date": iso(dag.start_date) or None,
            "end_date": iso(dag.end_date) or None,
            "dag_display_name": spec.display_name or dag.dag_id,
            "is_active": card.is_loaded,
            "is_stale": not card.is_loaded,
            "is_subdag": spec.parent is not None,
            "root_dag_id": spec.parent,
            "relative_fileloc": card.relative_fileloc,
            "file_token": file_token(spec.fileloc),
            "last_parsed_time": iso(maybe_datetime(card.loaded_at)) or None,
            "last_parse_duration": card.load_seconds,
            "has_import_errors": card.error is not None,
            "has_task_concurrency_limits": card.has_task_limits,
            "schedule_interval": dag.schedule,
            "timetable_summary": dag.schedule,
            "timetable_periodic": spec.schedule.is_periodic,
            "is_backfillable": spec.schedule.is_periodic,
            "next_dagrun": start,
            "next_dagrun_logical_date": start,
            "next_dagrun_data_interval_start": start,
            "next_dagrun_data_interval_end": end,
            "next_dagrun_create_after": run_after,
            "next_dagrun_run_after": run_after,
            "timetable_description": None,
            "last_expired": None,
        }
    )
