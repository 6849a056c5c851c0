"""`tideloop dags`."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

import click

from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..service.wire import Client
from . import options
from .leader import leader
from .output import Row, as_text, iso, show, warn

_OUTSIDE = "Warning: as in Airflow, the run leaves out {}: its date is outside their start_date and end_date."


@click.group()
def dags() -> None:
    """List, trigger, test, pause and unpause DAGs."""


@dags.command("list")
@options.subdir
@options.output
def list_dags(subdir: str | None, output: str) -> None:
    """List the DAGs."""
    with leader(subdir) as client:
        found, errors = client.call("dags"), client.call("import_errors")
    show(
        [
            {key: dag[key] for key in ("dag_id", "fileloc", "owners", "is_paused", "schedule")}
            for dag in found
        ],
        output,
    )
    _warn_about(found)
    if errors:
        warn(f"{len(errors)} file(s) did not load. See `tideloop dags list-import-errors`.")


@dags.command("list-import-errors")
@options.subdir
@options.output
def list_import_errors(subdir: str | None, output: str) -> None:
    """List the files that do not load. Exits with 1 if there are any."""
    with leader(subdir) as client:
        errors, found = client.call("import_errors"), client.call("dags")
    if output == "table" and errors:
        click.echo(as_text("\n\n".join(errors.values())))
    else:
        show([{"filepath": path, "error": error} for path, error in errors.items()], output)
    _warn_about(found)
    if errors:
        raise SystemExit(1)


@dags.command("list-runs")
@click.argument("dag_id", required=False)
@click.option("-d", "--dag-id", "named_dag_id", help="Airflow 2's way to name the DAG.")
@click.option("--state", type=click.Choice(["queued", "running", "success", "failed"], case_sensitive=False))
@click.option("-s", "--start-date", type=options.DATE, help="The earliest logical date.")
@click.option("-e", "--end-date", type=options.DATE, help="The latest logical date.")
@click.option("--no-backfill", is_flag=True, help="Leave out backfill runs.")
@options.output
def list_runs(
    dag_id: str | None,
    named_dag_id: str | None,
    state: str | None,
    start_date: datetime | None,
    end_date: datetime | None,
    no_backfill: bool,
    output: str,
) -> None:
    """List a DAG's runs, newest first."""
    if not (dag_id := dag_id or named_dag_id):
        raise click.UsageError("Missing argument 'DAG_ID'.")
    with leader() as client:
        runs = client.call("runs", dag_id=dag_id, state=state, start=start_date, end=end_date)
    show(
        [_run_row(run, output) for run in runs if not (no_backfill and run["run_type"] == "backfill")], output
    )


@dags.command()
@click.argument("dag_id")
@options.conf
@click.option("-r", "--run-id")
@click.option("-e", "-l", "--exec-date", "--logical-date", "logical_date", type=options.DATE)
@click.option(
    "--no-replace-microseconds", is_flag=True, expose_value=False, help="Microseconds are always kept."
)
@options.subdir
@options.output
def trigger(
    dag_id: str, conf: Any, run_id: str | None, logical_date: datetime | None, subdir: str | None, output: str
) -> None:
    """Create a run. The daemon executes it."""
    with leader(subdir) as client:
        run = client.call("trigger", dag_id=dag_id, conf=conf, run_id=run_id, logical_date=logical_date)
        is_paused = client.call("dag", dag_id=dag_id)["is_paused"]
    extra: Row = {"dag_run_id": run["run_id"], "conf": run["conf"], "run_type": run["run_type"]}
    extra |= {key: iso(run[key]) for key in ("data_interval_start", "data_interval_end")}
    show([_run_row(run, output) | (extra if output in ("json", "yaml") else {})], output)
    if run["excluded"]:
        warn(_OUTSIDE.format(", ".join(run["excluded"])))
    if is_paused:
        warn(f"The DAG is paused, so the run waits for `tideloop dags unpause {dag_id}`.")
    elif not client.greeting.scheduling:
        warn("No daemon is running, so the run waits for `tideloop serve`.")


@dags.command()
@click.argument("dag_id")
@click.argument("logical_date", type=options.DATE, required=False)
@options.conf
@click.option("-f", "--dagfile-path", type=click.Path(exists=True), help="Airflow 3's name for --subdir.")
@options.subdir
def test(
    dag_id: str, logical_date: datetime | None, conf: Any, dagfile_path: str | None, subdir: str | None
) -> None:
    """Execute one run now, paused or not, and print its logs. It replaces a run with the same logical date."""
    ended: list[Row] = []

    def on_item(item: Any) -> None:
        if isinstance(item, dict):
            ended.append(item)  # pyright: ignore[reportUnknownArgumentType]
        else:
            click.echo("\n".join(f"[{item[0] or dag_id}] {line}" for line in item[1].splitlines()))

    with leader(subdir or dagfile_path) as client:
        client.call("test", on_item, dag_id=dag_id, conf=conf, logical_date=logical_date)
        [run] = ended
        tasks = client.call("task_instances", run=(dag_id, run["run_id"]))
    if run["excluded"]:
        warn(_OUTSIDE.format(", ".join(run["excluded"])))
    for task in tasks:
        if task["state"] == "failed":
            click.echo(as_text(f"{task['task_id']} failed: {task['reason']}"))
    counts = ", ".join(
        f"{count} {state}" for state, count in Counter(task["state"] for task in tasks).items()
    )
    click.echo(f"The run {run['run_id']} ended in {run['state']} ({counts or 'no tasks'}).")
    if run["state"] != "success":
        raise SystemExit(1)


def _selecting(command: Any) -> Any:
    regex = click.option("--treat-dag-id-as-regex", "--treat-dag-as-regex", "is_regex", is_flag=True)
    return dags.command()(
        click.argument("dag_id")(regex(options.yes(options.subdir(options.output(command)))))
    )


def _select(client: Client, dag_id: str, is_regex: bool) -> list[str]:
    if not is_regex:
        return [dag_id]
    try:
        pattern = re.compile(dag_id)
    except re.error as error:
        raise AirflowBadRequest(f"{dag_id!r} is not a regular expression: {error}.") from None
    if not (matches := [dag["dag_id"] for dag in client.call("dags") if pattern.search(dag["dag_id"])]):
        raise AirflowNotFoundException(f"No DAG id matches {dag_id!r}.")
    return matches


@_selecting
def pause(dag_id: str, is_regex: bool, subdir: str | None, output: str) -> None:
    """Create no more runs and start no more tasks. What is running goes on."""
    with leader(subdir) as client:
        for name in (names := _select(client, dag_id, is_regex)):
            client.call("pause", dag_id=name)
    show([{"dag_id": name, "is_paused": True} for name in names], output)


@_selecting
def unpause(dag_id: str, is_regex: bool, subdir: str | None, output: str) -> None:
    """Let a DAG run, and say how many runs that starts."""
    with leader(subdir) as client:
        counts = {name: client.call("unpause", dag_id=name) for name in _select(client, dag_id, is_regex)}
        _warn_about([client.call("dag", dag_id=name) for name in counts])
    show(
        [{"dag_id": name, "is_paused": False, "runs_to_start": count} for name, count in counts.items()],
        output,
    )
    total = sum(counts.values())
    when = "" if client.greeting.scheduling else " once the daemon is running"
    more = " or more" if 100_000 in counts.values() else ""
    click.echo(f"This starts {total}{more} run{'s' * (total != 1)}{when}.", err=output in ("json", "yaml"))


@dags.command("next-execution")
@click.argument("dag_id")
@click.option("-n", "--num-executions", type=click.IntRange(1, 100_000), default=1)
@options.subdir
def next_execution(dag_id: str, num_executions: int, subdir: str | None) -> None:
    """Print the logical dates of the next scheduled runs."""
    with leader(subdir) as client:
        runs, dag = (
            client.call("next_runs", dag_id=dag_id, count=num_executions),
            client.call("dag", dag_id=dag_id),
        )
    _warn_about([dag])
    if dag["is_paused"]:
        warn("The DAG is paused.")
    click.echo("\n".join(iso(run["logical_date"]) for run in runs) or "None")


def _run_row(run: Row, output: str) -> Row:
    row = {
        "dag_id": run["dag_id"],
        "run_id": run["run_id"],
        "state": run["state"],
        "logical_date": iso(run["logical_date"]),
    }
    if output in ("json", "yaml"):  # the keys of both Airflow 2 and 3
        row |= {"execution_date": row["logical_date"], "run_after": iso(run["run_after"])}
    return row | {"start_date": iso(run["started_at"]), "end_date": iso(run["ended_at"])}


def _warn_about(found: list[Row]) -> None:
    for dag in found:
        for warning in dag["warnings"]:
            warn(f"Warning: {dag['fileloc']}: {warning}")
