"""Runs."""

import asyncio
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct

from ...model import values
from ...model.query import Condition
from ...model.query_fields import (
    RunQuery,
)
from ...model.records import RETURN_KEY
from ...model.results import RunDetails, seconds
from ...model.states import RUN_ENDED, RunState, RunType
from ..caller import Who
from ..encoding import to_json
from ..errors import invalid, until_stopped
from .instance_models import TaskInstances
from .instances import instances_named
from .listing import Filter, Listing, Whole, among, any_if_tilde, compared, patterns, ranges
from .routing import DAG, RUN, Body, Moment, Note, Routes, Unsupported, UpdateMask
from .versions import DagVersion, version_of

routes = Routes("Runs")
State = Literal["queued", "running", "success", "failed"]
_TRIGGERED_BY_TYPE = {RunType.SCHEDULED: "timetable", RunType.BACKFILL_JOB: "backfill", RunType.MANUAL: None}
_TRIGGERED_BY_FRONT_END = {"api": "rest_api", "console": "ui", "cli": "cli"}


class Run(Struct, kw_only=True):
    dag_run_id: str
    dag_id: str
    dag_display_name: str
    logical_date: datetime | None
    queued_at: datetime
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    run_after: datetime
    run_type: RunType
    state: RunState
    triggered_by: str | None
    triggering_user_name: str | None
    conf: dict[str, Any]
    note: str | None
    dag_versions: list[DagVersion]
    bundle_version: str | None
    last_scheduling_decision: None = None
    partition_key: None = None
    partition_date: None = None


class Runs(Struct):
    dag_runs: list[Run]
    total_entries: int


class Trigger(Body):
    logical_date: Moment | None
    dag_run_id: str | None = None
    conf: dict[str, Any] | None = None
    note: Note = None
    data_interval_start: Moment | None = None
    data_interval_end: Moment | None = None
    run_after: Moment | None = None
    partition_key: Unsupported = None


class RunPatch(Body):
    state: Literal["queued", "success", "failed"] | None = None
    note: Note = None


class RunClear(Body):
    dry_run: bool = True
    only_failed: bool = False
    note: Note = None
    run_on_latest_version: bool | None = None
    only_new: Unsupported = None


def _of_types(names: list[str]) -> list[Condition[str]]:
    """Filter by run type. `asset_triggered` also finds the runs stored under Airflow 2's name for it."""
    if RunType.ASSET_TRIGGERED in names:
        names = [*names, RunType.DATASET_TRIGGERED]
    return [("run_type", "in", names)]


RUNS = Listing(
    "id state dag_id run_id dag_run_id=run_id logical_date run_after start_date end_date updated_at conf duration",
    {
        "state": among("state", State),
        "run_type": Filter(
            Literal["scheduled", "manual", "backfill", "asset_triggered"], _of_types, is_repeated=True
        ),
        "dag_version": among("first_version", Whole),
        "conf_contains": compared("conf", "contains"),
    }
    | ranges("run_after", "logical_date", "start_date", "end_date", "updated_at")
    | ranges("duration", kind=float)
    | patterns("run_id")
    | patterns("dag_id"),
)


@routes("GET", DAG + "/dagRuns")
async def get_dag_runs(who: Who, dag_id: str, query: Annotated[RunQuery, Depends(RUNS)]) -> Runs:
    """`~` stands for any DAG."""
    if dag_id != "~":
        await who.services.history.require(dag_id)
    page = await who.services.history.search_runs(query.having({"dag_id": any_if_tilde(dag_id)}))
    return Runs([_run(run) for run in page.items], page.total)


@routes("POST", DAG + "/dagRuns")
async def trigger_dag_run(who: Who, dag_id: str, body: Trigger) -> Run:
    """`logical_date` must be there, and may be null."""
    services = who.services
    start = body.data_interval_start
    end = body.data_interval_end
    if (start is None) != (end is None):
        missing = "data_interval_end" if start else "data_interval_start"
        raise invalid("body", missing, "Give both ends, or neither")
    if start or body.logical_date:
        run = await who.do(
            services.runs.trigger_interval,
            dag_id,
            body.conf,
            body.dag_run_id,
            body.logical_date,
            start,
            end,
            body.run_after,
        )
    else:
        run = await who.do(
            services.runs.trigger,
            dag_id,
            body.conf,
            run_id=body.dag_run_id,
            run_after=body.run_after,
        )
    if body.note:
        await services.runs.set_note(run, body.note)
    return await get_dag_run(who, dag_id, run.run_id)


@routes("GET", RUN)
async def get_dag_run(who: Who, dag_id: str, dag_run_id: str) -> Run:
    return _run(await who.services.history.run_record((dag_id, dag_run_id)))


@routes("PATCH", RUN)
async def patch_dag_run(
    who: Who, dag_id: str, dag_run_id: str, body: RunPatch, update_mask: UpdateMask = None
) -> Run:
    """Mark it success or failed, or set its note. `queued` has it looked at again, and clears no task."""
    fields = body.chosen(update_mask)
    run = (dag_id, dag_run_id)
    if (state := fields.get("state")) == RunState.QUEUED:
        await who.do(who.services.steering.set_run_state, run, RunState.QUEUED)
    elif state:
        await who.do(who.services.repair.mark_run, run, state)
    if "note" in fields:
        await who.do(who.services.runs.set_note, run, body.note or "")
    return await get_dag_run(who, *run)


@routes("DELETE", RUN, 204)
async def delete_dag_run(who: Who, dag_id: str, dag_run_id: str) -> None:
    await who.do(who.services.deleting.delete_run, (dag_id, dag_run_id))


@routes("POST", RUN + "/cancel")
async def cancel_dag_run(who: Who, dag_id: str, dag_run_id: str) -> Run:
    """Fail what the run has under way, and let its trigger rules and teardowns go on. This is Tideloop's own.

    It may be cancelled again. A run that has ended otherwise gets 409.
    """
    await who.do(who.services.run_control.cancel, (dag_id, dag_run_id))
    return await get_dag_run(who, dag_id, dag_run_id)


@routes("POST", RUN + "/clear")
async def clear_dag_run(who: Who, dag_id: str, dag_run_id: str, body: RunClear) -> TaskInstances | Run:
    """A dry run, which is the default, gives the task instances. A real one gives the run."""
    cleared = await who.do(
        who.services.repair.clear,
        dag_id,
        run_id=dag_run_id,
        only_failed=body.only_failed,
        preview=body.dry_run,
    )
    if body.dry_run:
        return await instances_named(who, cleared)
    if body.note is not None:
        await who.services.runs.set_note((dag_id, dag_run_id), body.note)
    return await get_dag_run(who, dag_id, dag_run_id)


@routes("GET", RUN + "/wait")
async def wait_dag_run_until_finished(
    who: Who,
    dag_id: str,
    dag_run_id: str,
    interval: Annotated[float, fastapi.Query(gt=0, le=86_400)],
    result: Annotated[list[str] | None, fastapi.Query()] = None,
) -> Response:
    """A line of JSON with the state every `interval` seconds, and one as soon as the run ends.

    That last line has the return values of the tasks named in `result`.
    """
    services = who.services
    run = (dag_id, dag_run_id)
    await services.history.require(*run)
    for task_id in result or ():
        await services.history.require(*run, task_id)

    async def lines() -> AsyncGenerator[bytes]:
        ended = asyncio.ensure_future(services.runs.wait(run))
        try:
            while not ended.done():
                if (state := (await services.history.run_record(run)).state) not in RUN_ENDED:
                    yield to_json({"state": state}) + b"\n"
                await asyncio.wait([ended], timeout=max(interval, 0.05))
            texts = {name: await services.history.shown_xcom(run, name, RETURN_KEY) for name in result or ()}
            results = {name: values.readable(text) for name, text in texts.items() if text is not None}
            last_line: dict[str, object] = {"state": ended.result().state}
            if result:
                last_line["results"] = results
            yield to_json(last_line) + b"\n"
        finally:
            ended.cancel()

    return StreamingResponse(until_stopped(lines()), media_type="application/x-ndjson")


def _run(run: RunDetails) -> Run:
    person, via = run.triggered_by or (None, "")
    return Run(
        dag_run_id=run.run_id,
        dag_id=run.dag_id,
        dag_display_name=run.dag_name,
        logical_date=run.logical_date,
        queued_at=run.queued_at,
        start_date=run.started_at,
        end_date=run.ended_at,
        duration=seconds(run),
        data_interval_start=run.data_interval_start,
        data_interval_end=run.data_interval_end,
        run_after=run.run_after,
        run_type=RunType.ASSET_TRIGGERED if run.run_type is RunType.DATASET_TRIGGERED else run.run_type,
        state=run.state,
        triggered_by=_TRIGGERED_BY_FRONT_END.get(via) or _TRIGGERED_BY_TYPE.get(run.run_type, "asset"),
        triggering_user_name=person,
        conf=run.conf,
        note=run.note,
        dag_versions=[version_of(version, run.dag_name) for version in run.versions],
        bundle_version=run.versions[-1].git_commit if run.versions else None,
    )
