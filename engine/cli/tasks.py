"""`tideloop tasks`: inspecting tasks and trying them out. The `task_*` modules have the rest."""

import os
import sys
from typing import Any

import click

from ..model.errors import AirflowException, AirflowNotFoundException
from ..model.rendered import RenderedFields
from ..model.states import TaskState
from ..service.client import remote
from . import options
from .leader import leader
from .lookup import find_run, find_run_ref
from .output import FOR_PROGRAMS, Row, as_row, as_text, iso, show, tell, warn
from .run_control import poke
from .task_inputs import inbox, respond, signal
from .task_logs import logs
from .task_repair import clear, mark


@click.group(cls=options.Group, commands=[logs, clear, mark, inbox, respond, signal, poke])
def tasks() -> None:
    """Inspect, try out, clear, mark and answer tasks. RUN is a run id or a logical date."""


@tasks.command("list")
@options.dag_id
@options.subdir
@options.output
def list_tasks(dag_id: str, subdir: str | None, output: str) -> None:
    """List a DAG's task ids."""
    with leader(subdir) as client:
        names = client.call(remote.dags.task_ids(dag_id))
    if output in FOR_PROGRAMS:
        show([{"task_id": name} for name in names], output)
    else:
        click.echo("\n".join(names))


@tasks.command("states-for-dag-run")
@options.dag_id
@click.argument("run")
@options.output
def states_for_dag_run(dag_id: str, run: str, output: str) -> None:
    """List the state of each task of a run."""
    with leader() as client:
        found = find_run(client, dag_id, run)
        instances = client.call(remote.history.task_instances((dag_id, found.run_id)))
    shared: Row = {"dag_id": dag_id, "logical_date": iso(found.logical_date)}
    if output in FOR_PROGRAMS:
        shared["execution_date"] = shared["logical_date"]
    shows_index = output in FOR_PROGRAMS or any(task.map_index >= 0 for task in instances)
    rows: list[Row] = []
    for task in instances:
        row = shared | {
            "task_id": task.task_id,
            "map_index": task.map_index,
            "state": task.state,
            "try_number": task.try_number,
            "start_date": iso(task.started_at),
            "end_date": iso(task.ended_at),
            "reason": task.reason,
        }
        if output in FOR_PROGRAMS:
            row |= {"hostname": task.hostname, "pid": task.pid, "dag_version": task.dag_version}
        if not shows_index:
            del row["map_index"]
        rows.append(row)
    show(rows, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@options.subdir
@options.map_index
@options.output
def state(dag_id: str, task_id: str, run: str, map_index: int, subdir: str | None, output: str) -> None:
    """Print a task's state."""
    with leader(subdir) as client:
        run_ref = find_run_ref(client, dag_id, run)
        task = client.call(remote.history.task_instance(run_ref, task_id, map_index=map_index))
    tell(str(task.state), {"dag_id": dag_id} | as_row(task), output)


@tasks.command("failed-deps")
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@options.subdir
@options.map_index
def failed_deps(dag_id: str, task_id: str, run: str, map_index: int, subdir: str | None) -> None:
    """Say what keeps a task from starting, in Airflow's form."""
    with leader(subdir) as client:
        run_ref = find_run_ref(client, dag_id, run)
        sentence = client.call(remote.why.why_task(run_ref, task_id, map_index=map_index))
    # A task whose dependencies are met starts at once, so one that can be asked about has a reason.
    click.echo(as_text(f"Task instance dependencies not met:\n{sentence}"))


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@options.map_index
@options.output
def why(dag_id: str, task_id: str, run: str | None, map_index: int, output: str) -> None:
    """Say what the task is waiting for, in RUN or else the latest run."""
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        sentence = client.call(remote.why.why_task(run_ref, task_id, map_index=map_index))
    tell(sentence, {"dag_id": dag_id, "task_id": task_id, "why": sentence}, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@click.option("-t", "--task-params", type=options.JSON_OBJECT, help="Params to override, as a JSON object.")
@click.option("--env-vars", type=options.JSON_OBJECT, help="Environment variables to set, as a JSON object.")
@click.option("-n", "--dry-run", is_flag=True, help="Only render the templated fields.")
@options.flag("-m", "--post-mortem", help="Open the debugger where the task raises.")
@options.subdir
@options.map_index
@options.output
def test(
    map_index: int,
    dag_id: str,
    task_id: str,
    run: str | None,
    task_params: dict[str, Any] | None,
    env_vars: dict[str, Any] | None,
    dry_run: bool,
    post_mortem: bool,
    subdir: str | None,
    output: str,
) -> None:
    """Run one task in this process, whatever its upstream. No state and no XCom is stored."""
    from .task_test import TaskTestHost

    stream = sys.stderr if output in FOR_PROGRAMS else sys.stdout
    with (
        leader(subdir) as client,
        TaskTestHost(client, dag_id, task_id, run, stream, task_params, env_vars, map_index) as host,
    ):
        outcome = host.render() if dry_run else host.execute()
        if post_mortem:
            host.debug()
    if isinstance(outcome, RenderedFields):
        _show_fields(outcome, output)
    else:
        _tell_outcome(dag_id, task_id, outcome, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.option("--url", envvar="TIDELOOP_URL", help="The daemon that has the run, if not this home's.")
@options.flag("--pdb", help="Open the debugger where the task raises.")
@options.subdir
@options.map_index
@options.output
def replay(
    dag_id: str,
    task_id: str,
    run: str,
    url: str | None,
    pdb: bool,
    subdir: str | None,
    map_index: int,
    output: str,
) -> None:
    """Run a past task instance again in this process, with its conf, dates and upstream XComs. Nothing is recorded.

    With --url, put an admin's API token in TIDELOOP_TOKEN.
    """
    from .replay import Daemon, ReplayHost

    stream = sys.stderr if output in FOR_PROGRAMS else sys.stdout
    with leader(subdir) as client:
        daemon = Daemon(client, url, os.environ.get("TIDELOOP_TOKEN"))
        with ReplayHost(client, daemon, daemon.order(dag_id, run, task_id, map_index), stream) as host:
            outcome = host.execute()
            if pdb:
                host.debug()
    _tell_outcome(dag_id, task_id, outcome, output)


def _tell_outcome(dag_id: str, task_id: str, outcome: TaskState, output: str) -> None:
    tell(
        f"The task {task_id} ended in {outcome}.",
        {"dag_id": dag_id, "task_id": task_id, "state": outcome},
        output,
    )
    if outcome is TaskState.FAILED:
        raise SystemExit(1)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.option(
    "--try-number", type=click.IntRange(min=1), help="The try to show. By default it is the latest."
)
@click.option(
    "--preview", is_flag=True, help="Render from today's code and Variables, even if the task has run."
)
@options.subdir
@options.map_index
@options.output
def render(
    dag_id: str,
    task_id: str,
    run: str,
    try_number: int | None,
    preview: bool,
    map_index: int,
    subdir: str | None,
    output: str,
) -> None:
    """Print the templated fields that a task ran with. If it has not run, print a preview from today's code."""
    if preview and try_number is not None:
        raise click.UsageError("A preview belongs to no try. Give either --try-number or --preview.")
    with leader(subdir) as client:
        rendered = None
        try:
            if not preview:
                run_ref = find_run_ref(client, dag_id, run)
                rendered = client.call(remote.rendering.kept_fields(run_ref, task_id, try_number, map_index))
        except AirflowNotFoundException:  # A date that has no run can still be previewed.
            if try_number is not None:
                raise
        if rendered is None:
            from .task_test import TaskTestHost

            with TaskTestHost(client, dag_id, task_id, run, sys.stderr, map_index=map_index) as host:
                rendered = host.render()
    _show_fields(rendered, output)


def _show_fields(rendered: RenderedFields, output: str) -> None:
    """Print the fields, and on stderr where they come from."""
    if rendered.error is not None:
        raise AirflowException(
            rendered.error if rendered.is_preview else f"{rendered.origin} {rendered.error}"
        )
    warn(
        rendered.origin
        if rendered.is_kept
        else f"{rendered.origin} --preview renders them from today's code."
    )
    if rendered.truncated:
        warn(f"Only the start of these is shown: {', '.join(rendered.truncated)}.")
    rule = "# " + "-" * 58
    texts = rendered.texts
    tell(
        "\n".join(f"{rule}\n# property: {name}\n{rule}\n{text}\n" for name, text in texts.items()),
        texts,
        output,
    )
