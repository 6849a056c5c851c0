"""What the reads that sum up DAGs, runs and the engine itself return."""

import hashlib
import os
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from .instants import Micros
from .records import Slot
from .specs import DagSpec
from .states import RunState, TaskState

NO_STATE = "none"
"""Stands for the state of a task instance that has none, where a state must be text."""
_BY_URGENCY = (
    TaskState.FAILED,
    TaskState.UPSTREAM_FAILED,
    TaskState.UP_FOR_RETRY,
    TaskState.AWAITING_INPUT,
    TaskState.RUNNING,
    TaskState.RESTARTING,
    TaskState.DEFERRED,
    TaskState.UP_FOR_RESCHEDULE,
    TaskState.QUEUED,
    TaskState.SCHEDULED,
    NO_STATE,
    TaskState.SUCCESS,
    TaskState.SKIPPED,
    TaskState.REMOVED,
)
_RANK: dict[str, int] = {state: rank for rank, state in enumerate(_BY_URGENCY)}


class DagCard(Struct, frozen=True):
    """A DAG as the engine has it now."""

    spec: DagSpec
    """In a list, it comes without its tasks and its docs."""
    task_count: int
    has_task_limits: bool
    is_paused: bool
    is_loaded: bool
    relative_fileloc: str
    error: str | None
    next_slot: Slot | None
    """Its next run, if its timetable asks for that one."""
    next_run_after: Micros | None
    """When its next run is due, which may be one of a stored schedule."""
    active_runs: int
    loaded_at: Micros | None
    load_seconds: float | None


class BrokenFile(Struct, frozen=True):
    """A file of the DAG folder that does not load."""

    path: str
    relative_path: str
    error: str
    at: Micros


class Census(Struct, frozen=True):
    """How many DAGs there are, by their condition and by tag."""

    total: int
    paused: int
    running: int
    failing: int
    """Those whose latest or last finished run failed."""
    tags: dict[str, int]


class Column(Struct):
    """The states of the task instances of one run, as in a column of the grid."""

    states: dict[str, str]
    """By task id. That of a mapped task is the most urgent among its instances."""
    counts: dict[str, dict[str, int]]
    """For each expanded task, how many of its instances are in each state."""


class Load(Struct, frozen=True):
    """How busy the engine is."""

    running_tasks: int
    waiting_tasks: int
    """Sensors, deferred tasks and those that await input."""
    parallelism: int
    scheduled: dict[str, int]
    """By pool: the tasks that are ready and wait for one of its slots."""
    active_runs: list[tuple[str, RunState, int]]
    ended_runs: list[tuple[str, RunState, int]]
    """By DAG and state, since this engine started."""


class Job(Struct, frozen=True):
    """The process that leads a home."""

    pid: int
    hostname: str
    unixname: str
    started_at: datetime
    dags_folder: str | None


class DagWarning(Struct, frozen=True):
    dag_id: str
    dag_name: str
    message: str
    is_about_pools: bool = False


class LastRun(NamedTuple):
    """The state and the start of a DAG's latest run. Both are None for a DAG that has not run."""

    state: RunState | None
    started_at: Micros | None
    is_failing: bool
    """Of its runs that have ended, the latest by date or the last to end has failed."""


class FirstFailure(NamedTuple):
    """The task instance that failed first in a run."""

    task_id: str
    map_index: int
    reason: str | None


class TaskDuration(NamedTuple):
    """How long a task has worked in one run: the sum of the tries that have ended, of all its instances."""

    task_id: str
    run: int
    took: Micros
    states: list[str]
    """Those that its instances are in now."""

    @property
    def state(self) -> str:
        return most_urgent(self.states or [TaskState.REMOVED])


def most_urgent(states: Iterable[str]) -> str:
    """Choose the state that stands for several: a failure before work under way, and that before a success."""
    return min(states, key=_RANK.__getitem__)


def file_token(path: str) -> str:
    """Name a DAG file in a URL, without giving its path away."""
    return hashlib.blake2b(os.fsencode(path), digest_size=12).hexdigest()
