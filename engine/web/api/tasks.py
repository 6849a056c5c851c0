"""The tasks of a DAG, as its file declares them."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from ...authoring.dag import unknown_task
from ...model.errors import AirflowBadRequest
from ...model.instants import SECOND, Micros, maybe_datetime
from ...model.query import Query, select, sort_of
from ...model.specs import DagSpec, TaskSpec
from ..caller import Who
from .dags import params_of
from .routing import DAG, Routes

routes = Routes("DAGs")


class TimeDelta(Struct, tag=True, tag_field="__type"):
    days: int
    seconds: int
    microseconds: int


class Task(Struct, kw_only=True):
    task_id: str
    task_display_name: str
    owner: str
    start_date: datetime | None
    end_date: datetime | None
    trigger_rule: str
    depends_on_past: bool
    wait_for_downstream: bool
    retries: int
    queue: str
    pool: str
    pool_slots: int
    execution_timeout: TimeDelta | None
    retry_delay: TimeDelta | None
    retry_exponential_backoff: float
    priority_weight: int
    downstream_task_ids: list[str]
    doc_md: str | None
    operator_name: str
    is_mapped: bool
    params: dict[str, Any]
    class_ref: dict[str, str | None]
    extra_links: tuple[str, ...]
    weight_rule: None = None
    ui_color: None = None
    ui_fgcolor: None = None
    template_fields: None = None


class Tasks(Struct):
    tasks: list[Task]
    total_entries: int


_TASK_ORDER = (
    "task_id",
    "task_display_name",
    "start_date",
    "end_date",
    "priority_weight",
    "retries",
    "owner",
)


@routes("GET", DAG + "/tasks")
async def get_tasks(who: Who, dag_id: str, order_by: str = "task_id") -> Tasks:
    if order_by.removeprefix("-") not in _TASK_ORDER:
        raise AirflowBadRequest(f"order_by cannot be {order_by!r:.80}. It can be {', '.join(_TASK_ORDER)}.")
    tasks = _tasks((await who.services.directory.dag_card(dag_id, whole=True)).spec)
    return Tasks(*select(tasks, Query(order=[sort_of(order_by)], limit=len(tasks))))


@routes("GET", DAG + "/tasks/{task_id}")
async def get_task(who: Who, dag_id: str, task_id: str) -> Task:
    tasks = {
        task.task_id: task
        for task in _tasks((await who.services.directory.dag_card(dag_id, whole=True)).spec)
    }
    if task_id not in tasks:
        raise unknown_task(dag_id, task_id, tasks)
    return tasks[task_id]


def _tasks(dag: DagSpec) -> list[Task]:
    downstream: dict[str, list[str]] = {task.task_id: [] for task in dag.tasks}
    for task in dag.tasks:
        for name in task.upstream:
            downstream[name].append(task.task_id)
    params = params_of(dag)
    return [_task(dag, task, sorted(downstream[task.task_id]), params) for task in dag.tasks]


def _task(dag: DagSpec, task: TaskSpec, downstream: list[str], params: dict[str, Any]) -> Task:
    start, end = dag.windows.get(task.task_id, (dag.schedule.earliest, dag.schedule.latest))
    return Task(
        task_id=task.task_id,
        task_display_name=task.display_name or task.task_id,
        owner=task.owner,
        start_date=maybe_datetime(start),
        end_date=maybe_datetime(end),
        trigger_rule=task.trigger_rule,
        depends_on_past=task.depends_on_past,
        wait_for_downstream=task.wait_for_downstream,
        retries=task.retries,
        queue=task.queue,
        pool=task.pool,
        pool_slots=task.pool_slots,
        execution_timeout=time_delta(task.timeout),
        retry_delay=time_delta(task.retry_delay),
        retry_exponential_backoff=task.backoff,
        priority_weight=task.priority,
        downstream_task_ids=downstream,
        doc_md=task.doc_md,
        operator_name=task.operator,
        is_mapped=task.mapped_by is not None,
        params=params,
        extra_links=task.links,
        class_ref={"module_path": None, "class_name": task.operator},
    )


def time_delta(length: Micros | None) -> TimeDelta | None:
    if length is None:
        return None
    seconds, microseconds = divmod(length, SECOND)
    days, seconds = divmod(seconds, 86_400)
    return TimeDelta(days, seconds, microseconds)
