"""`tideloop dags backfill`, as in Airflow 2, and `tideloop backfill`, as in Airflow 3."""

from collections.abc import Awaitable
from functools import partial
from typing import Any, TypedDict, Unpack

import click

from ..model.errors import counted
from ..model.plans import seal
from ..model.records import BackfillState, Reprocess
from ..model.views import BackfillInfo
from ..service.client import remote
from . import options
from .backfill_report import backfill_row, show_endings, show_preview, watch_backfill
from .leader import leader
from .lookup import select_dags
from .output import show, warn

_backfill_id = click.argument("backfill_id", type=int)


class _RunOptions(TypedDict):
    """The options of `dags backfill` that go to the service as they are."""

    conf: dict[str, Any] | None
    task_regex: str | None
    ignore_dependencies: bool
    mark_success: bool
    backwards: bool
    pool: str | None
    continue_on_failures: bool
    disable_retry: bool


@click.command("backfill", cls=options.Command)
@options.dag_id
@click.option("-s", "--start-date", "start", type=options.DATE_AS_GIVEN, help="The first logical date.")
@click.option(
    "-e",
    "--end-date",
    "end",
    type=options.DATE_AS_GIVEN,
    help="The last logical date. Either alone means one date.",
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
@options.dag_id_is_regex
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
    start: str | None,
    end: str | None,
    rerun_failed_tasks: bool,
    reset_dagruns: bool,
    dry_run: bool,
    is_regex: bool,
    verbose: bool,
    yes: bool,
    subdir: str | None,
    output: str,
    **chosen: Unpack[_RunOptions],
) -> None:
    """Run a range of past dates, paused or not, and wait for them. By default only the missing dates run."""
    start = start or end
    if start is None:
        raise click.UsageError("Give a start date (-s), an end date (-e) or both.")
    reprocess = Reprocess.NONE
    if reset_dagruns:
        reprocess = Reprocess.COMPLETED
    elif rerun_failed_tasks:
        reprocess = Reprocess.FAILED_TASKS

    ended: list[BackfillInfo] = []
    with leader(subdir) as client:
        for name in select_dags(client, dag_id, is_regex):
            start_backfill = partial(
                remote.backfills.backfill, name, start, end or start, reprocess=reprocess, **chosen
            )
            if dry_run:
                show_preview(client.call(start_backfill(preview=True)), output)
                continue
            confirmed = None
            if reset_dagruns and not yes:
                plan = client.call(start_backfill(preview=True))
                options.confirm(
                    f"Run {counted(len(plan.dates), 'date')} of {name}, whether done or not?", yes
                )
                confirmed = seal(plan)
            started = client.call(start_backfill(confirmed=confirmed))
            if started.reason:
                warn(started.reason)
            ended.append(watch_backfill(client, started.id, verbose=verbose, is_ours=True))
    if not dry_run:
        show_endings(ended, output)

    if not all(_is_acceptable(each, chosen["continue_on_failures"]) for each in ended):
        raise SystemExit(1)


def _is_acceptable(ended: BackfillInfo, allows_failures: bool) -> bool:
    """As in Airflow, dates may fail if that was asked for. They must all have run."""
    if allows_failures and ended.state is BackfillState.FAILED:
        return not (ended.not_run or ended.under_way)
    return ended.state is BackfillState.SUCCESS


@click.group(cls=options.Group)
def backfill() -> None:
    """Manage backfills that the daemon runs in the background."""


@backfill.command()
@click.option("--dag-id", required=True)
@click.option("--from-date", "start", type=options.DATE_AS_GIVEN, required=True)
@click.option("--to-date", "end", type=options.DATE_AS_GIVEN, required=True)
@click.option("--dag-run-conf", "conf", type=options.JSON_OBJECT)
@click.option(
    "--reprocess-behavior", "reprocess", type=click.Choice(["none", "failed", "completed"]), default="none"
)
@click.option("--max-active-runs", type=click.IntRange(1))
@click.option("--run-backwards", "backwards", is_flag=True)
@click.option("--run-on-latest-version", is_flag=True, expose_value=False, help="Always so.")
@options.flag("--dry-run", help="Only list the dates that would run.")
@options.output
def create(
    dag_id: str,
    start: str,
    end: str,
    conf: dict[str, Any] | None,
    reprocess: str,
    max_active_runs: int | None,
    backwards: bool,
    dry_run: bool,
    output: str,
) -> None:
    """Create a backfill, and return at once. It goes on after failures, and waits while its DAG is paused."""
    with leader() as client:
        made = client.call(
            remote.backfills.backfill(
                dag_id,
                start,
                end,
                conf=conf,
                reprocess=reprocess,
                max_active_runs=max_active_runs,
                backwards=backwards,
                continue_on_failures=True,
                while_paused=False,
                preview=dry_run,
            )
        )
        dag = client.call(remote.dags.dag(dag_id))
    if dry_run:
        show_preview(made, output)
        return
    show([backfill_row(made)], output)
    if made.reason and not dag.is_paused:
        warn(made.reason)
    if dag.is_paused:
        warn(f"The DAG is paused, so the backfill waits for `tideloop dags unpause {dag_id}`.")
    elif not client.has_daemon:
        warn("No daemon is running, so the backfill waits for `tideloop serve`.")


@backfill.command("list")
@click.option("--dag-id")
@options.output
def list_backfills(dag_id: str | None, output: str) -> None:
    """List the backfills and their progress."""
    with leader() as client:
        found = client.call(remote.backfills.backfills(dag_id))
    show([backfill_row(each) for each in found], output)


@backfill.command()
@_backfill_id
@options.output
def watch(backfill_id: int, output: str) -> None:
    """Show a backfill's progress until it ends. With no daemon, this runs it."""
    with leader() as client:
        ended = watch_backfill(client, backfill_id, verbose=False, is_ours=not client.has_daemon)
    show_endings([ended], output)
    if ended.state is not BackfillState.SUCCESS:
        raise SystemExit(1)


@backfill.command()
@_backfill_id
@options.output
def pause(backfill_id: int, output: str) -> None:
    """Start no more of its dates. Its running runs go on."""
    _change(remote.backfills.pause_backfill(backfill_id), output)


@backfill.command()
@_backfill_id
@options.output
def unpause(backfill_id: int, output: str) -> None:
    """Go on with a paused backfill."""
    _change(remote.backfills.unpause_backfill(backfill_id), output)


@backfill.command()
@_backfill_id
@options.output
def cancel(backfill_id: int, output: str) -> None:
    """End a backfill for good. Its running runs are left to finish."""
    _change(remote.backfills.cancel_backfill(backfill_id), output)


def _change(command: Awaitable[BackfillInfo], output: str) -> None:
    """Run a command that changes a backfill, and show the backfill as it then is."""
    with leader() as client:
        changed = client.call(command)
    show([backfill_row(changed)], output)
