"""Which dates a backfill has, and what it does with each. Its preview and its work both ask here."""

from collections.abc import AsyncGenerator, Iterable
from enum import Enum, auto
from typing import NamedTuple

from ..model.errors import AirflowBadRequest
from ..model.records import BackfillSpec, Reprocess, RunRow, Slot, TaskKey, TaskRow
from ..model.states import FAILURES, FINISHED, RunState, TaskState
from ..timetables.base import Bounds, Span
from .catalog import Entry
from .planner import CHUNK, Planner

MOST_DATES = 2_000_000


class LeftAlone(Enum):
    """Why a date whose run has ended is not run again."""

    DONE = auto()
    FAILED = auto()


class Survey(NamedTuple):
    marks: list[Span | None]
    """The slot before each chunk, with the next to use last."""
    total: int
    last: Span | None


async def chunks(planner: Planner, entry: Entry, spec: BackfillSpec) -> AsyncGenerator[list[Slot]]:
    """Yield the slots of the range in chunks, oldest first."""
    last = None
    seen = 0
    while chunk := await chunk_after(planner, entry, spec, last):
        seen += len(chunk)
        if seen > MOST_DATES or (seen == CHUNK and _is_far_too_long(chunk, spec)):
            raise AirflowBadRequest(
                f"The range has over {MOST_DATES:,} dates. Split it into several backfills."
            )
        yield chunk
        if len(chunk) < CHUNK:
            return
        last = chunk[-1][:2]


async def chunk_after(planner: Planner, entry: Entry, spec: BackfillSpec, last: Span | None) -> list[Slot]:
    """Return the next slots of the range. One whose interval had not ended would run on partial data."""
    chunk = await planner.slots(entry, last, Bounds(spec.start, spec.end, True))
    in_range = [slot for slot in chunk if slot.start <= spec.end]  # a user's timetable may ignore the end
    if spec.due_by is None:
        return in_range
    return [slot for slot in in_range if slot.end <= spec.due_by and slot.run_after <= spec.due_by]


async def survey(planner: Planner, entry: Entry, spec: BackfillSpec) -> Survey:
    """Go through the range, and count its dates."""
    marks: list[Span | None] = [None]
    total = 0
    async for chunk in chunks(planner, entry, spec):
        marks.append(chunk[-1][:2])
        total += len(chunk)
    return Survey(marks[:-1] if spec.backwards else marks[-2::-1], total, marks[-1])


def to_run_again(
    spec: BackfillSpec, run: RunRow, rows: list[TaskRow], task_ids: Iterable[str]
) -> list[TaskKey] | LeftAlone:
    """Choose the tasks of an ended run to clear. An empty list means that it only has tasks that have yet to run."""
    wanted = set(task_ids if spec.task_ids is None else spec.task_ids)
    states = {row.key: row.state for row in rows if row.task_id in wanted and not row.is_surplus}
    if spec.reprocess is Reprocess.COMPLETED:
        return list(states)
    if spec.reprocess is Reprocess.FAILED and run.state is RunState.FAILED:
        return list(states)
    failed = [name for name, state in states.items() if state in FAILURES]
    if spec.reprocess is Reprocess.FAILED_TASKS and failed:
        return failed
    were_excluded = wanted.intersection(run.excluded or ())
    have_no_row = spec.task_ids and wanted - {row.task_id for row in rows}
    is_unfinished = any(state not in FINISHED for state in states.values())
    if were_excluded or have_no_row or is_unfinished:
        return []
    if run.state is RunState.SUCCESS:
        return LeftAlone.DONE
    # A run that timed out or was marked failed may have no failed task, only skipped ones.
    has_failed_elsewhere = any(row.state in FAILURES and row.task_id not in wanted for row in rows)
    if not failed and (
        has_failed_elsewhere or (spec.task_ids and set(states.values()) == {TaskState.SUCCESS})
    ):
        return LeftAlone.DONE
    skipped = [name for name, state in states.items() if state is TaskState.SKIPPED]
    return skipped if spec.reprocess is Reprocess.FAILED_TASKS and skipped else LeftAlone.FAILED


def _is_far_too_long(first: list[Slot], spec: BackfillSpec) -> bool:
    """Tell from the first chunk's pace whether the range is so far over the limit that it need not be counted."""
    return (spec.end - spec.start) * len(first) > 100 * MOST_DATES * (first[-1].start - first[0].start)
