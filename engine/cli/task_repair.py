"""`tideloop tasks clear`, `tideloop dags clear` and `tideloop tasks mark`."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, TypedDict, Unpack

import click

from ..model.errors import counted
from ..model.plans import change_of, paused_dags, plan_changed, seal
from ..model.records import task_name
from ..model.states import TaskState
from ..model.views import TaskRef
from ..service.client import Client, remote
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

        commands = [
            partial(
                remote.repair.clear,
                name,
                task_regex=task_regex,
                run_id=run_id,
                start=start,
                end=end,
                only_failed=only_failed,
                only_running=only_running,
                recursive=recursive and not exclude_subdags,
                **reach,
            )
            for name, run_id in run_ids.items()
        ]
        # With several DAGs, the previews find a fault in any of them before the first is changed.
        needs_preview = dry_run or not yes or len(commands) > 1
        plans = [client.call(command(preview=True)) if needs_preview else [] for command in commands]
        listed = _each_once(chain(*plans))
        if dry_run:
            _show_tasks(listed, output)
            return
        if listed and not yes:
            _list_tasks(listed)
            options.confirm(f"Clear {counted(len(listed), 'task instance')}?", yes)
        cleared: list[TaskRef] = []
        allowed = set(map(change_of, listed))
        for command, plan in zip(commands, plans, strict=True):
            if cleared and not yes:  # Clearing one DAG may have reached into this one.
                plan = client.call(command(preview=True))
                if not allowed.issuperset(map(change_of, plan)):
                    raise plan_changed(f"It stopped after {counted(len(cleared), 'task instance')}")
            cleared += client.call(command(confirmed=None if yes else seal(plan)))

    cleared = _each_once(cleared)
    if output in FOR_PROGRAMS:
        _show_tasks(cleared, output)
    else:
        click.echo(f"Cleared {counted(len(cleared), 'task instance')}.{_when_they_run(cleared, client)}")


@click.command("clear", cls=options.Command)
@options.dag_id
@click.option("--run-id", "run", required=True, help="The run's id or logical date.")
@options.flag("-f", "--only-failed", help="Only failed and upstream_failed tasks.")
@options.flag("-r", "--only-running", help="Only running and waiting tasks.")
@options.flag("-n", "--dry-run", help="Only list what would change.")
@options.yes
@options.output
@click.pass_context
def clear_run(context: click.Context, /, **arguments: object) -> None:
    """Have the tasks of one run run again."""
    context.invoke(clear, recursive=False, **arguments)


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
        confirmed = None
        if not yes:
            plan = client.call(mark_task(preview=True))
            confirmed = seal(plan)
            if len(plan) > 1:
                _list_tasks(plan)
            if plan and any(reach.values()):
                options.confirm(f"Change {counted(len(plan), 'task instance')}?", yes)
        changed = client.call(mark_task(confirmed=confirmed))

    if output in FOR_PROGRAMS:
        _show_tasks(changed, output)
        return
    restarted = [task for task in changed if task.becomes is None]
    sentence = f"Marked {counted(len(changed) - len(restarted), 'task instance')}."
    if restarted:
        sentence += f" Cleared {len(restarted):,} more.{_when_they_run(restarted, client)}"
    click.echo(sentence)


def _each_once(tasks: Iterable[TaskRef]) -> list[TaskRef]:
    found: dict[object, TaskRef] = {}
    for task in tasks:
        found.setdefault(change_of(task), task)
    return list(found.values())


def _when_they_run(tasks: list[TaskRef], client: Client) -> str:
    if paused := paused_dags(tasks):
        return f" Nothing runs in {', '.join(paused)} until `tideloop dags unpause`."
    return " They run once the daemon does." if tasks and not client.has_daemon else ""


def _list_tasks(plan: list[TaskRef]) -> None:
    """Say what is about to happen to each task instance."""
    for task in plan[:_MOST_LISTED]:
        fate = "to run" if task.becomes is None else f"to be marked {task.becomes}"
        name = task_name(task.task_id, task.map_index)
        warn(f"  {task.dag_id} {task.run_id} {name} ({task.state or 'not started'}), {fate}")
    if len(plan) > _MOST_LISTED:
        warn(f"  and {len(plan) - _MOST_LISTED:,} more")
    for dag_id in paused_dags(plan):
        warn(f"The DAG {dag_id} is paused, so its tasks will wait.")
    warn("")


def _show_tasks(tasks: list[TaskRef], output: str) -> None:
    show([as_row(task) for task in tasks], output)
