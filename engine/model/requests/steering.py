"""Requests by which a task or a callback changes any run, as Airflow 2 lets it through the database."""

from ..instants import Micros
from ..records import RunRow, TaskKey
from ..views import TaskRef
from .base import ServiceChange, ServiceRequest


class AddRun(ServiceChange[RunRow]):
    """Create a run of any type, with this row's id, dates and conf."""

    wanted: RunRow


class DeleteRun(ServiceChange[None]):
    dag_id: str
    run_id: str


class SetRunState(ServiceChange[None]):
    """End a run without marking its tasks, or take up again one that has ended."""

    dag_id: str
    run_id: str
    state: str


class MarkRun(ServiceChange[None]):
    """End a run, and mark its tasks to match."""

    dag_id: str
    run_id: str
    state: str


class SetRunConf(ServiceChange[None]):
    dag_id: str
    run_id: str
    conf: str
    """Encoded as an XCom value is, so that the engine can say what in it is not JSON."""


class SetNote(ServiceChange[None]):
    """Set the note of a task instance, or without a task that of the run."""

    dag_id: str
    run_id: str
    text: str
    task_id: str | None = None
    map_index: int = -1


class SetTaskState(ServiceChange[bool]):
    """Give one task instance a state, and clear no other. The answer is whether it had another state."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str | None


class MarkTask(ServiceChange[list[TaskRef]]):
    """Mark as the console does. The answer names what changes, or with `preview` what would."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str
    preview: bool = False
    upstream: bool = False
    downstream: bool = False
    past: bool = False
    future: bool = False

    @property
    def is_change(self) -> bool:
        return not self.preview


class ClearTasks(ServiceChange[None]):
    dag_id: str
    run_id: str
    tasks: list[TaskKey]


class PreviewClear(ServiceRequest[list[TaskRef]]):
    """The task instances that a clear with these options would take."""

    dag_id: str
    run_id: str | None
    tasks: list[TaskKey] | None
    start: Micros | None
    end: Micros | None
    only_failed: bool = False
    only_running: bool = False
    recursive: bool = False


class PutXComs(ServiceChange[None]):
    """Store encoded values, by key, as the XComs of any task instance."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    texts: dict[str, str]


class RemoveXComs(ServiceChange[None]):
    """Delete a task's XComs. None stands for any index, and any key."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int | None
    key: str | None = None
