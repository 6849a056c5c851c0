"""The commands of `tideloop dags` that are about runs."""

import json
import os
from collections import Counter
from datetime import datetime
from typing import Any

import click

from ..model.plans import paused_dags, seal
from ..model.records import task_name
from ..model.states import RunState, RunType, TaskState
from ..model.views import RunInfo
from ..service.client import remote
from . import options
from .leader import leader
from .lookup import find_run, find_run_ref
from .output import FOR_PROGRAMS, Row, as_row, as_text, iso, show, tell, warn


@click.command("list-runs", cls=options.Command)
@click.argument("dag_id", required=False)
@click.option("-d", "--dag-id", "named_dag_id", help="Airflow 2's way to name the DAG.")
@click.option("--state", type=click.Choice(["queued", "running", "success", "failed"], case_sensitive=False))
@click.option("-s", "--start-date", type=options.DATE, help="The earliest logical date.")
@click.option("-e", "--end-date", type=options.DATE, help="The latest logical date.")
@click.option("--limit", type=click.IntRange(min=1), help="At most this many.")
@click.option("--no-backfill", is_flag=True, help="Leave out backfill runs.")
@options.output
def list_runs(
    dag_id: str | None,
    named_dag_id: str | None,
    state: str | None,
    start_date: datetime | None,
    end_date: datetime | None,
    limit: int | None,
    no_backfill: bool,
    output: str,
) -> None:
    """List the runs of a DAG, or of all DAGs, newest first."""
    dag_id = dag_id or named_dag_id
    wanted = None if state is None else RunState(state)
    with leader() as client:
        runs = client.call(
            remote.history.runs(
                dag_id, wanted, start=start_date, end=end_date, limit=None if no_backfill else limit
            )
        )
    if no_backfill:
        runs = [run for run in runs if run.run_type is not RunType.BACKFILL_JOB]
    show([_run_row(run, output) for run in runs[:limit]], output)


@click.command(cls=options.Command)
@options.dag_id
@options.conf
@click.option("-r", "--run-id")
@click.option("-e", "-l", "--exec-date", "--logical-date", "logical_date", type=options.DATE)
@click.option("--run-after", type=options.DATE, help="Keep the run queued until then.")
@click.option(
    "--no-replace-microseconds", is_flag=True, expose_value=False, help="Microseconds are always kept."
)
@options.subdir
@options.output
def trigger(
    dag_id: str,
    conf: dict[str, Any] | None,
    run_id: str | None,
    logical_date: datetime | None,
    run_after: datetime | None,
    subdir: str | None,
    output: str,
) -> None:
    """Create a run. The daemon executes it."""
    with leader(subdir) as client:
        run = client.call(
            remote.runs.trigger(dag_id, conf, run_id=run_id, logical_date=logical_date, run_after=run_after)
        )
        shown = client.call(remote.history.run_record((dag_id, run.run_id)))
        dag = client.call(remote.dags.dag(dag_id))
    row = _run_row(run, output)
    if output in FOR_PROGRAMS:
        row |= {
            "dag_run_id": run.run_id,
            "conf": shown.conf,
            "run_type": run.run_type,
            "external_trigger": True,
            "last_scheduling_decision": None,
            "triggering_user_name": shown.triggered_by and shown.triggered_by[0],
            "data_interval_start": iso(run.data_interval_start),
            "data_interval_end": iso(run.data_interval_end),
        }
    show([row], output)
    _warn_about_excluded_tasks(run)
    if dag.is_paused:
        warn(f"The DAG is paused, so the run waits for `tideloop dags unpause {dag_id}`.")
    elif not client.has_daemon:
        warn("No daemon is running, so the run waits for `tideloop serve`.")


@click.command(cls=options.Command)
@options.dag_id
@click.argument("logical_date", type=options.DATE, required=False)
@options.conf
@click.option("-f", "--dagfile-path", type=click.Path(exists=True), help="Airflow 3's name for --subdir.")
@options.subdir
@options.output
def test(
    dag_id: str,
    logical_date: datetime | None,
    conf: dict[str, Any] | None,
    dagfile_path: str | None,
    subdir: str | None,
    output: str,
) -> None:
    """Execute one run now, paused or not, and print its logs. It replaces a run with the same logical date."""
    to_stderr = output in FOR_PROGRAMS
    run: RunInfo | None = None
    with leader(subdir or dagfile_path) as client:
        for item in client.stream(remote.runs.test(dag_id, conf, logical_date, ticket=os.urandom(8).hex())):
            if isinstance(item, RunInfo):
                run = item
                continue
            task_name, text = item
            lines = [f"[{task_name or dag_id}] {line}" for line in text.splitlines()]
            click.echo("\n".join(lines), err=to_stderr)
        assert run is not None, "The stream's last item is the run that has ended."
        tasks = client.call(remote.history.task_instances((dag_id, run.run_id)))

    _warn_about_excluded_tasks(run)
    for task in tasks:
        if task.state is TaskState.FAILED:
            click.echo(as_text(f"{task.task_id} failed: {task.reason}"), err=to_stderr)
    states = Counter(task.state for task in tasks)
    counts = ", ".join(f"{count} {state}" for state, count in states.items()) or "no tasks"
    tell(f"The run {run.run_id} ended in {run.state} ({counts}).", _run_row(run, output), output)
    if run.state is not RunState.SUCCESS:
        raise SystemExit(1)


@click.command(cls=options.Command)
@options.dag_id
@click.argument("run")
@options.subdir
@options.output
def state(dag_id: str, run: str, subdir: str | None, output: str) -> None:
    """Print a run's state, and its conf if it has one. RUN is a run id or a logical date."""
    with leader(subdir) as client:
        found = client.call(remote.history.run_record(find_run_ref(client, dag_id, run)))
    sentence = str(found.state)
    if found.conf:
        sentence += f", {json.dumps(found.conf)}"
    tell(sentence, _run_row(found, output) | {"conf": found.conf}, output)


@click.command(cls=options.Command)
@options.dag_id
@click.argument("run")
@click.argument("new_state", metavar="STATE", type=click.Choice(["success", "failed"], case_sensitive=False))
@options.flag("-n", "--dry-run", help="Only list what would change.")
@options.output
def mark(dag_id: str, run: str, new_state: str, dry_run: bool, output: str) -> None:
    """Mark a run success or failed, and stop what it is running. Its teardowns still run."""
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        plan = client.call(remote.repair.preview_mark_run(run_ref, RunState(new_state)))
        if dry_run:
            show([as_row(task) for task in (*plan.marked, *plan.teardowns)], output)
            return
        if plan.teardowns:
            names = ", ".join(task_name(task.task_id, task.map_index) for task in plan.teardowns)
            when = ", which wait until the DAG is unpaused" if paused_dags(plan.teardowns) else ""
            warn(f"The run ends after its teardowns{when}: {names}.")
        marked = client.call(remote.repair.mark_run(run_ref, RunState(new_state), confirmed=seal(plan)))
    show([_run_row(marked, output)], output)


@click.command("delete-run", cls=options.Command)
@options.dag_id
@click.argument("run")
@options.yes
@options.output
def delete_run(dag_id: str, run: str, yes: bool, output: str) -> None:
    """Delete a run with its XComs and logs. A scheduled or backfilled interval is not scheduled again."""
    with leader() as client:
        run_id = find_run(client, dag_id, run).run_id
        options.confirm(f"Delete the run {run_id} of {dag_id}?", yes)
        client.call(remote.deleting.delete_run((dag_id, run_id)))
    tell(f"Deleted the run {run_id}.", {"dag_id": dag_id, "run_id": run_id}, output)


COMMANDS = (list_runs, trigger, test, state, mark, delete_run)


def _run_row(run: RunInfo, output: str) -> Row:
    row: Row = {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "state": run.state,
        "logical_date": iso(run.logical_date),
    }
    if output in FOR_PROGRAMS:  # Programs get the keys of both Airflow 2 and 3.
        row["execution_date"] = iso(run.logical_date)
        row["run_after"] = iso(run.run_after)
    row["start_date"] = iso(run.started_at)
    row["end_date"] = iso(run.ended_at)
    return row


def _warn_about_excluded_tasks(run: RunInfo) -> None:
    if run.excluded:
        warn(
            f"Warning: as in Airflow, the run leaves out {', '.join(run.excluded)}: "
            "its date is outside their start_date and end_date."
        )
