"""`tideloop dags backfill`, as in Airflow 2, and `tideloop backfill`, as in Airflow 3."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import click

from ..model.errors import counted
from ..service.wire import Client
from . import options
from .leader import leader
from .lookup import select_dags
from .output import FOR_PROGRAMS, Row, as_text, iso, show, warn

_COUNTS = ("succeeded", "failed", "already_done", "already_failed")
_LINE_EVERY = 5.0


@click.command("backfill", cls=options.Command)
@options.dag_id
@click.option("-s", "--start-date", "start", type=options.DATE, help="The first logical date.")
@click.option(
    "-e", "--end-date", "end", type=options.DATE, help="The last logical date. Either alone means one date."
)
@options.conf
@click.option("-t", "--task-regex", help="Only the tasks whose id this matches, and those before them.")
@options.flag("-i", "--ignore-dependencies", help="With -t: without the tasks before them.")
@options.flag("-m", "--mark-success", help="Mark the tasks successful without running them.")
@options.flag("-n", "--dry-run", help="Only list the dates that would run.")
@click.option("-B", "--run-backwards", "backwards", is_flag=True, help="Newest date first.")
@click.option("--pool", help="Run every task in this pool.")
@options.flag("--rerun-failed-tasks", help="In dates that have a run, run the failed tasks again.")
@options.flag("--reset-dagruns", help="In dates that have a run, run all tasks again.")
@options.flag("--continue-on-failures", help="Go on to later dates after a failure, and exit with 0.")
@options.flag("--disable-retry", help="Fail a task at its first failure.")
@click.option("--treat-dag-id-as-regex", "--treat-dag-as-regex", "is_regex", is_flag=True)
@options.flag("-v", "--verbose", help="Print each run as it ends.")
@click.option(
    "-I", "--ignore-first-depends-on-past", is_flag=True, expose_value=False, help="Always so, as in Airflow."
)
@click.option("-l", "--local", is_flag=True, expose_value=False, help="Always so: tasks run on this machine.")
@click.option("-x", "--donot-pickle", is_flag=True, expose_value=False, help="Always so: nothing is pickled.")
@click.option(
    "--delay-on-limit",
    type=float,
    expose_value=False,
    help="Not needed: a run starts as soon as there is room.",
)
@options.yes
@options.subdir
@options.output
def backfill_dag(
    dag_id: str,
    start: datetime | None,
    end: datetime | None,
    rerun_failed_tasks: bool,
    reset_dagruns: bool,
    dry_run: bool,
    is_regex: bool,
    verbose: bool,
    yes: bool,
    subdir: str | None,
    output: str,
    **choice: Any,
) -> None:
    """Run a range of past dates, paused or not, and wait for them. By default only the missing dates run."""
    if start is None and end is None:
        raise click.UsageError("Give a start date (-s), an end date (-e) or both.")
    reprocess = "completed" if reset_dagruns else "failed_tasks" if rerun_failed_tasks else "none"
    choice |= {"start": start or end, "end": end or start, "reprocess": reprocess}
    ended: list[Row] = []
    with leader(subdir) as client:
        for name in select_dags(client, dag_id, is_regex):
            if dry_run or (reset_dagruns and not yes):
                preview = client.call("backfill", None, dag_id=name, preview=True, **choice)
                if dry_run:
                    _show_preview(preview, output)
                    continue
                options.confirm(
                    f"Run {counted(len(preview['dates']), 'date')} of {name}, whether done or not?", yes
                )
            ended.append(_watch(client, client.call("backfill", None, dag_id=name, **choice)["id"], verbose))
    if not dry_run:
        _sum_up(ended, output)
    tolerated = ("success", "failed") if choice["continue_on_failures"] else ("success",)
    if any(each["state"] not in tolerated or each["reason"] for each in ended):
        raise SystemExit(1)


@click.group(cls=options.Group)
def backfill() -> None:
    """Manage backfills that the daemon runs in the background."""


@backfill.command()
@click.option("--dag-id", required=True)
@click.option("--from-date", "start", type=options.DATE, required=True)
@click.option("--to-date", "end", type=options.DATE, required=True)
@click.option("--dag-run-conf", "conf", type=options.JSON_OBJECT)
@click.option(
    "--reprocess-behavior", "reprocess", type=click.Choice(["none", "failed", "completed"]), default="none"
)
@click.option("--max-active-runs", type=click.IntRange(1))
@click.option("--run-backwards", "backwards", is_flag=True)
@click.option("--run-on-latest-version", is_flag=True, expose_value=False, help="Always so.")
@options.flag("--dry-run", help="Only list the dates that would run.")
@options.output
def create(dry_run: bool, output: str, **choice: Any) -> None:
    """Create a backfill, and return at once. It goes on after failures, and waits while its DAG is paused."""
    with leader() as client:
        made = client.call(
            "backfill", None, **choice, continue_on_failures=True, while_paused=False, preview=dry_run
        )
        is_paused = client.call("dag", dag_id=made["dag_id"])["is_paused"]
    if dry_run:
        _show_preview(made, output)
        return
    show([_row(made)], output)
    if is_paused:
        warn(f"The DAG is paused, so the backfill waits for `tideloop dags unpause {made['dag_id']}`.")
    elif not client.greeting.scheduling:
        warn("No daemon is running, so the backfill waits for `tideloop serve`.")


@backfill.command("list")
@click.option("--dag-id")
@options.output
def list_backfills(dag_id: str | None, output: str) -> None:
    """List the backfills and their progress."""
    with leader() as client:
        show([_row(each) for each in client.call("backfills", dag_id=dag_id)], output)


@backfill.command()
@click.argument("backfill_id", type=int)
@options.output
def watch(backfill_id: int, output: str) -> None:
    """Show a backfill's progress until it ends. With no daemon, this runs it."""
    with leader() as client:
        ended = _watch(client, backfill_id, verbose=False, is_ours=not client.greeting.scheduling)
    _sum_up([ended], output)
    if ended["state"] != "success":
        raise SystemExit(1)


def _control(name: str, text: str) -> None:
    @backfill.command(name, help=text)
    @click.argument("backfill_id", type=int)
    @options.output
    def _(backfill_id: int, output: str) -> None:
        with leader() as client:
            show([_row(client.call(f"{name}_backfill", backfill_id=backfill_id))], output)


_control("pause", "Start no more of its dates.")
_control("unpause", "Go on with a paused backfill.")
_control("cancel", "End a backfill for good. Its running runs are left to finish.")


def _watch(client: Client, backfill_id: int, verbose: bool, is_ours: bool = True) -> Row:
    """Ctrl-C pauses a backfill that this command is running, so that no daemon goes on with it unasked."""
    try:
        with _progress() as update:
            client.call("follow_backfill", update, backfill_id=backfill_id, with_runs=verbose)
    except KeyboardInterrupt:
        if is_ours:
            with leader() as fresh:
                fresh.call("pause_backfill", backfill_id=backfill_id)
            warn(f"Paused. Run the same command to go on, or `tideloop backfill cancel {backfill_id}`.")
        raise
    return client.call("wait_for_backfill", backfill_id=backfill_id)


@contextmanager
def _progress() -> Generator[Callable[[Any], None]]:
    """A bar in a terminal, and else a line now and then. Both go to stderr."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    began = printed = time.monotonic()
    before: int | None = None

    def update(item: Any) -> None:
        nonlocal before, printed
        status, runs = item
        for run_id, state in runs:
            bar.console.print(f"{run_id} {state}", markup=False, highlight=False)
        done, now = sum(status[key] for key in _COUNTS), time.monotonic()
        before = done if before is None else before
        text = f"{done:,}/{status['total']:,} dates, {status['failed'] + status['already_failed']:,} failed"
        if before < done < status["total"]:
            pace = (now - began) / (done - before)
            text += f", about {timedelta(seconds=round(pace * (status['total'] - done)))} left"
        bar.update(task, completed=done, total=status["total"], description=text, refresh=True)
        if bar.disable and now - printed > _LINE_EVERY:
            printed = now
            warn(text)

    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    console = Console(file=getattr(sys.stderr, "stream", sys.stderr))
    with Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("")
        yield update


def _row(status: Row) -> Row:
    dates = {"from_date": iso(status["start"]), "to_date": iso(status["end"])}
    return (
        {key: status[key] for key in ("id", "dag_id", "state")}
        | dates
        | {key: status[key] for key in ("total", *_COUNTS)}
    )


def _show_preview(preview: Row, output: str) -> None:
    show([{"dag_id": preview["dag_id"], "logical_date": iso(date)} for date in preview["dates"]], output)
    warn(f"{len(preview['dates']):,} of {counted(preview['total'], 'date')} would run.")


def _sum_up(ended: list[Row], output: str) -> None:
    if output in FOR_PROGRAMS:
        show(
            [_row(each) | {"reason": each["reason"], "failures": each["failures"]} for each in ended], output
        )
        return
    for each in ended:
        parts = [f"{each[key]:,} {key.replace('_', ' ')}" for key in _COUNTS if each[key]]
        if left := each["total"] - sum(each[key] for key in _COUNTS):
            parts.append(f"{left:,} not run")
        lines = [
            f"Backfill {each['id']} of {each['dag_id']}: {each['state']}.",
            f"Dates: {', '.join(parts)}.",
        ]
        lines += [each["reason"]] if each["reason"] else []
        lines += [
            f"  {run['run_id']} {run['task_id'] or ''}: {(run['reason'] or '').partition(chr(10))[0]}"
            for run in each["failures"]
        ]
        lines += ["Run it again with --rerun-failed-tasks once that is mended."] if each["failures"] else []
        click.echo(as_text("\n".join(lines)))
