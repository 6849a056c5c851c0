"""Runs, and the datasets that start them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ....model.errors import AirflowNotFoundException
from ....model.instants import maybe_micros
from ....model.query import Query
from ....model.query_fields import AssetEventQuery, RunQuery
from ....model.states import RunType
from ...caller import Caller, Who
from ...errors import invalid
from .. import asset_queues, assets, batches, runs
from ..instance_models import TaskInstances
from ..listing import Filter, Text, Whole
from ..routing import DAG, RUN, Before, Body, Moment, Note
from .instances import NoteBody, references
from .wording import BY_EXECUTION_DATE, Fields, Reply, collection, only, paged, pick, routes, split

_ORDER = "execution_date=logical_date"
_BATCH = batches.RUN_BATCH.also(BY_EXECUTION_DATE, _ORDER)
_RUN = """
    dag_run_id dag_id logical_date execution_date=logical_date start_date end_date data_interval_start
    data_interval_end last_scheduling_decision state conf note
"""
_EVENT = """
    id dataset_id=asset_id dataset_uri=uri extra source_dag_id source_task_id source_run_id source_map_index
    created_dagruns timestamp
"""
_BY_DAG = {"dag_ids": Filter(Text, lambda ids: [("dag_ids", "in", split(ids))])}
_QUEUE = "/datasets/queuedEvent"
_URI = "/{uri:path}"

routes("DELETE", RUN, 204)(runs.delete_dag_run)


class Trigger(Body):
    dag_run_id: str | None = None
    logical_date: Moment | None = None
    execution_date: Moment | None = None
    data_interval_start: Moment | None = None
    data_interval_end: Moment | None = None
    conf: dict[str, Any] | None = None
    note: Note = None


class NewState(Body):
    state: Literal["queued", "success", "failed"]


class Clear(Body):
    dry_run: bool = True


class NewEvent(Body):
    dataset_uri: str
    extra: dict[str, Any] | None = None


@routes("GET", DAG + "/dagRuns")
async def get_dag_runs(
    who: Who,
    dag_id: str,
    query: Annotated[RunQuery, paged(runs.RUNS, BY_EXECUTION_DATE, _ORDER)],
    fields: Fields = None,
) -> Reply:
    found = await runs.get_dag_runs(who, dag_id, query)
    return collection("dag_runs", found.dag_runs, lambda run: only(_run(run), fields), found.total_entries)


@routes("POST", DAG + "/dagRuns/list")
async def get_dag_runs_batch(who: Who, dag_id: str, body: batches.Filters) -> Reply:
    return await get_dag_runs(who, dag_id, _BATCH.of_body(body))


@routes("POST", DAG + "/dagRuns")
async def post_dag_run(who: Who, dag_id: str, body: Trigger) -> Reply:
    if body.logical_date and body.execution_date and body.logical_date != body.execution_date:
        raise invalid("body", "execution_date", "It is the same as logical_date. Give one of them")
    date = body.logical_date or body.execution_date or who.services.clock.now()
    return _run(await runs.trigger_dag_run(who, dag_id, body.as_body(runs.Trigger, logical_date=date)))


@routes("GET", RUN)
async def get_dag_run(who: Who, dag_id: str, dag_run_id: str, fields: Fields = None) -> Reply:
    return only(_run(await runs.get_dag_run(who, dag_id, dag_run_id)), fields)


@routes("PATCH", RUN)
async def update_dag_run_state(who: Who, dag_id: str, dag_run_id: str, body: NewState) -> Reply:
    return _run(await runs.patch_dag_run(who, dag_id, dag_run_id, body.as_body(runs.RunPatch)))


@routes("PATCH", RUN + "/setNote")
async def set_dag_run_note(who: Who, dag_id: str, dag_run_id: str, body: NoteBody) -> Reply:
    return _run(await runs.patch_dag_run(who, dag_id, dag_run_id, body.as_body(runs.RunPatch)))


@routes("POST", RUN + "/clear")
async def clear_dag_run(who: Who, dag_id: str, dag_run_id: str, body: Clear) -> Reply:
    result = await runs.clear_dag_run(who, dag_id, dag_run_id, body.as_body(runs.RunClear))
    return references(result) if isinstance(result, TaskInstances) else _run(result)


@routes("GET", RUN + "/upstreamDatasetEvents")
async def get_upstream_dataset_events(who: Who, dag_id: str, dag_run_id: str) -> Reply:
    return _events(await asset_queues.get_upstream_asset_events(who, dag_id, dag_run_id))


@routes("GET", "/datasets")
async def get_datasets(
    who: Who,
    query: Annotated[
        Query[str],
        paged(assets.ASSETS, _BY_DAG),
    ],
) -> Reply:
    found = await assets.get_assets(who, query)
    return collection("datasets", found.assets, _dataset, found.total_entries)


@routes("GET", "/datasets/events")
async def get_dataset_events(
    who: Who,
    query: Annotated[AssetEventQuery, paged(assets.EVENTS, {"dataset_id": Filter(Whole)})],
    dataset_id: int | None = None,
) -> Reply:
    return _events(await assets.get_asset_events(who, query, dataset_id))


@routes("POST", "/datasets/events")
async def create_dataset_event(who: Who, body: NewEvent) -> Reply:
    event = await who.do(who.services.assets.add_asset_event, body.dataset_uri, body.extra)
    return pick(assets.event_of(event), _EVENT)


@routes("GET", _QUEUE + _URI)
async def get_dataset_queued_events(who: Who, uri: str, before: Before = None) -> Reply:
    return await _queued(who, None, uri, before)


@routes("DELETE", _QUEUE + _URI, 204)
async def delete_dataset_queued_events(who: Who, uri: str, before: Before = None) -> None:
    await asset_queues.forget(who, None, uri, before)


@routes("GET", DAG + _QUEUE)
async def get_dag_dataset_queued_events(who: Who, dag_id: str, before: Before = None) -> Reply:
    return await _queued(who, dag_id, None, before)


@routes("DELETE", DAG + _QUEUE, 204)
async def delete_dag_dataset_queued_events(who: Who, dag_id: str, before: Before = None) -> None:
    await asset_queues.forget(who, dag_id, None, before)


@routes("GET", DAG + _QUEUE + _URI)
async def get_dag_dataset_queued_event(who: Who, dag_id: str, uri: str, before: Before = None) -> Reply:
    return (await _queued(who, dag_id, uri, before))["queued_events"][0]


@routes("DELETE", DAG + _QUEUE + _URI, 204)
async def delete_dag_dataset_queued_event(who: Who, dag_id: str, uri: str, before: Before = None) -> None:
    await asset_queues.forget(who, dag_id, uri, before)


@routes("GET", "/datasets" + _URI)
async def get_dataset(who: Who, uri: str) -> Reply:
    return _dataset(await assets.get_asset(who, assets.id_of(uri)))


async def _queued(who: Caller, dag_id: str | None, uri: str | None, before: datetime | None) -> Reply:
    """Airflow 2 sends the list as `queued_events`, and its clients read `datasets`, as its schema says."""
    found = await who.services.asset_queues.queued_events(dag_id, uri, maybe_micros(before))
    if not found:
        raise AirflowNotFoundException("There is no such queued event.")
    events = [pick(each, "uri dag_id created_at=at") for each in found]
    return {"queued_events": events, "datasets": events, "total_entries": len(events)}


def _run(run: runs.Run) -> Reply:
    run_type = RunType.DATASET_TRIGGERED if run.run_type is RunType.ASSET_TRIGGERED else run.run_type
    return pick(run, _RUN, run_type=run_type, external_trigger=run_type is RunType.MANUAL)


def _dataset(asset: assets.Asset) -> Reply:
    return pick(
        asset,
        "id uri extra created_at updated_at aliases",
        consuming_dags=[pick(each, "dag_id created_at updated_at") for each in asset.scheduled_dags],
        producing_tasks=[
            pick(each, "dag_id task_id created_at updated_at") for each in asset.producing_tasks
        ],
    )


def _events(found: assets.AssetEvents) -> Reply:
    return collection(
        "dataset_events", found.asset_events, lambda each: pick(each, _EVENT), found.total_entries
    )
