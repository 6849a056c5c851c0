"""`tideloop tasks clear` and `tideloop tasks mark`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, Unpack

import click

from ..model.errors import counted
from ..model.records import task_name
from ..model.states import TaskState
from ..model.views import TaskRef
from ..service.client import remote
from . import options
from .leader import leader
from .lookup import find_run, find_run_ref, select_dags
from .output import FOR_PROGRAMS, as_row, show, warn

_MOST_LISTED = 30


class _Reach(TypedDict):
    """Which other tasks and runs a change extends to."""

    upstream: bool
    downstream: bool
    past: bool
    future: bool


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that both commands have. They are applied last to first."""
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


@click.command(cls=options.Command)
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
@_shared_options
def clear(
    dag_id: str,
    task_regex: str | None,
    start: datetime | None,
    end: datetime | None,
    run: str | None,
    only_failed: bool,
    only_running: bool,
    dag_regex: bool,
    recursive: bool,
    exclude_subdags: bool,
    dry_run: bool,
    yes: bool,
    subdir: str | None,
    output: str,
    **reach: Unpack[_Reach],
) -> None:
    """Have tasks run again. The daemon executes them."""
    with leader(subdir) as client:
        names = select_dags(client, dag_id, dag_regex)
        run_ids = {name: run and find_run(client, name, run).run_id for name in names}

        def send(preview: bool) -> list[TaskRef]:
            found: list[TaskRef] = []
            for name, run_id in run_ids.items():
                command = remote.repair.clear(
                    name,
                    task_regex=task_regex,
                    run_id=run_id,
                    start=start,
                    end=end,
                    only_failed=only_failed,
                    only_running=only_running,
                    recursive=recursive and not exclude_subdags,
                    preview=preview,
                    **reach,
                )
                found += client.call(command)
            return found

        if dry_run:
            _show_tasks(send(preview=True), output)
            return
        # With several DAGs, the preview finds a fault in any of them before the first is changed.
        needs_preview = not yes or len(names) > 1
        cleared: list[TaskRef] = []
        if not needs_preview or _confirm("Clear", send(preview=True), yes):
            cleared = send(preview=False)

    if output in FOR_PROGRAMS:
        _show_tasks(cleared, output)
        return
    sentence = f"Cleared {counted(len(cleared), 'task instance')}."
    if cleared and not client.has_daemon:
        sentence += " They run once the daemon does."
    click.echo(sentence)


@click.command(cls=options.Command)
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.argument("state", type=click.Choice(["success", "failed", "skipped"], case_sensitive=False))
@options.map_index
@_shared_options
def mark(
    dag_id: str,
    task_id: str,
    run: str,
    state: str,
    map_index: int,
    dry_run: bool,
    yes: bool,
    subdir: str | None,
    output: str,
    **reach: Unpack[_Reach],
) -> None:
    """Mark a task success, failed or skipped, and stop it if it is running."""
    with leader(subdir) as client:
        run_ref = find_run_ref(client, dag_id, run)
        mark_task = partial(
            remote.repair.mark_task, run_ref, task_id, TaskState(state), map_index=map_index, **reach
        )
        if dry_run:
            _show_tasks(client.call(mark_task(preview=True)), output)
            return
        needs_preview = not yes and any(reach.values())
        marked: list[TaskRef] = []
        if not needs_preview or _confirm("Mark", client.call(mark_task(preview=True)), yes):
            marked = client.call(mark_task())

    if output in FOR_PROGRAMS:
        _show_tasks(marked, output)
    else:
        click.echo(f"Marked {counted(len(marked), 'task instance')}.")


def _confirm(verb: str, preview: list[TaskRef], yes: bool) -> bool:
    """List what would change, and ask unless `yes`. Return whether there is anything to change."""
    if preview and not yes:
        for task in preview[:_MOST_LISTED]:
            warn(f"  {task.dag_id} {task.run_id} {task_name(task.task_id, task.map_index)} ({task.state})")
        if len(preview) > _MOST_LISTED:
            warn(f"  and {len(preview) - _MOST_LISTED:,} more")
        warn("")
        options.confirm(f"{verb} {counted(len(preview), 'task instance')}?", yes)
    return bool(preview)


def _show_tasks(tasks: list[TaskRef], output: str) -> None:
    show([as_row(task) for task in tasks], output)
