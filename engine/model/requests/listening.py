"""What plugins' listeners are told, and the requests of the processes that call them."""

from enum import StrEnum

from msgspec import Struct

from ..assets import EventRow, Update
from ..dialects import NATIVE, Dialect
from ..records import RunRow, TaskRow
from ..states import TaskState
from .base import Request, SlowRequest


class Hook(StrEnum):
    """The values are the names of the functions that a listener defines."""

    STARTING = "on_starting"
    STOPPING = "before_stopping"
    TASK_RUNNING = "on_task_instance_running"
    TASK_SUCCESS = "on_task_instance_success"
    TASK_FAILED = "on_task_instance_failed"
    TASK_SKIPPED = "on_task_instance_skipped"
    RUN_RUNNING = "on_dag_run_running"
    RUN_SUCCESS = "on_dag_run_success"
    RUN_FAILED = "on_dag_run_failed"
    ASSET_CREATED = "on_asset_created"
    ASSET_CHANGED = "on_asset_changed"
    ASSET_EVENT = "on_asset_event_emitted"
    DATASET_CREATED = "on_dataset_created"
    DATASET_CHANGED = "on_dataset_changed"
    NEW_IMPORT_ERROR = "on_new_dag_import_error"
    EXISTING_IMPORT_ERROR = "on_existing_dag_import_error"


TASK_HOOKS = {
    TaskState.RUNNING: Hook.TASK_RUNNING,
    TaskState.SUCCESS: Hook.TASK_SUCCESS,
    TaskState.FAILED: Hook.TASK_FAILED,
    TaskState.UP_FOR_RETRY: Hook.TASK_FAILED,
    TaskState.SKIPPED: Hook.TASK_SKIPPED,
}


class Notice(Struct, omit_defaults=True):
    """One call of a hook, as data."""

    hook: Hook
    run: RunRow | None = None
    task: TaskRow | None = None
    previous_state: TaskState | None = None
    dialect: Dialect = NATIVE
    file: str = ""
    """The run's DAG file, or the one that does not load."""
    text: str = ""
    """The run's message, or the file's error."""
    asset: Update | None = None
    event: EventRow | None = None


class TakeNotice(SlowRequest[Notice]):
    """A plugin's process has dealt with the last notice, and waits for the next."""

    hooks: list[str]
    """Those that its listeners define."""


class ReportListenerFailure(Request[None]):
    detail: str


class TakeOverNotice(Request[None]):
    """The attempt's own process tells the listeners how it has ended, so the engine need not."""


class StopClock(Request[None]):
    """What the attempt does until its next `ReportStart` is no part of its `execution_timeout`."""
