"""Task instances and their tries."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Request

from ...model.errors import AirflowNotFoundException
from ...model.inputs import QuestionQuery
from ...model.query import Condition
from ...model.query_fields import TaskQuery, XComQuery
from ...model.records import task_key
from ...model.states import FINISHED, TaskState
from ...model.views import TaskRef
from ..caller import Caller, Who
from ..errors import invalid
from .instance_models import (
    Clear,
    Dependencies,
    Dependency,
    ExtraLinks,
    InstancePatch,
    TaskInstance,
    TaskInstances,
    instance_of,
)
from .listing import Filter, Listing, Whole, among, any_if_tilde, equal, patterns, ranges
from .routing import DAG, RUN, TASK, Id, Index, PathIndex, Routes, UpdateMask

OfTasks = TypeVar("OfTasks", TaskQuery, XComQuery, QuestionQuery)
routes = Routes("Task instances")
MAPPED = TASK + "/{map_index}"
_NO_STATE = ("none", "None", "no_status")
_State: Any = Literal[*map(str, TaskState), *_NO_STATE]  # pyright: ignore


def _in_states(names: list[str]) -> list[Condition[str]]:
    states = [None if name in _NO_STATE else name for name in names]
    return [("state", "in", states)]


INSTANCES = Listing(
    "map_index id state duration start_date end_date try_number logical_date run_after task_id",
    {
        "state": Filter(_State, _in_states, is_repeated=True),
        "task_id": equal("task_id"),
        "try_number": among("try_number", Whole),
        "version_number": among("version", Whole),
        "map_index": among("map_index", Whole),
    }
    | {name: among(name) for name in ("pool", "queue", "operator")}
    | ranges("run_after", "logical_date", "start_date", "end_date", "updated_at")
    | ranges("duration", kind=float)
    | patterns("dag_id")
    | patterns("run_id")
    | patterns("task_display_name")
    | patterns("pool_name", "pool")
    | patterns("queue_name", "queue")
    | patterns("operator_name", "operator"),
)
InstanceQuery = Annotated[TaskQuery, Depends(INSTANCES)]


@routes("GET", RUN + "/taskInstances")
async def get_task_instances(
    who: Who, request: Request, dag_id: str, dag_run_id: str, query: InstanceQuery
) -> TaskInstances:
    """`~` stands for any DAG or any run. Across runs, the default order is that of the runs."""
    if dag_run_id == "~" and "order_by" not in request.query_params:
        query = query.sorted_by("id")  # This order needs no sorting.
    page = await who.services.history.search_tasks(await within(who, query, dag_id, dag_run_id))
    return TaskInstances([instance_of(task) for task in page.items], page.total)


@routes("POST", DAG + "/clearTaskInstances")
async def post_clear_task_instances(who: Who, dag_id: str, body: Clear) -> TaskInstances:
    """By default it is a dry run, and takes only the failed tasks."""
    return await clear(who, dag_id, body, recursive=False)


async def clear(who: Caller, dag_id: str, body: Clear, recursive: bool) -> TaskInstances:
    if body.only_failed and body.only_running:
        raise invalid("body", "only_running", "It cannot be true unless only_failed is false")
    if body.task_ids == []:
        raise invalid("body", "task_ids", "Name at least one task, or leave it out for all")
    cleared = await who.do(
        who.services.repair.clear,
        dag_id,
        body.task_ids and [name if isinstance(name, str) else task_key(*name) for name in body.task_ids],
        run_id=body.dag_run_id,
        start=body.start_date,
        end=body.end_date,
        past=body.include_past,
        future=body.include_future,
        upstream=body.include_upstream,
        downstream=body.include_downstream,
        recursive=recursive,
        only_failed=body.only_failed,
        only_running=body.only_running,
        preview=body.dry_run,
    )
    if body.note is not None and not body.dry_run:
        await _set_notes(who, cleared, body.note)
    return await instances_named(who, cleared)


@routes("GET", TASK + "/listMapped")
async def get_mapped_task_instances(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, query: InstanceQuery
) -> TaskInstances:
    query = await within(who, query, dag_id, dag_run_id, task_id)
    page = await who.services.history.search_tasks(query.also("map_index", ">=", 0))
    return TaskInstances([instance_of(task) for task in page.items], page.total)


@routes("GET", TASK + "/dependencies")
async def get_task_instance_dependencies(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1
) -> Dependencies:
    """What it is waiting for, if it is."""
    run = dag_id, dag_run_id
    task = await who.services.history.find_task(run, task_id, map_index)
    if task.state in FINISHED or task.state is TaskState.RUNNING:
        return Dependencies([])
    return Dependencies(
        [Dependency("Waiting", await who.services.why.why_task(run, task_id, map_index=map_index))]
    )


@routes("GET", TASK + "/links")
async def get_extra_links(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1, try_number: int | None = None
) -> ExtraLinks:
    """A link that could not be made, or whose scheme is not safe, is null."""
    links = await who.services.rendering.extra_links(
        (dag_id, dag_run_id), task_id, try_number, map_index=map_index
    )
    return ExtraLinks(links, len(links))


@routes("GET", TASK + "/tries")
async def get_task_instance_tries(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1
) -> TaskInstances:
    tries = await who.services.history.find_tries((dag_id, dag_run_id), task_id, map_index)
    return TaskInstances([instance_of(each) for each in tries], len(tries))


@routes("GET", TASK + "/tries/{task_try_number}")
async def get_task_instance_try_details(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, task_try_number: Id, map_index: Index = -1
) -> TaskInstance:
    for each in await who.services.history.find_tries((dag_id, dag_run_id), task_id, map_index):
        if each.try_number == task_try_number:
            return instance_of(each)
    raise AirflowNotFoundException(
        f"The task {task_id!r} has no try with the task_try_number {task_try_number}."
    )


@routes("GET", TASK)
async def get_task_instance(who: Who, dag_id: str, dag_run_id: str, task_id: str) -> TaskInstance:
    return await get_mapped_task_instance(who, dag_id, dag_run_id, task_id, -1)


@routes("PATCH", TASK + "/dry_run")
async def patch_task_instance_dry_run(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    body: InstancePatch,
    map_index: Index = -1,
    update_mask: UpdateMask = None,
) -> TaskInstances:
    """What a mark would change."""
    state = body.chosen(update_mask).get("new_state")
    changed = await mark(who, (dag_id, dag_run_id), [task_id], map_index, state, body, preview=True)
    return await instances_named(who, changed)


@routes("PATCH", TASK)
async def patch_task_instance(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    body: InstancePatch,
    map_index: Index = -1,
    update_mask: UpdateMask = None,
) -> TaskInstances:
    """Mark it, or set its note. With no index, a mapped task is taken whole."""
    fields = body.chosen(update_mask)
    run = (dag_id, dag_run_id)
    changed = await mark(who, run, [task_id], map_index, fields.get("new_state"), body, preview=False)
    named = await note_tasks(who, run, [task_id], map_index, fields)
    return await instances_named(who, changed or named)


@routes("GET", MAPPED)
async def get_mapped_task_instance(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex
) -> TaskInstance:
    return instance_of(await who.services.history.find_task((dag_id, dag_run_id), task_id, map_index))


@routes("PATCH", MAPPED)
async def patch_task_instance_by_map_index(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    map_index: PathIndex,
    body: InstancePatch,
    update_mask: UpdateMask = None,
) -> TaskInstances:
    return await patch_task_instance(who, dag_id, dag_run_id, task_id, body, map_index, update_mask)


@routes("GET", MAPPED + "/tries")
async def get_mapped_task_instance_tries(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex
) -> TaskInstances:
    return await get_task_instance_tries(who, dag_id, dag_run_id, task_id, map_index)


@routes("GET", MAPPED + "/tries/{task_try_number}")
async def get_mapped_task_instance_try_details(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex, task_try_number: Id
) -> TaskInstance:
    return await get_task_instance_try_details(who, dag_id, dag_run_id, task_id, task_try_number, map_index)


@routes("PATCH", MAPPED + "/dry_run")
async def patch_task_instance_dry_run_by_map_index(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    map_index: PathIndex,
    body: InstancePatch,
    update_mask: UpdateMask = None,
) -> TaskInstances:
    return await patch_task_instance_dry_run(who, dag_id, dag_run_id, task_id, body, map_index, update_mask)


@routes("GET", MAPPED + "/dependencies")
async def get_task_instance_dependencies_by_map_index(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex
) -> Dependencies:
    return await get_task_instance_dependencies(who, dag_id, dag_run_id, task_id, map_index)


async def instances_named(who: Caller, tasks: Sequence[TaskRef]) -> TaskInstances:
    """Read the given task instances as they are now."""
    found: list[TaskInstance] = []
    for first in range(0, len(tasks), 1000):  # the scheduler gets its turn between the chunks
        names = [
            (task.dag_id, task.run_id, task.task_id, task.map_index) for task in tasks[first : first + 1000]
        ]
        found += map(instance_of, await who.services.history.named_tasks(names))
    return TaskInstances(found, len(found))


async def within(who: Caller, query: OfTasks, dag_id: str, run_id: str, task_id: str = "~") -> OfTasks:
    """Narrow a query to the DAG, run and task of a path, which must exist. `~` stands for any."""
    dag, run, task = map(any_if_tilde, (dag_id, run_id, task_id))
    if dag is not None:
        await who.services.history.require(dag, run, task)
    return query.having({"dag_id": dag, "run_id": run, "task_id": task})


async def mark(
    who: Caller,
    run: tuple[str, str],
    task_ids: Sequence[str],
    index: int,
    state: TaskState | None,
    body: InstancePatch,
    preview: bool,
) -> list[TaskRef]:
    for task_id in task_ids:
        await who.services.history.require(*run, task_id)
    if state is None:
        return []
    return await who.do(
        who.services.repair.mark_task,
        run,
        task_ids[0],
        state,
        map_index=index,
        others=task_ids[1:],
        past=body.include_past,
        future=body.include_future,
        upstream=body.include_upstream,
        downstream=body.include_downstream,
        preview=preview,
    )


async def note_tasks(
    who: Caller, run: tuple[str, str], task_ids: Sequence[str], map_index: int, fields: Mapping[str, Any]
) -> list[TaskRef]:
    """List the instances of these tasks, and give them the note if the fields have one."""
    named: list[TaskRef] = []
    for task_id in task_ids:
        indexes = [map_index] if map_index >= 0 else await who.services.history.map_indexes(run, task_id)
        named += (TaskRef(*run, task_id, None, index) for index in indexes)
    if "note" in fields:
        note = fields["note"] or ""
        await asyncio.gather(
            who.do(who.services.runs.set_note, run, note, named[0].task_id, named[0].map_index),
            _set_notes(who, named[1:], note),
        )
    return named


async def _set_notes(who: Caller, tasks: Sequence[TaskRef], note: str) -> None:
    for first in range(0, len(tasks), 100):
        chunk = tasks[first : first + 100]
        await asyncio.gather(
            *(who.services.runs.set_note((t.dag_id, t.run_id), note, t.task_id, t.map_index) for t in chunk)
        )
