"""`tideloop dags`."""

import json
from collections import Counter
from datetime import datetime
from typing import Any

import click

from ..model.errors import counted
from . import options
from .backfill import backfill_dag
from .leader import leader
from .lookup import find_run, select_dags
from .output import FOR_PROGRAMS, Row, as_text, iso, show, tell, warn

_OUTSIDE = "Warning: as in Airflow, the run leaves out {}: its date is outside their start_date and end_date."


@click.group(cls=options.Group)
def dags() -> None:
    """Inspect, trigger, test, backfill and pause DAGs."""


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
@options.dag_id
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
    show([_run_row(run, output) | (extra if output in FOR_PROGRAMS else {})], output)
    if run["excluded"]:
        warn(_OUTSIDE.format(", ".join(run["excluded"])))
    if is_paused:
        warn(f"The DAG is paused, so the run waits for `tideloop dags unpause {dag_id}`.")
    elif not client.greeting.scheduling:
        warn("No daemon is running, so the run waits for `tideloop serve`.")


@dags.command()
@options.dag_id
@click.argument("logical_date", type=options.DATE, required=False)
@options.conf
@click.option("-f", "--dagfile-path", type=click.Path(exists=True), help="Airflow 3's name for --subdir.")
@options.subdir
@options.output
def test(
    dag_id: str,
    logical_date: datetime | None,
    conf: Any,
    dagfile_path: str | None,
    subdir: str | None,
    output: str,
) -> None:
    """Execute one run now, paused or not, and print its logs. It replaces a run with the same logical date."""
    ended: list[Row] = []

    def on_item(item: Any) -> None:
        if isinstance(item, dict):
            ended.append(item)  # pyright: ignore[reportUnknownArgumentType]
        else:
            click.echo(
                "\n".join(f"[{item[0] or dag_id}] {line}" for line in item[1].splitlines()),
                err=output in FOR_PROGRAMS,
            )

    with leader(subdir or dagfile_path) as client:
        client.call("test", on_item, dag_id=dag_id, conf=conf, logical_date=logical_date)
        [run] = ended
        tasks = client.call("task_instances", run=(dag_id, run["run_id"]))
    if run["excluded"]:
        warn(_OUTSIDE.format(", ".join(run["excluded"])))
    for task in tasks:
        if task["state"] == "failed":
            click.echo(as_text(f"{task['task_id']} failed: {task['reason']}"), err=output in FOR_PROGRAMS)
    counts = ", ".join(
        f"{count} {state}" for state, count in Counter(task["state"] for task in tasks).items()
    )
    tell(
        f"The run {run['run_id']} ended in {run['state']} ({counts or 'no tasks'}).",
        _run_row(run, output),
        output,
    )
    if run["state"] != "success":
        raise SystemExit(1)


def _selecting(command: Any) -> Any:
    regex = click.option("--treat-dag-id-as-regex", "--treat-dag-as-regex", "is_regex", is_flag=True)
    return dags.command()(options.dag_id(regex(options.yes(options.subdir(options.output(command))))))


@_selecting
def pause(dag_id: str, is_regex: bool, yes: bool, subdir: str | None, output: str) -> None:
    """Create no more runs and start no more tasks. What is running goes on."""
    with leader(subdir) as client:
        for name in (names := select_dags(client, dag_id, is_regex)):
            client.call("pause", dag_id=name)
    show([{"dag_id": name, "is_paused": True} for name in names], output)


@_selecting
def unpause(dag_id: str, is_regex: bool, yes: bool, subdir: str | None, output: str) -> None:
    """Let a DAG run, and say how many runs that starts."""
    with leader(subdir) as client:
        counts = {name: client.call("unpause", dag_id=name) for name in select_dags(client, dag_id, is_regex)}
        _warn_about([client.call("dag", dag_id=name) for name in counts])
    show(
        [{"dag_id": name, "is_paused": False, "runs_to_start": count} for name, count in counts.items()],
        output,
    )
    total = sum(counts.values())
    when = "" if client.greeting.scheduling else " once the daemon is running"
    more = "at least " if 100_000 in counts.values() else ""
    click.echo(f"This starts {more}{counted(total, 'run')}{when}.", err=output in FOR_PROGRAMS)


@dags.command("next-execution")
@options.dag_id
@click.option("-n", "--num-executions", type=click.IntRange(1, 100_000), default=1)
@options.subdir
@options.output
def next_execution(dag_id: str, num_executions: int, subdir: str | None, output: str) -> None:
    """Print the logical dates of the next scheduled runs."""
    with leader(subdir) as client:
        runs, dag = (
            client.call("next_runs", dag_id=dag_id, count=num_executions),
            client.call("dag", dag_id=dag_id),
        )
    _warn_about([dag])
    if dag["is_paused"]:
        warn("The DAG is paused.")
    if output in FOR_PROGRAMS:
        show([{key: iso(value) for key, value in run.items()} for run in runs], output)
    else:
        click.echo("\n".join(iso(run["logical_date"]) for run in runs) or "None")


@dags.command()
@options.dag_id
@options.subdir
@options.output
def details(dag_id: str, subdir: str | None, output: str) -> None:
    """Print a DAG's properties."""
    with leader(subdir) as client:
        dag, runs = client.call("dag", dag_id=dag_id), client.call("next_runs", dag_id=dag_id)
    dag |= {key: iso(dag[key]) or None for key in ("start_date", "end_date")}
    dag["next_dagrun"] = iso(runs[0]["logical_date"]) if runs else None
    show(
        [dag]
        if output in FOR_PROGRAMS
        else [{"property_name": k, "property_value": v} for k, v in dag.items()],
        output,
    )


@dags.command()
@options.dag_id
@click.argument("run")
@options.subdir
@options.output
def state(dag_id: str, run: str, subdir: str | None, output: str) -> None:
    """Print a run's state, and its conf if it has one. RUN is a run id or a logical date."""
    with leader(subdir) as client:
        found = find_run(client, dag_id, run)
    conf = f", {json.dumps(found['conf'])}" if found["conf"] else ""
    tell(found["state"] + conf, _run_row(found, output) | {"conf": found["conf"]}, output)


@dags.command()
@options.dag_id
@options.output
def why(dag_id: str, output: str) -> None:
    """Say what the DAG is waiting for."""
    with leader() as client:
        sentence = client.call("why_dag", dag_id=dag_id)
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
        graph = client.call("graph", dag_id=dag_id)
    if save is not None:
        drawing.save(drawing.as_dot(dag_id, graph), save)
        tell(f"File {save} saved", {"dag_id": dag_id, "file": save}, output)
    else:
        tell(
            drawing.as_dot(dag_id, graph) if dot else drawing.as_tree(graph),
            {"dag_id": dag_id} | graph,
            output,
        )


@dags.command()
@options.dag_id
@click.argument("run")
@click.argument("new_state", metavar="STATE", type=click.Choice(["success", "failed"], case_sensitive=False))
@options.output
def mark(dag_id: str, run: str, new_state: str, output: str) -> None:
    """Mark a run success or failed, and stop what it is running."""
    with leader() as client:
        marked = client.call(
            "mark_run", run=(dag_id, find_run(client, dag_id, run)["run_id"]), state=new_state
        )
    show([_run_row(marked, output)], output)


@dags.command()
@options.dag_id
@options.yes
@options.output
def delete(dag_id: str, yes: bool, output: str) -> None:
    """Delete all of a DAG's runs, XComs and logs. If its file remains, the DAG stays, paused."""
    with leader() as client:
        client.call("runs", dag_id=dag_id, limit=0)
        options.confirm(f"Delete the whole history of {dag_id}?", yes)
        count = client.call("delete_dag", dag_id=dag_id)
    tell(f"Deleted {counted(count, 'run')} of {dag_id}.", {"dag_id": dag_id, "runs_deleted": count}, output)


@dags.command("delete-run")
@options.dag_id
@click.argument("run")
@options.yes
@options.output
def delete_run(dag_id: str, run: str, yes: bool, output: str) -> None:
    """Delete a run with its XComs and logs. Its interval is not scheduled again."""
    with leader() as client:
        run_id = find_run(client, dag_id, run)["run_id"]
        options.confirm(f"Delete the run {run_id} of {dag_id}?", yes)
        client.call("delete_run", run=(dag_id, run_id))
    tell(f"Deleted the run {run_id}.", {"dag_id": dag_id, "run_id": run_id}, output)


dags.add_command(backfill_dag)


def _run_row(run: Row, output: str) -> Row:
    row = {
        "dag_id": run["dag_id"],
        "run_id": run["run_id"],
        "state": run["state"],
        "logical_date": iso(run["logical_date"]),
    }
    if output in FOR_PROGRAMS:  # the keys of both Airflow 2 and 3
        row |= {"execution_date": row["logical_date"], "run_after": iso(run["run_after"])}
    return row | {"start_date": iso(run["started_at"]), "end_date": iso(run["ended_at"])}


def _warn_about(found: list[Row]) -> None:
    for dag in found:
        for warning in dag["warnings"]:
            warn(f"Warning: {dag['fileloc']}: {warning}")
