"""`tideloop dags`: the commands about DAGs themselves. `dag_files`, `dag_runs` and `backfill` have the rest."""

import click

from ..model.errors import counted
from ..model.findings import MOST_COUNTED
from ..model.plans import UnpausePlan, runs_in_words, seal
from ..model.views import Upcoming
from ..service.client import remote
from . import dag_files, dag_runs, options
from .backfill import backfill_dag
from .leader import leader
from .lookup import select_dags
from .output import FOR_PROGRAMS, Row, as_row, iso, show, tell, warn
from .run_control import cancel
from .task_repair import clear_run

_FIELDS = {
    "logical_date": "logical_date",
    "data_interval.start": "data_interval_start",
    "data_interval.end": "data_interval_end",
    "run_after": "run_after",
}
"""The key of a row, by Airflow's name for the field."""


@click.group(
    cls=options.Group, commands=[*dag_files.COMMANDS, *dag_runs.COMMANDS, backfill_dag, cancel, clear_run]
)
def dags() -> None:
    """Inspect, trigger, test, backfill and pause DAGs."""


@dags.command()
@options.dag_id
@options.dag_id_is_regex
@options.yes
@options.subdir
@options.output
def pause(dag_id: str, is_regex: bool, yes: bool, subdir: str | None, output: str) -> None:
    """Create no more runs and start no more tasks. What is running goes on."""
    with leader(subdir) as client:
        names = select_dags(client, dag_id, is_regex)
        if is_regex and not yes:
            warn("\n".join(f"  {name}" for name in names))
            options.confirm(f"Pause {counted(len(names), 'DAG')}?", yes)
        for name in names:
            for backfill_id in client.call(remote.dags.pause(name)):
                warn(f"The backfill {backfill_id} waits too, until {name} is unpaused.")
    show([{"dag_id": name, "is_paused": True} for name in names], output)


@dags.command()
@options.dag_id
@options.dag_id_is_regex
@options.flag("-n", "--dry-run", help="Only say what it would start.")
@options.yes
@options.subdir
@options.output
def unpause(dag_id: str, is_regex: bool, dry_run: bool, yes: bool, subdir: str | None, output: str) -> None:
    """Let a DAG run, and say how many runs that starts. With a regular expression, it asks first."""
    with leader(subdir) as client:
        names = select_dags(client, dag_id, is_regex)
        asks = is_regex and not yes
        plans = [client.call(remote.dags.preview_unpause(name)) for name in names if asks or dry_run]
        if dry_run:
            show([as_row(plan) | {"runs_to_start": plan.starts} for plan in plans], output)
            return
        if asks:
            _confirm_unpause(plans)
        seals = {plan.dag_id: seal(plan) for plan in plans}
        counts = {name: client.call(remote.dags.unpause(name, confirmed=seals.get(name))) for name in names}
        dag_files.warn_about([client.call(remote.dags.dag(name)) for name in names])
    rows = [{"dag_id": name, "is_paused": False, "runs_to_start": count} for name, count in counts.items()]
    show(rows, output)
    runs = runs_in_words(sum(counts.values()))
    when = "" if client.has_daemon else " once the daemon is running"
    click.echo(f"This starts {runs}{when}.", err=output in FOR_PROGRAMS)


@dags.command("next-execution")
@options.dag_id
@click.option("-n", "--num-executions", type=click.IntRange(1, MOST_COUNTED), default=1)
@click.option("--field", type=click.Choice(list(_FIELDS)), help="What to print in place of the logical date.")
@options.flag("--table", help="Print all the dates of each run.")
@options.subdir
@options.output
def next_execution(
    dag_id: str, num_executions: int, field: str | None, table: bool, subdir: str | None, output: str
) -> None:
    """Print the logical dates of the next scheduled runs, or for a stored schedule's, when they are due."""
    with leader(subdir) as client:
        runs = client.call(remote.dags.next_runs(dag_id, num_executions))
        dag = client.call(remote.dags.dag(dag_id))
    dag_files.warn_about([dag])
    if dag.is_paused:
        warn("The DAG is paused.")
    rows = [_upcoming_row(run) for run in runs]
    if table or output in FOR_PROGRAMS:
        show(rows, output)
    else:
        click.echo(
            "\n".join(row[_FIELDS[field or "logical_date"]] or row["run_after"] for row in rows) or "None"
        )


@dags.command()
@options.dag_id
@options.output
def versions(dag_id: str, output: str) -> None:
    """List the versions of a DAG that are kept, oldest first."""
    with leader() as client:
        found = client.call(remote.versions.dag_versions(dag_id))
    show([as_row(version) | {"created_at": iso(version.created_at)} for version in found], output)


@dags.command()
@options.dag_id
@options.output
def why(dag_id: str, output: str) -> None:
    """Say what the DAG is waiting for."""
    with leader() as client:
        sentence = client.call(remote.why.why_dag(dag_id))
    tell(sentence, {"dag_id": dag_id, "why": sentence}, output)


@dags.command("show")
@options.dag_id
@click.option(
    "-s", "--save", type=click.Path(dir_okay=False), help="Write a picture: .png, .svg, .pdf or .dot."
)
@options.flag("--dot", help="Print Graphviz source.")
@options.subdir
@options.output
def show_dag(dag_id: str, save: str | None, dot: bool, subdir: str | None, output: str) -> None:
    """Draw a DAG in the terminal, or as a picture."""
    from . import drawing

    with leader(subdir) as client:
        graph = client.call(remote.dags.graph(dag_id))
    if save is not None:
        drawing.save(drawing.as_dot(dag_id, graph), save)
        tell(f"File {save} saved", {"dag_id": dag_id, "file": save}, output)
        return
    text = drawing.as_dot(dag_id, graph) if dot else drawing.as_tree(graph)
    tell(text, {"dag_id": dag_id} | as_row(graph), output)


@dags.command()
@options.dag_id
@options.yes
@options.output
def delete(dag_id: str, yes: bool, output: str) -> None:
    """Delete all of a DAG's runs, XComs and logs. If its file remains, the DAG stays, paused."""
    with leader() as client:
        client.call(remote.history.runs(dag_id, limit=0))  # An unknown DAG is refused before the question.
        options.confirm(f"Delete the whole history of {dag_id}?", yes)
        count = client.call(remote.deleting.delete_dag(dag_id))
    tell(f"Deleted {counted(count, 'run')} of {dag_id}.", {"dag_id": dag_id, "runs_deleted": count}, output)


def _confirm_unpause(plans: list[UnpausePlan]) -> None:
    for plan in plans:
        dates = f" (from {iso(plan.first)} to {iso(plan.last)})" if plan.first else ""
        warn(f"  {plan.dag_id}: {', '.join(plan.parts()) or 'no runs'}{dates}")
    runs = runs_in_words(sum(plan.starts for plan in plans))
    options.confirm(f"Unpause {counted(len(plans), 'DAG')}, which starts {runs}?", False)


def _upcoming_row(run: Upcoming) -> Row:
    return {
        "logical_date": iso(run.logical_date),
        "data_interval_start": iso(run.logical_date),
        "data_interval_end": iso(run.data_interval_end),
        "run_after": iso(run.run_after),
    }
