"""`tideloop tasks`."""

import shutil
import sys
import time
from contextlib import suppress
from typing import Any

import click

from ..model.errors import counted
from ..model.records import task_name
from ..model.states import FINISHED
from ..service.wire import Client
from . import options
from .leader import leader
from .lookup import find_run, select_dags
from .output import FOR_PROGRAMS, Row, iso, show, tell, warn

_PREVIEW = 30
_map_index = click.option(
    "--map-index", type=click.IntRange(-1, 2**31), default=-1, help="One instance of a mapped task."
)


@click.group(cls=options.Group)
def tasks() -> None:
    """Inspect, try out, clear and mark tasks. RUN is a run id or a logical date."""


@tasks.command("list")
@options.dag_id
@options.subdir
@options.output
def list_tasks(dag_id: str, subdir: str | None, output: str) -> None:
    """List a DAG's task ids."""
    with leader(subdir) as client:
        names = client.call("task_ids", dag_id=dag_id)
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
        instances = client.call("task_instances", run=(dag_id, found["run_id"]))
    shared = {"dag_id": dag_id, "logical_date": iso(found["logical_date"])}
    if output in FOR_PROGRAMS:
        shared["execution_date"] = shared["logical_date"]
    is_mapped = output in FOR_PROGRAMS or any(task["map_index"] >= 0 for task in instances)
    rows = [
        shared
        | {"task_id": task["task_id"]}
        | ({"map_index": task["map_index"]} if is_mapped else {})
        | {"state": task["state"], "try_number": task["try_number"]}
        | {"start_date": iso(task["started_at"]), "end_date": iso(task["ended_at"]), "reason": task["reason"]}
        for task in instances
    ]
    show(rows, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@click.option("-n", "--try-number", type=int, help="Default: the latest.")
@options.flag("-f", "--follow", help="Go on printing, through its retries, until the task has finished.")
@_map_index
@options.output
def logs(
    dag_id: str,
    task_id: str,
    run: str | None,
    map_index: int,
    try_number: int | None,
    follow: bool,
    output: str,
) -> None:
    """Print the log of a try, in RUN or else the latest run."""
    with leader() as client:
        task = {
            "run": (dag_id, find_run(client, dag_id, run)["run_id"]),
            "task_id": task_id,
            "map_index": map_index,
        }
        path = client.call("log_file", None, **task, try_number=try_number)
        if output in FOR_PROGRAMS:
            show(
                [{"task_id": task_id, "log": client.call("log", None, **task, try_number=try_number)}], output
            )
            return
        offset = _print_from(path, 0)
        while follow and client.greeting.scheduling:
            follow = client.call("task_instance", None, **task)["state"] not in FINISHED
            offset = _print_from(path, offset)
            if (latest := client.call("log_file", None, **task)) != path:
                if try_number is not None:
                    break
                _print_from(path, offset)
                path, offset = latest, _print_from(latest, 0)
            time.sleep(0.1 * follow)


def _print_from(path: str, offset: int) -> int:
    with suppress(FileNotFoundError), open(path, "rb") as log:
        log.seek(offset)
        shutil.copyfileobj(log, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return log.tell()
    return offset


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@options.subdir
@_map_index
@options.output
def state(dag_id: str, task_id: str, run: str, map_index: int, subdir: str | None, output: str) -> None:
    """Print a task's state."""
    with leader(subdir) as client:
        task = client.call(
            "task_instance",
            run=(dag_id, find_run(client, dag_id, run)["run_id"]),
            task_id=task_id,
            map_index=map_index,
        )
    tell(str(task["state"]), {"dag_id": dag_id} | task, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@_map_index
@options.output
def why(dag_id: str, task_id: str, run: str | None, map_index: int, output: str) -> None:
    """Say what the task is waiting for, in RUN or else the latest run."""
    with leader() as client:
        sentence = client.call(
            "why_task",
            run=(dag_id, find_run(client, dag_id, run)["run_id"]),
            task_id=task_id,
            map_index=map_index,
        )
    tell(sentence, {"dag_id": dag_id, "task_id": task_id, "why": sentence}, output)


def _widening(command: Any) -> Any:
    for option in (
        options.output,
        options.subdir,
        options.yes,
        options.flag("-n", "--dry-run", help="Only list what would change."),
        options.flag("--future", help="Also in all later runs."),
        options.flag("--past", help="Also in all earlier runs."),
        options.flag("-d", "--downstream", help="Also the tasks after it."),
        options.flag("-u", "--upstream", help="Also the tasks before it."),
    ):
        command = option(command)
    return command


@tasks.command()
@options.dag_id
@click.option("-t", "--task-regex", help="Only the tasks whose id this matches.")
@click.option("-s", "--start-date", "start", type=options.DATE, help="The earliest logical date.")
@click.option("-e", "--end-date", "end", type=options.DATE, help="The latest logical date.")
@click.option("--run", help="Only this run: its id or logical date.")
@options.flag("-f", "--only-failed", help="Only failed and upstream_failed tasks.")
@options.flag("-r", "--only-running", help="Only running and waiting tasks.")
@options.flag("-R", "--dag-regex", help="DAG_ID is a regular expression.")
@click.option(
    "--recursive/--no-recursive",
    default=True,
    help="Follow ExternalTaskMarkers and SubDAGs, as Airflow does.",
)
@options.flag("-x", "--exclude-subdags", "-X", "--exclude-parentdag", help="The same as --no-recursive.")
@options.verbose
@_widening
def clear(
    dag_id: str,
    run: str | None,
    dag_regex: bool,
    exclude_subdags: bool,
    dry_run: bool,
    yes: bool,
    subdir: str | None,
    output: str,
    **choice: Any,
) -> None:
    """Have tasks run again. The daemon executes them."""
    choice["recursive"] &= not exclude_subdags
    with leader(subdir) as client:
        calls = [
            {"dag_id": name, "run_id": run and find_run(client, name, run)["run_id"]} | choice
            for name in select_dags(client, dag_id, dag_regex)
        ]
        _change(client, "clear", calls, "clear", dry_run, yes, output)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.argument("state", type=click.Choice(["success", "failed", "skipped"], case_sensitive=False))
@_map_index
@_widening
def mark(
    dag_id: str, run: str, dry_run: bool, yes: bool, subdir: str | None, output: str, **choice: Any
) -> None:
    """Mark a task success, failed or skipped, and stop it if it is running."""
    is_single = not any(choice[name] for name in ("upstream", "downstream", "past", "future"))
    with leader(subdir) as client:
        call = {"run": (dag_id, find_run(client, dag_id, run)["run_id"])} | choice
        _change(client, "mark_task", [call], "mark", dry_run, yes or is_single, output)


def _change(
    client: Client, command: str, calls: list[Row], verb: str, dry_run: bool, yes: bool, output: str
) -> None:
    def send(preview: bool) -> list[Row]:
        return [row for call in calls for row in client.call(command, None, **call, preview=preview)]

    rows = send(preview=True) if dry_run or not yes or len(calls) > 1 else None
    if dry_run:
        show(rows or [], output)
        return
    if rows and not yes:
        warn(
            "\n".join(
                f"  {row['dag_id']} {row['run_id']} {task_name(row['task_id'], row['map_index'])} ({row['state']})"
                for row in rows[:_PREVIEW]
            )
        )
        warn(f"  and {len(rows) - _PREVIEW:,} more\n" * (len(rows) > _PREVIEW))
        options.confirm(f"{verb.capitalize()} {counted(len(rows), 'task instance')}?", yes)
    rows = [] if rows == [] else send(preview=False)
    if output in FOR_PROGRAMS:
        show(rows, output)
        return
    waits = (
        " They run once the daemon does."
        if rows and verb == "clear" and not client.greeting.scheduling
        else ""
    )
    click.echo(f"{verb.capitalize()}ed {counted(len(rows), 'task instance')}.{waits}")


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@click.option("-t", "--task-params", type=options.JSON_OBJECT, help="Params to override, as a JSON object.")
@click.option("--env-vars", type=options.JSON_OBJECT, help="Environment variables to set, as a JSON object.")
@click.option("-n", "--dry-run", is_flag=True, help="Only render the templated fields.")
@options.subdir
@_map_index
@options.output
def test(
    map_index: int,
    dag_id: str,
    task_id: str,
    run: str | None,
    task_params: Any,
    env_vars: Any,
    dry_run: bool,
    subdir: str | None,
    output: str,
) -> None:
    """Run one task in this process, whatever its upstream. No state and no XCom is stored."""
    from .task_test import Trial

    stream = sys.stderr if output in FOR_PROGRAMS else sys.stdout
    with (
        leader(subdir) as client,
        Trial(client, dag_id, task_id, run, stream, task_params, env_vars, map_index) as trial,
    ):
        fields, ended = (trial.render(), None) if dry_run else ({}, trial.execute())
    if ended is None:
        _show_fields(fields, output)
        return
    tell(
        f"The task {task_id} ended in {ended}.",
        {"dag_id": dag_id, "task_id": task_id, "state": ended.value},
        output,
    )
    if ended == "failed":
        raise SystemExit(1)


@tasks.command()
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@options.subdir
@_map_index
@options.output
def render(dag_id: str, task_id: str, run: str, map_index: int, subdir: str | None, output: str) -> None:
    """Print a task's templated fields as that run would see them."""
    from .task_test import Trial

    with (
        leader(subdir) as client,
        Trial(client, dag_id, task_id, run, sys.stderr, map_index=map_index) as trial,
    ):
        fields = trial.render()
    _show_fields(fields, output)


def _show_fields(fields: dict[str, str], output: str) -> None:
    rule = "# " + "-" * 58
    tell(
        "\n".join(f"{rule}\n# property: {name}\n{rule}\n{text}\n" for name, text in fields.items()),
        fields,
        output,
    )
