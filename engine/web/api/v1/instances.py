"""Task instances, their tries, their logs and their XComs."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

import fastapi
from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from ....model.errors import AirflowNotFoundException
from ....model.query import Query, select
from ....model.query_fields import TaskQuery, XComQuery
from ....model.states import TaskState
from ...caller import Who
from ...encoding import to_json
from ...errors import invalid, until_stopped
from ...logs import LogReader
from .. import batches, instances, outputs
from ..instance_models import Clear, InstancePatch, TaskInstance, TaskInstances
from ..listing import Filter, Listing, Whole
from ..routing import DAG, RUN, TASK, Body, Id, Index, Moment, Note
from .wording import BY_EXECUTION_DATE, Reply, collection, paged, pick, routes, wants_text

_ORDER = "execution_date=logical_date"
_BATCH = batches.INSTANCE_BATCH.also(BY_EXECUTION_DATE, _ORDER)
_Instances = Annotated[TaskQuery, paged(instances.INSTANCES, BY_EXECUTION_DATE, _ORDER)]
_Tries = Annotated[
    Query[str], paged(Listing("try_number start_date end_date state", {"map_index": Filter(Whole)}))
]
_Mark = Literal["success", "failed", "skipped"]
_MAPPED = instances.MAPPED
_INSTANCE = """
    task_id task_display_name dag_id dag_run_id start_date end_date duration try_number map_index max_tries pool
    pool_slots queue priority_weight operator queued_when pid executor executor_config rendered_map_index
    rendered_fields trigger triggerer_job note
"""


class NoteBody(Body):
    note: Note


class ClearBody(Clear):
    include_subdags: bool = False
    include_parentdag: bool = False
    reset_dag_runs: bool | None = None  # pyright: ignore[reportIncompatibleVariableOverride]


class NewState(Body):
    new_state: _Mark
    dry_run: bool = True


class NewStates(NewState):
    task_id: str
    dag_run_id: str | None = None
    execution_date: Moment | None = None
    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False


@routes("GET", RUN + "/taskInstances")
async def get_task_instances(
    who: Who, request: Request, dag_id: str, dag_run_id: str, query: _Instances
) -> Reply:
    return _instances(await instances.get_task_instances(who, request, dag_id, dag_run_id, query))


@routes("POST", RUN + "/taskInstances/list")
async def get_task_instances_batch(who: Who, dag_id: str, dag_run_id: str, body: batches.Filters) -> Reply:
    return _instances(await batches.find_instances(who, dag_id, dag_run_id, _BATCH, body))


@routes("POST", DAG + "/clearTaskInstances")
async def post_clear_task_instances(who: Who, dag_id: str, body: ClearBody) -> Reply:
    if body.reset_dag_runs is False and not body.dry_run:
        raise invalid(
            "body", "reset_dag_runs", "A run whose tasks are cleared always runs again. Leave it out"
        )
    return references(
        await instances.clear(who, dag_id, body, body.include_subdags or body.include_parentdag)
    )


@routes("POST", DAG + "/updateTaskInstancesState")
async def post_set_task_instances_state(who: Who, dag_id: str, body: NewStates) -> Reply:
    if (body.dag_run_id is None) == (body.execution_date is None):
        raise invalid("body", "dag_run_id", "Give either dag_run_id or execution_date")
    run = await who.services.history.find_run(dag_id, body.dag_run_id, body.execution_date)
    if run is None:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run {body.dag_run_id or body.execution_date}."
        )
    state = TaskState(body.new_state)
    reach = body.as_body(InstancePatch)
    changed = await instances.mark(who, (dag_id, run.run_id), [body.task_id], -1, state, reach, body.dry_run)
    return references(await instances.instances_named(who, [task for task in changed if task.becomes]))


@routes("GET", TASK + "/listMapped")
async def get_mapped_task_instances(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, query: _Instances
) -> Reply:
    return _instances(await instances.get_mapped_task_instances(who, dag_id, dag_run_id, task_id, query))


@routes("GET", TASK + "/links")
async def get_extra_links(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1
) -> Reply:
    return (await instances.get_extra_links(who, dag_id, dag_run_id, task_id, map_index)).extra_links


@routes("GET", TASK + "/logs/{task_try_number}")
async def get_log(
    who: Who,
    request: Request,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    task_try_number: Id,
    map_index: Index = -1,
    token: Annotated[int, fastapi.Query(ge=0, le=2**53)] = 0,
) -> Response:
    """All that there is after the token. As from Airflow 2, the JSON's `content` is Python's text of a list."""
    task, log = await outputs.open_log(who, (dag_id, dag_run_id), task_id, map_index, task_try_number)
    if wants_text(request):
        texts = (window.text.encode(errors="replace") async for window in log.read_all(token))
        return StreamingResponse(until_stopped(texts), media_type="text/plain")
    return StreamingResponse(
        until_stopped(_as_json(log, token, task.hostname or "")), media_type="application/json"
    )


@routes("GET", TASK + "/xcomEntries")
async def get_xcom_entries(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, query: Annotated[XComQuery, paged(outputs.XCOMS)]
) -> Reply:
    found = await outputs.get_xcom_entries(who, dag_id, dag_run_id, task_id, query)
    return collection("xcom_entries", found.xcom_entries, _xcom, found.total_entries)


@routes("GET", TASK + "/xcomEntries/{xcom_key:path}")
async def get_xcom_entry(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    task_id: str,
    xcom_key: str,
    map_index: Index = -1,
    stringify: bool = True,
) -> Reply:
    found = await outputs.get_xcom_entry(who, dag_id, dag_run_id, task_id, xcom_key, map_index, stringify)
    return _xcom(found) | {"value": found.value}


# In these, `map_index` comes from the path where that has one. The decorator nearest to a function counts first.


@routes("GET", _MAPPED + "/dependencies")
@routes("GET", TASK + "/dependencies")
async def get_dependencies(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: int = -1
) -> object:
    return await instances.get_task_instance_dependencies(who, dag_id, dag_run_id, task_id, map_index)


@routes("GET", _MAPPED + "/tries/{task_try_number}")
@routes("GET", TASK + "/tries/{task_try_number}")
async def get_try(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, task_try_number: Id, map_index: int = -1
) -> Reply:
    task = dag_id, dag_run_id, task_id
    return _instance(await instances.get_task_instance_try_details(who, *task, task_try_number, map_index))


@routes("GET", _MAPPED + "/tries")
@routes("GET", TASK + "/tries")
async def get_tries(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, query: _Tries, map_index: int = -1
) -> Reply:
    """Airflow 2 sends the list as `task_instances`, and its clients read `task_instances_history`."""
    found = await instances.get_task_instance_tries(who, dag_id, dag_run_id, task_id, map_index)
    reply = _instances(TaskInstances(*select(found.task_instances, query)))
    return reply | {"task_instances_history": reply["task_instances"]}


@routes("PATCH", _MAPPED + "/setNote")
@routes("PATCH", TASK + "/setNote")
async def set_note(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, body: NoteBody, map_index: int = -1
) -> Reply:
    await who.do(who.services.runs.set_note, (dag_id, dag_run_id), body.note or "", task_id, map_index)
    return await get_task_instance(who, dag_id, dag_run_id, task_id, map_index)


@routes("GET", _MAPPED)
@routes("GET", TASK)
async def get_task_instance(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: int = -1
) -> Reply:
    return _instance(await instances.get_mapped_task_instance(who, dag_id, dag_run_id, task_id, map_index))


@routes("PATCH", _MAPPED)
@routes("PATCH", TASK)
async def patch_task_instance(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, body: NewState, map_index: int = -1
) -> Reply:
    found = await instances.get_mapped_task_instance(who, dag_id, dag_run_id, task_id, map_index)
    state = TaskState(body.new_state)
    await instances.mark(
        who, (dag_id, dag_run_id), [task_id], map_index, state, InstancePatch(), body.dry_run
    )
    return _reference(found)


def references(found: TaskInstances) -> Reply:
    return {"task_instances": [_reference(task) for task in found.task_instances]}


def _reference(task: TaskInstance) -> Reply:
    return pick(task, "task_id dag_id dag_run_id", execution_date=task.logical_date or task.run_after)


def _instances(found: TaskInstances) -> Reply:
    return collection("task_instances", found.task_instances, _instance, found.total_entries)


def _instance(task: TaskInstance) -> Reply:
    return pick(
        task,
        _INSTANCE,
        execution_date=task.logical_date or task.run_after,
        state=TaskState.DEFERRED if task.state is TaskState.AWAITING_INPUT else task.state,
        hostname=task.hostname or "",
        unixname="",
        sla_miss=None,
    )


def _xcom(entry: outputs.XComEntry) -> Reply:
    date = entry.logical_date or entry.run_after
    return pick(entry, "key timestamp map_index task_id dag_id", execution_date=date)


async def _as_json(log: LogReader, start: int, hostname: str) -> AsyncGenerator[bytes]:
    """Write `[(hostname, text)]` inside a JSON string, a piece at a time."""

    def inside_string(text: str) -> bytes:
        return to_json(text)[1:-1]

    end = start
    yield b'{"content":"' + inside_string(f"[({hostname!r}, '")
    async for window in log.read_all(start):
        yield inside_string(repr('"' + window.text)[2:-1])  # The double quote makes `repr` use single ones.
        end = window.end
    yield b'\')]","continuation_token":"%d"}' % end
