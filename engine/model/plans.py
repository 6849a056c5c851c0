"""Previews, and holding a command to the one that a person has confirmed.

A command that starts runs or tasks takes its own preview back as `confirmed`, and changes nothing if it would now do
something else. A preview can be long, so what travels from a form or another process is its `seal`.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from hashlib import blake2b

import msgspec
from msgspec import Struct

from .errors import PlanChanged, counted
from .findings import MOST_COUNTED
from .instants import Micros, to_micros
from .views import BackfillInfo, Fields, TaskRef


class UnpausePlan(Struct, Fields, frozen=True):
    """What unpausing a DAG sets going, its SubDAGs aside."""

    dag_id: str
    at: datetime
    scheduled: int = 0
    """The runs that its schedule, its stored schedules or its assets call for, counted no further than 100,000."""
    first: datetime | None = None
    last: datetime | None = None
    """The earliest and the latest of their logical dates."""
    queued: int = 0
    """The runs that were triggered or cleared, and wait."""
    backfilled: int = 0
    """The dates that its waiting backfills have yet to deal with."""
    resumed: int = 0
    """The runs that the pause has stopped halfway."""

    @property
    def starts(self) -> int:
        return min(MOST_COUNTED, self.scheduled + self.queued + self.backfilled)

    def parts(self) -> list[str]:
        """Say in words what there is of each kind."""
        words = {
            f"{runs_in_words(self.scheduled)} that its schedule calls for": self.scheduled,
            f"{counted(self.queued, 'queued run')}": self.queued,
            f"up to {counted(self.backfilled, 'date')} of its backfills": self.backfilled,
            f"the rest of {counted(self.resumed, 'run')} that had begun": self.resumed,
        }
        return [part for part, count in words.items() if count]


class RunMarkPlan(Struct, Fields, frozen=True):
    """What marking a run does."""

    marked: list[TaskRef]
    teardowns: list[TaskRef]
    """They still run, and the run ends after them."""


class Hearing(StrEnum):
    """What an event of an asset means to a DAG that is scheduled on it."""

    STARTS = "starts"
    WAITS = "waits"
    MISSES = "misses"

    @property
    def words(self) -> str:
        return {
            Hearing.STARTS: "gets a run",
            Hearing.WAITS: "hears of it, and waits for other assets",
            Hearing.MISSES: "is paused, and will never hear of it",
        }[self]


class AssetEventPlan(Struct, Fields, frozen=True):
    name: str
    dags: dict[str, Hearing]

    def having(self, hearing: Hearing) -> list[str]:
        return [dag_id for dag_id, each in self.dags.items() if each is hearing]


Confirmed = Sequence[TaskRef] | RunMarkPlan | BackfillInfo | UnpausePlan | AssetEventPlan | str
"""What a command returned as its preview, or the seal of that."""


def seal(preview: Confirmed) -> str:
    """Sum up what a preview will do in a short text. Progress that leaves this as it is, is no change of plan."""
    match preview:
        case str():
            return preview
        case UnpausePlan():
            return f"{to_micros(preview.at)}/{preview.starts + preview.resumed}"
        case RunMarkPlan():
            return seal(preview.teardowns)
        case AssetEventPlan():
            return _digest(preview.having(Hearing.STARTS))
        case BackfillInfo():
            return _digest([to_micros(date) for date in preview.dates])
        case _:
            return _digest(sorted(map(change_of, preview)))


def change_of(task: TaskRef) -> tuple[str, str, str, int, str]:
    """Tell which task instance changes, and to what, whichever state it has come to meanwhile."""
    return task.dag_id, task.run_id, task.task_id, task.map_index, task.becomes or ""


def paused_dags(tasks: Sequence[TaskRef]) -> list[str]:
    """Name the DAGs whose pause keeps some of these tasks from running."""
    return sorted({task.dag_id for task in tasks if task.is_paused and task.becomes is None})


def require_same(confirmed: Confirmed | None, plan: Confirmed) -> None:
    """Raise `PlanChanged` if a preview was confirmed, and it is not this plan."""
    if confirmed is not None and seal(confirmed) != seal(plan):
        raise plan_changed()


def unpause_limit(confirmed: Confirmed) -> tuple[Micros, int]:
    """Read when an unpause was previewed, and how many runs it was to set going."""
    try:
        at, runs = map(int, seal(confirmed).split("/"))
    except ValueError:
        raise plan_changed() from None
    return at, runs


def plan_changed(outcome: str = "Nothing was changed") -> PlanChanged:
    return PlanChanged(f"{outcome}, because things have changed since the preview. Look at it again.")


def runs_in_words(count: int) -> str:
    """Say a number of runs that may have been counted only so far."""
    if not count:
        return "no runs"
    runs = counted(count, "run")
    return f"at least {runs}" if count >= MOST_COUNTED else runs


def _digest(facts: object) -> str:
    return blake2b(msgspec.json.encode(facts), digest_size=16).hexdigest()
