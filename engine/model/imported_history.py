"""What passes between an import from Airflow and the engine that takes it in."""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import blake2b

import msgspec

from .assets import Term
from .instants import Micros
from .records import RunRow, TaskRow


class Verdict(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    KEPT = "kept"
    """The home has one of its own, or has changed the one that was imported."""


TAKEN = frozenset({Verdict.ADDED, Verdict.UPDATED})


class Offer(msgspec.Struct, array_like=True):
    run: RunRow
    digest: str


class DagPast(msgspec.Struct, array_like=True):
    dag_id: str
    fileloc: str
    cursor: tuple[Micros, Micros] | None


class Note(msgspec.Struct, array_like=True):
    """A person's note on a task instance, or with the task id '' on the run."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    text: str


class AssetQueue(msgspec.Struct, array_like=True):
    """Where a DAG that is scheduled on assets stands."""

    dag_id: str
    terms: list[Term]
    """The assets that were updated since its last run."""
    last_run_at: Micros


def digest(run: RunRow, tasks: Iterable[TaskRow]) -> str:
    """This changes whenever either scheduler has moved the run on."""
    moved = sorted(
        (task.task_id, task.map_index, task.try_number, task.state, task.started_at, task.ended_at)
        for task in tasks
        if task.state or task.try_number
    )
    facts = run.state, run.started_at, run.ended_at, run.conf, moved
    return blake2b(msgspec.json.encode(facts), digest_size=12).hexdigest()
