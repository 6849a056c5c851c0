"""The states and rules, under Airflow's names and values."""

from datetime import datetime
from enum import StrEnum


class TaskState(StrEnum):
    SCHEDULED = "scheduled"
    QUEUED = "queued"
    RUNNING = "running"
    UP_FOR_RETRY = "up_for_retry"
    UP_FOR_RESCHEDULE = "up_for_reschedule"
    DEFERRED = "deferred"
    AWAITING_INPUT = "awaiting_input"
    RESTARTING = "restarting"
    SUCCESS = "success"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"
    REMOVED = "removed"


FINISHED = frozenset(
    {TaskState.SUCCESS, TaskState.FAILED, TaskState.UPSTREAM_FAILED, TaskState.SKIPPED, TaskState.REMOVED}
)
FAILURES = frozenset({TaskState.FAILED, TaskState.UPSTREAM_FAILED})


class InputKind(StrEnum):
    """What a task awaits from outside."""

    ANSWER = "answer"
    SIGNAL = "signal"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"


RUN_ENDED = frozenset({RunState.SUCCESS, RunState.FAILED})
CANCELLED = "cancelled"
"""The reason of a run from the moment that it is cancelled."""
FAILED_BY_CANCEL = "The run was cancelled."
"""The reason of the tasks that a cancel fails."""
_RUN_REASONS: dict[str | None, str] = {
    None: "no reason was recorded",
    "success": "its last tasks succeeded or were skipped",
    "task_failure": "a task failed",
    "timed_out": "it ran past its dagrun_timeout",
    "dag_removed": "its DAG no longer has any of its tasks",
    "all_tasks_deadlocked": "its remaining tasks wait for tasks that are no part of it",
    CANCELLED: "it was cancelled",
    "cancelled with its backfill": "it was cancelled with its backfill",
    **{f"{how} {state}": f"it was {how} {state}" for how in ("marked", "set to") for state in RunState},
}


def explain_run(reason: str | None) -> str:
    """Say in a clause why a run ended. Its reason is often one of the words that Airflow gives a DAG's callback."""
    return _RUN_REASONS.get(reason, reason or "")


class RunType(StrEnum):
    SCHEDULED = "scheduled"
    MANUAL = "manual"
    BACKFILL_JOB = "backfill"
    DATASET_TRIGGERED = "dataset_triggered"
    ASSET_TRIGGERED = "asset_triggered"

    @staticmethod
    def from_run_id(run_id: str) -> "RunType":
        return next((kind for kind in RunType if run_id.startswith(f"{kind}__")), RunType.MANUAL)

    def generate_run_id(self, logical_date: datetime | None = None, *, suffix: str | None = None) -> str:
        """Airflow 2 passes the date, and 3 the suffix."""
        return f"{self}__{suffix if logical_date is None else logical_date.isoformat()}"


class TriggerRule(StrEnum):
    ALL_SUCCESS = "all_success"
    ALL_FAILED = "all_failed"
    ALL_DONE = "all_done"
    ALL_DONE_MIN_ONE_SUCCESS = "all_done_min_one_success"
    ALL_DONE_SETUP_SUCCESS = "all_done_setup_success"
    ALL_SKIPPED = "all_skipped"
    ONE_SUCCESS = "one_success"
    ONE_FAILED = "one_failed"
    ONE_DONE = "one_done"
    NONE_FAILED = "none_failed"
    NONE_FAILED_MIN_ONE_SUCCESS = "none_failed_min_one_success"
    NONE_FAILED_OR_SKIPPED = "none_failed_or_skipped"
    NONE_SKIPPED = "none_skipped"
    ALWAYS = "always"
    DUMMY = "dummy"


class WeightRule(StrEnum):
    DOWNSTREAM = "downstream"
    UPSTREAM = "upstream"
    ABSOLUTE = "absolute"

    @classmethod
    def is_valid(cls, weight_rule: str) -> bool:
        return weight_rule in cls.all_weight_rules()

    @classmethod
    def all_weight_rules(cls) -> set[str]:
        return set(cls)


class OnInterrupt(StrEnum):
    """What becomes of an attempt that a stop or a crash of the engine cuts off."""

    FAIL = "fail"
    RERUN = "rerun"


class Executor(StrEnum):
    LOOP = "loop"
    THREAD = "thread"
    PROCESS = "process"
    DASK = "dask"


QUEUEING = (Executor.DASK,)
"""The executors that have workers and a queue of their own, and so take nothing of `parallelism`."""
FORKED = (Executor.PROCESS, Executor.DASK)
"""The executors whose attempts are forks of a process that has loaded the DAG's file."""
