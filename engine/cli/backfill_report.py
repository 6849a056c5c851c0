"""Showing a backfill: the dates that it would run, its progress, and how it ended."""

import sys
import time
from datetime import timedelta

import click

from ..model.errors import counted
from ..model.views import BackfillInfo
from ..service.client import Client, remote
from .leader import leader
from .output import FOR_PROGRAMS, Row, as_text, iso, progress_bars, show, warn

_SECONDS_BETWEEN_LINES = 5.0


def backfill_row(backfill: BackfillInfo) -> Row:
    return {
        "id": backfill.id,
        "dag_id": backfill.dag_id,
        "state": backfill.state,
        "from_date": iso(backfill.start),
        "to_date": iso(backfill.end),
        "total": backfill.total,
        **_counts(backfill),
        "under_way": backfill.under_way,
        "reason": backfill.reason,
    }


def show_preview(preview: BackfillInfo, output: str) -> None:
    """List the dates that a backfill would run."""
    show([{"dag_id": preview.dag_id, "logical_date": iso(date)} for date in preview.dates], output)
    warn(f"{len(preview.dates):,} of {counted(preview.total, 'date')} would run.")
    if preview.already_failed:
        warn(f"{counted(preview.already_failed, 'date')} failed before, and would be left alone.")
    if preview.reason:
        warn(preview.reason)


def watch_backfill(client: Client, backfill_id: int, *, verbose: bool, is_ours: bool) -> BackfillInfo:
    """Show a backfill's progress until it ends.

    Ctrl-C pauses one that this command is running (`is_ours`), so that no daemon goes on with it unasked.
    """
    try:
        _follow(client, backfill_id, verbose)
    except KeyboardInterrupt:
        if is_ours:
            # The first connection is still in the middle of its stream.
            with leader() as fresh:
                fresh.call(remote.backfills.pause_backfill(backfill_id))
            warn(f"Paused. Run the same command to go on, or `tideloop backfill cancel {backfill_id}`.")
        raise
    return client.call(remote.backfills.wait_for_backfill(backfill_id))


def show_endings(ended: list[BackfillInfo], output: str) -> None:
    """Say how each backfill ended, and which of its runs failed."""
    if output in FOR_PROGRAMS:
        rows = [backfill_row(each) | {"failures": each.failures} for each in ended]
        show(rows, output)
        return
    for backfill in ended:
        click.echo(as_text(_summary(backfill)))


def _follow(client: Client, backfill_id: int, verbose: bool) -> None:
    """Draw a bar in a terminal, or else print a line now and then. Both go to stderr."""
    from rich.progress import BarColumn, TextColumn

    bars = progress_bars(sys.stderr, BarColumn(), TextColumn("{task.description}", markup=False))
    bars.disable = not bars.console.is_terminal
    began = time.monotonic()
    printed_at = began
    done_at_first: int | None = None
    with bars:
        bar = bars.add_task("")
        for backfill, runs in client.stream(remote.backfills.follow_backfill(backfill_id, verbose)):
            for run_id, state in runs:
                bars.console.print(f"{run_id} {state}", markup=False, highlight=False)
            now = time.monotonic()
            done = _done(backfill)
            if done_at_first is None:
                done_at_first = done
            text = _progress_text(backfill, done - done_at_first, now - began)
            bars.update(bar, completed=done, total=backfill.total, description=text, refresh=True)
            if bars.disable and now - printed_at > _SECONDS_BETWEEN_LINES:
                printed_at = now
                warn(text)


def _progress_text(backfill: BackfillInfo, dates_seen: int, seconds: float) -> str:
    """Describe the progress, and estimate the time left from the `dates_seen` to end in these `seconds`."""
    done = _done(backfill)
    text = f"{done:,}/{backfill.total:,} dates, {backfill.failed + backfill.already_failed:,} failed"
    if backfill.reason and backfill.ended_at is None:
        return f"{text}. {backfill.reason}"
    if dates_seen > 0 and done < backfill.total:
        seconds_left = seconds / dates_seen * (backfill.total - done)
        text += f", about {timedelta(seconds=round(seconds_left))} left"
    return text


def _summary(backfill: BackfillInfo) -> str:
    parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in _counts(backfill).items() if count]
    if backfill.under_way:
        parts.append(f"{backfill.under_way:,} under way")
    if backfill.not_run:
        parts.append(f"{backfill.not_run:,} not run")
    lines = [
        f"Backfill {backfill.id} of {backfill.dag_id}: {backfill.state}.",
        f"Dates: {', '.join(parts)}.",
    ]
    if backfill.reason:
        lines.append(backfill.reason)
    for failure in backfill.failures:
        headline = (failure.reason or "").partition("\n")[0]
        lines.append(f"  {failure.run_id} {failure.task_id or ''}: {headline}")
    if backfill.failures:
        lines.append("Fix the cause, then run it again with --rerun-failed-tasks.")
    return "\n".join(lines)


def _counts(backfill: BackfillInfo) -> dict[str, int]:
    return {
        "succeeded": backfill.succeeded,
        "failed": backfill.failed,
        "already_done": backfill.already_done,
        "already_failed": backfill.already_failed,
    }


def _done(backfill: BackfillInfo) -> int:
    return sum(_counts(backfill).values())
