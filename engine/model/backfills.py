"""How a backfill stands, which follows from the counts of its runs."""

from msgspec.structs import replace

from .errors import counted
from .records import BackfillRow, BackfillState

UNFINISHED = (BackfillState.RUNNING, BackfillState.PAUSED)


def not_run(row: BackfillRow) -> int:
    """Count the dates that a backfill has not come to."""
    dealt_with = row.succeeded + row.failed + row.already_done + row.already_failed + row.under_way
    return max(0, row.total - dealt_with)


def backfill_outcome(row: BackfillRow) -> BackfillRow:
    """Give a backfill that has stopped making runs the state of those runs, which may since have been repaired."""
    if row.state not in (BackfillState.SUCCESS, BackfillState.FAILED):
        return row
    faults = _faults(row)
    if row.under_way and not (faults or row.reason):
        reason = f"It waits for {counted(row.under_way, 'cleared run')}."
        return replace(row, state=BackfillState.RUNNING, reason=reason)
    if faults or row.under_way:
        reason = " ".join(filter(None, [*faults, row.reason]))
        return replace(row, state=BackfillState.FAILED, reason=reason)
    return replace(row, state=BackfillState.SUCCESS, reason=None)


def _faults(row: BackfillRow) -> list[str]:
    counts = {
        "failed": row.failed,
        "had failed before, and running failed dates again was not asked for": row.already_failed,
        "did not run": not_run(row),
    }
    return [f"{counted(count, 'date')} {words}." for words, count in counts.items() if count]
