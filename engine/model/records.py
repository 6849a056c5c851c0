"""What is remembered about runs and tasks, and what passes between the engine and an attempt.

The rows' fields are the store's columns, in order.
"""

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec import Struct

from .assets import Update
from .deadlines import DeadlineRow
from .instants import Micros
from .states import InputKind, RunState, RunType, TaskState

RETURN_KEY = "return_value"
SURPLUS_REASON = "The task no longer has this map index."

TaskKey = str | tuple[str, int]
"""Names a task instance within its run: the task's id, with the index if it has one."""
XComRow = tuple[int, str, int, str, str]
"""The run's key, the task's id, the map index, the XCom's key and its encoded value."""
TryRecord = tuple[int, str, int, int, str | None, int | None, str | None]
"""The run's key, the task's id, the map index and the try's number; then its host, its process and its fields."""
CursorRow = tuple[str, Micros, Micros]
"""A DAG's id, and the start and end of its last scheduled interval."""


def task_key(task_id: str, map_index: int) -> TaskKey:
    return task_id if map_index < 0 else (task_id, map_index)


def split_key(key: TaskKey) -> tuple[str, int]:
    return (key, -1) if isinstance(key, str) else key


def task_name(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def split_name(name: str) -> tuple[str, int]:
    """Undo `task_name`. No task id has a bracket."""
    task_id, _, index = name.partition("[")
    return task_id, int(index[:-1]) if index else -1


class Slot(NamedTuple):
    """A run that a timetable asks for. Its logical date is `start`."""

    start: Micros
    end: Micros
    run_after: Micros


class RunRow(Struct, array_like=True, gc=False):
    key: int
    dag_id: str
    run_id: str
    run_type: RunType
    logical_date: Micros | None
    interval_start: Micros | None
    interval_end: Micros | None
    run_after: Micros
    queued_at: Micros
    conf: str = "{}"
    is_test: bool = False
    """Made by `dags test`: it goes ahead though its DAG is paused or full."""
    excluded: list[str] | None = None
    """The tasks that are no part of this run, because of their own dates, or a backfill or a clear left them out."""
    backfill: int | None = None
    """The backfill that made this run, or last took it over."""
    state: RunState = RunState.QUEUED
    started_at: Micros | None = None
    ended_at: Micros | None = None
    reason: str | None = None
    owes_callback: bool = False
    ends_as: RunState | None = None
    """It has been marked so, and only waits for its teardowns."""
    first_version: int | None = None
    """The version of its DAG that it began on. None until then, and for a run that is older than versions."""
    version: int | None = None
    """The version that it was last worked on with, which an edit or a clear moves on."""
    is_postponed: bool = False
    """It was triggered for later, and stays queued until its `run_after`."""
    caller: str | None = None
    """The trace and the context variables of the code that triggered it, as an encoded `Caller`."""

    @property
    def date(self) -> Micros:
        """Its logical date, or for a run that has none the time that it became due."""
        return self.run_after if self.logical_date is None else self.logical_date


class TaskRow(Struct, array_like=True, gc=False):
    """A task instance, with its latest try."""

    run: int
    task_id: str
    map_index: int = -1
    try_number: int = 0
    state: TaskState | None = None
    tries_forgiven: int = 0
    """Tries made before the last clear, which do not count against `retries`."""
    started_at: Micros | None = None
    ended_at: Micros | None = None
    due_at: Micros | None = None
    """When a retry, a sensor or a task that awaits input goes on. A running task that has this is a waiting sensor."""
    reason: str | None = None
    skips: list[str] | None = None
    """The tasks that this one, a branch or a short circuit, has ruled out."""
    owes_callback: bool = False
    deferral: str | None = None
    """An encrypted `Deferral`, from when the task defers until it has resumed."""
    length: int | None = None
    """How many items its result gives a task that expands over it."""
    label: str | None = None
    """Its `map_index_template`, rendered."""
    is_surplus: bool = False
    """It was removed because its task no longer has this map index."""
    timed_out: bool = False
    """Its latest attempt ended with AirflowTaskTimeout. Callbacks that run later get that class of error."""
    version: int | None = None
    """The version of its DAG that its latest try ran."""
    leader: int | None = None
    """The key of the engine that started that try."""

    @property
    def key(self) -> TaskKey:
        return self.task_id if self.map_index < 0 else (self.task_id, self.map_index)

    @property
    def name(self) -> str:
        return task_name(self.task_id, self.map_index)

    @property
    def awaits_trigger(self) -> bool:
        return self.deferral is not None and self.state is TaskState.DEFERRED

    def set_state(self, state: TaskState | None, reason: str | None) -> None:
        """Give it a state from outside its own tries."""
        self.state = state
        self.reason = reason
        self.is_surplus = False
        self.timed_out = False

    def mark_surplus(self) -> None:
        self.set_state(TaskState.REMOVED, SURPLUS_REASON)
        self.is_surplus = True

    def stop_waiting(self) -> None:
        """Forget the retry, poke or trigger that it waits for."""
        self.due_at = None
        self.deferral = None

    if TYPE_CHECKING:

        def __copy__(self) -> Self: ...


class Reprocess(StrEnum):
    """What a backfill does with a date whose run has already ended."""

    NONE = "none"
    FAILED_TASKS = "failed_tasks"
    FAILED = "failed"
    COMPLETED = "completed"


class BackfillState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    SUCCESS = "success"
    FAILED = "failed"


class BackfillSpec(Struct, frozen=True):
    start: Micros
    end: Micros
    conf: str = "{}"
    task_ids: list[str] | None = None
    reprocess: Reprocess = Reprocess.NONE
    backwards: bool = False
    continue_on_failures: bool = False
    mark_success: bool = False
    disable_retry: bool = False
    while_paused: bool = True
    pool: str | None = None
    max_active_runs: int | None = None
    due_by: Micros | None = None
    """When it was asked for. The intervals that had not ended by then are no part of it."""
    schedule: str | None = None
    """The summary of the schedule that gave its dates."""


class BackfillRow(Struct, array_like=True):
    key: int
    dag_id: str
    spec: BackfillSpec
    created_at: Micros
    total: int
    state: BackfillState = BackfillState.RUNNING
    cursor: Micros | None = None
    """The last logical date that it has dealt with."""
    succeeded: int = 0
    failed: int = 0
    already_done: int = 0
    already_failed: int = 0
    ended_at: Micros | None = None
    reason: str | None = None
    """What it waits for, or what made it end early."""
    under_way: int = 0
    """Its runs that are queued or running."""


class Ending(StrEnum):
    SUCCESS = "success"
    SKIPPED = "skipped"
    FAILED = "failed"
    FATAL = "fatal"
    """Failed, and not to be retried."""
    RESCHEDULED = "rescheduled"
    DEFERRED = "deferred"
    RESUMED = "resumed"
    """A trigger has fired, or failed."""
    WITHDRAWN = "withdrawn"
    """Nothing was done that cannot be done again, so no try was used."""


class Deferral(Struct, frozen=True):
    """The arguments and the event are encoded as XCom values are."""

    trigger: str
    trigger_arguments: str
    method: str
    method_arguments: str
    deadline: Micros | None
    event: str | None = None
    error: str | None = None
    timed_out: bool = False
    awaits: InputKind | None = None
    """What it waits for from outside, in place of a trigger."""


class Outcome(Struct, array_like=True, gc=False):
    ending: Ending
    reason: str | None = None
    xcoms: dict[str, str] | None = None
    skips: list[str] | None = None
    due_at: Micros | None = None
    deferral: Deferral | None = None
    length: int | None = None
    label: str | None = None
    updates: list[Update] | None = None
    """What it has to add about its outlets, and the assets that it reached through an alias."""
    timed_out: bool = False
    """It ended with AirflowTaskTimeout."""


class Order(Struct, array_like=True, gc=False):
    """Tells an executor what to run: a task, or else only the callbacks that a task or run owes."""

    run: RunRow
    task: TaskRow | None
    callbacks_only: bool = False
    inputs: dict[tuple[str, str], str] | None = None
    """Small XCom values that the task is known to need, sent along to save asking for them."""
    deferral: Deferral | None = None
    width: int | None = None
    """How many instances a mapped task has."""
    late: list[str] | None = None
    """The tasks that have missed their SLA, when that is what the callbacks are for."""
    deadline: DeadlineRow | None = None
    """The deadline that the job is for. It is missed if it has a time, and else the job is to work that out."""
    has_links: bool = False
    """The task has extra links to make."""

    @property
    def is_notice(self) -> bool:
        """Whether it is for an SLA or a deadline. After a restart such a job is made again, and not taken up."""
        return self.late is not None or self.deadline is not None

    listeners: list[str] | None = None
    """The plugins whose listeners the attempt's process is to call."""


class RunRequest(Struct):
    """A task asks for a run of another DAG."""

    dag_id: str
    conf: str
    """As JSON."""
    run_id: str | None = None
    logical_date: Micros | None = None
    resets: bool = False
    """A run that already has the id or the date is cleared, and stands for the new one."""
    refuses_paused: bool = False
    is_awaited: bool = False
    is_subdag: bool = False
    note: str | None = None
    run_after: Micros | None = None


class Command(Struct, array_like=True):
    """A shell script to run."""

    script: str
    env: dict[str, str] | None
    """None inherits the task's environment."""
    cwd: str | None
    encoding: str
    longest_line: int
