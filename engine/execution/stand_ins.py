"""What stands for a DAG whose file this process has not loaded, and for its tasks."""

from functools import cached_property
from typing import Any

import msgspec

from ..authoring.dag import DAG
from ..authoring.host import current_host
from ..model.dialects import NATIVE, Dialect
from ..model.refusals import Refused
from ..model.requests.runs import GetTaskSpec
from ..model.specs import TaskSpec
from .attributes import always, derived

_UNKNOWN = msgspec.structs.replace(NATIVE, name="unknown")


def current_dialect() -> Dialect:
    """That of the running task's DAG. Outside a task, neither Airflow's peculiarities apply."""
    context = current_host().context
    return _UNKNOWN if context is None else context["dag"].tl_dialect


class OtherTask:
    """It knows what the engine does of the task."""

    def __init__(self, dag_id: str, task_id: str) -> None:
        self.dag_id = dag_id
        self.task_id = task_id

    @cached_property
    def _spec(self) -> TaskSpec:
        return current_host().ask(GetTaskSpec(self.dag_id, self.task_id))

    task_type = derived(lambda task: task._spec.operator)
    operator_name = derived(lambda task: task._spec.operator)
    task_display_name = derived(lambda task: task._spec.display_name)
    owner = derived(lambda task: task._spec.owner)
    retries = derived(lambda task: task._spec.retries)
    pool = derived(lambda task: task._spec.pool)
    pool_slots = derived(lambda task: task._spec.pool_slots)
    queue = derived(lambda task: task._spec.queue)
    tl_mapped_by = derived(lambda task: task._spec.mapped_by)
    executor = always(None)
    executor_config = derived(lambda _: dict[str, Any]())

    def __getattr__(self, name: str) -> Any:
        raise _not_loaded(self, name)


class OtherDag:
    def __init__(self, dag_id: str) -> None:
        self.dag_id = dag_id
        self.tl_dialect = current_dialect()

    def __getattr__(self, name: str) -> Any:
        raise _not_loaded(self, name)


def _not_loaded(subject: object, name: str) -> AttributeError:
    dag_id = vars(subject).get("dag_id")
    return Refused(
        f"The file of the DAG {dag_id!r} is not loaded here, so its {name} is not known. "
        "Get that DAG from a DagBag."
    )


def dag_named(dag_id: str) -> DAG:
    """The running task's own DAG if it has this id, and else a stand-in."""
    context = current_host().context
    own: Any = None if context is None else context["dag"]
    other: Any = OtherDag(dag_id)
    return own if own is not None and own.dag_id == dag_id else other


def task_of(dag: object, dag_id: str, task_id: str) -> Any:
    if isinstance(dag, DAG) and task_id in dag.task_dict:
        return dag.task_dict[task_id]
    return OtherTask(dag_id, task_id)
