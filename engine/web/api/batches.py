"""Requests about several DAGs, runs or tasks: lists with their filters in the body; pausing, clearing, marking."""

from dataclasses import replace
from typing import Annotated, Any

import fastapi
from fastapi import Depends, Request

from ...model.query import UNLIMITED
from ...model.query_fields import DagQuery
from ..caller import Who
from ..errors import invalid
from . import dags, instances, runs
from .bulk import named
from .instance_models import InstancePatch, TaskInstances, instance_of
from .listing import Filter, Listing, among, any_if_tilde
from .routing import DAG, RUN, Body, Routes, Unsupported, UpdateMask

routes = Routes("In bulk")
Filters = Annotated[dict[str, Any], fastapi.Body(description="The filters, `page_offset` and `page_limit`.")]
_GROUP = RUN + "/taskGroupInstances/{group_id}"
RUN_BATCH = runs.RUNS.also({"dag_ids": among("dag_id"), "states": among("state", runs.State)})
INSTANCE_BATCH = instances.INSTANCES.also(
    {"dag_ids": among("dag_id"), "dag_run_ids": among("run_id"), "task_ids": among("task_id")}
)


class NamedRun(Body):
    dag_run_id: str
    dag_id: str | None = None
    state: Unsupported = None
    note: Unsupported = None


class RunsClear(runs.RunClear):
    dag_runs: list[NamedRun] = []  # noqa: RUF012
    partition_key: Unsupported = None
    partition_date_start: Unsupported = None
    partition_date_end: Unsupported = None


@routes("PATCH", "/dags")
async def patch_dags(
    who: Who,
    request: Request,
    query: Annotated[DagQuery, Depends(dags.DAGS.also({"update_mask": Filter(str)}))],
    body: dags.DagPatch,
    update_mask: UpdateMask = None,
) -> dags.Dags:
    """Pause or unpause all the DAGs that the filters find, and give one page of them. A pattern is required."""
    if not request.query_params.keys() & {"dag_id_pattern", "dag_id_prefix_pattern"}:
        raise invalid("query", "dag_id_pattern", "Give a pattern, or ~ for all DAGs")
    is_stale_excluded = dags.DAGS.given(request, "exclude_stale") is not False
    mode = dags.DAGS.given(request, "tags_match_mode") or "any"
    found = await dags.get_dags(who, replace(query, limit=UNLIMITED, offset=0), is_stale_excluded, mode)
    changed = [await dags.patch_dag(who, dag.dag_id, body, update_mask) for dag in found.dags]
    return dags.Dags(changed[query.offset : query.offset + query.limit], found.total_entries)


@routes("POST", DAG + "/dagRuns/list")
async def get_list_dag_runs_batch(who: Who, dag_id: str, body: Filters) -> runs.Runs:
    """It takes the filters of the plain list, and `dag_ids` and `states`."""
    return await runs.get_dag_runs(who, dag_id, RUN_BATCH.of_body(body))


@routes("POST", RUN + "/taskInstances/list")
async def get_task_instances_batch(who: Who, dag_id: str, dag_run_id: str, body: Filters) -> TaskInstances:
    """It takes the filters of the plain list, and `dag_ids`, `dag_run_ids` and `task_ids`."""
    return await find_instances(who, dag_id, dag_run_id, INSTANCE_BATCH, body)


async def find_instances(
    who: Who, dag_id: str, dag_run_id: str, listing: Listing, body: Filters
) -> TaskInstances:
    query = listing.of_body(body)
    if not body.get("order_by"):
        query = query.sorted_by("id")  # This order needs no sorting.
    query = query.having({"dag_id": any_if_tilde(dag_id), "run_id": any_if_tilde(dag_run_id)})
    page = await who.services.history.search_tasks(query)
    return TaskInstances([instance_of(task) for task in page.items], page.total)


@routes("POST", DAG + "/clearDagRuns")
async def clear_dag_runs(who: Who, dag_id: str, body: RunsClear) -> TaskInstances | runs.Runs:
    """A dry run, which is the default, gives the task instances. A real one gives the runs."""
    if not body.dag_runs:
        raise invalid("body", "dag_runs", "Name at least one run")
    names = dict.fromkeys((named("dag_id", dag_id, each.dag_id), each.dag_run_id) for each in body.dag_runs)
    clear = who.services.repair.clear
    # The previews find a fault in any of the runs before the first is changed.
    plans = [await clear(dag, run_id=run, only_failed=body.only_failed, preview=True) for dag, run in names]
    if body.dry_run:
        return await instances.instances_named(who, [task for plan in plans for task in plan])
    for run in names:
        await runs.clear_dag_run(who, *run, body)
    return runs.Runs([await runs.get_dag_run(who, *run) for run in names], len(names))


@routes("PATCH", _GROUP + "/dry_run")
async def patch_task_group_instances_dry_run(
    who: Who, dag_id: str, dag_run_id: str, group_id: str, body: InstancePatch
) -> TaskInstances:
    """What a mark would change."""
    return await _patch_group(who, (dag_id, dag_run_id), group_id, body, None, preview=True)


@routes("PATCH", _GROUP)
async def patch_task_group_instances(
    who: Who, dag_id: str, dag_run_id: str, group_id: str, body: InstancePatch, update_mask: UpdateMask = None
) -> TaskInstances:
    """Mark all the tasks of a group at once, or set their notes."""
    return await _patch_group(who, (dag_id, dag_run_id), group_id, body, update_mask, preview=False)


async def _patch_group(
    who: Who, run: tuple[str, str], group_id: str, body: InstancePatch, mask: list[str] | None, preview: bool
) -> TaskInstances:
    groups = (await who.services.directory.dag_card(run[0], whole=True)).spec.groups
    if group_id not in groups:
        raise fastapi.HTTPException(404, f"The DAG {run[0]!r} has no task group {group_id!r:.260}.")
    task_ids = groups[group_id]
    fields = body.chosen(mask)
    changed = await instances.mark(who, run, task_ids, -1, fields.get("new_state"), body, preview)
    if preview:
        return await instances.instances_named(who, changed)
    members = await instances.note_tasks(who, run, task_ids, -1, fields)
    return await instances.instances_named(who, changed or members)
