"""The lists that span all DAGs: the DAGs themselves, their runs, the backfills and the audit log."""

import json
from datetime import date, timedelta
from typing import Literal

from fastapi import APIRouter, Response

from ...model.instants import Micros, to_micros
from ...model.query_fields import (
    AuditQuery,
    BackfillQuery,
    DagField,
    DagQuery,
    RunQuery,
)
from ...model.records import RunRow
from ...model.results import RunDetails, duration
from ...model.states import RUN_ENDED, RunState
from .view import Live, PageNumber, View, Words, paged

router = APIRouter()
RunFilter = Literal["", "queued", "running", "success", "failed"]
_RECENT = 12
_SHOWN: dict[str, dict[DagField, object]] = {
    "": {},
    "failed": {"outcome": RunState.FAILED},
    "running": {"running": True},
    "active": {"paused": False},
    "paused": {"paused": True},
}


@router.get("/")
@router.get("/dags")
async def dag_list(
    view: Live,
    q: Words = "",
    tag: Words = "",
    show: Literal["", "failed", "running", "active", "paused"] = "",
    page: PageNumber = 1,
) -> Response:
    services = view.services
    query = paged(DagQuery(), page).having({"gone": False, "tags": tag or None, **_SHOWN[show]})
    if q.strip():
        query = query.also("text", "like", q)
    found = await services.directory.search_dags(query, when_paused=False)
    recent: dict[str, list[RunRow]] = {card.spec.dag_id: [] for card in found.items}
    for run in await services.directory.recent_runs(list(recent), _RECENT):
        recent[run.dag_id].append(run)
    ended = [
        next((run for run in reversed(runs) if run.state in RUN_ENDED), None) for runs in recent.values()
    ]
    failed = {run.dag_id: run for run in ended if run and run.state is RunState.FAILED}
    return view.page(
        "dags",
        found=found,
        query=query,
        recent=recent,
        places=_RECENT,
        failed=failed,
        failures=await services.overview.first_failures([run.key for run in failed.values()]),
        census=await services.directory.census(),
        broken=await services.directory.broken_files(),
        q=q,
        tag=tag,
        show=show,
    )


@router.get("/runs")
async def all_runs(view: Live, state: RunFilter = "", q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(RunQuery().sorted_by("id", "desc"), page)
    return view.page("runs", card=None, **await run_table(view, query, state, q, None))


@router.get("/backfills")
async def all_backfills(view: Live, page: PageNumber = 1) -> Response:
    query = paged(BackfillQuery().sorted_by("id", "desc"), page)
    return view.page(
        "backfills", card=None, query=query, found=await view.services.search.search_backfills(None, query)
    )


@router.get("/audit")
async def audit_log(view: Live, owner: Words = "", q: Words = "", page: PageNumber = 1) -> Response:
    query = paged(AuditQuery().sorted_by("id", "desc"), page)
    return view.page("audit", card=None, **await audit_table(view, query, owner, q))


async def run_table(view: View, query: RunQuery, state: str, q: str, day: date | None) -> dict[str, object]:
    """Read what the template of a table of runs needs."""
    query = query.having({"state": state or None})
    if q.strip():
        query = query.also("run_id", "like", q)
    if day is not None:
        start = view.when.midnight(day)
        end = view.when.midnight(day + timedelta(1))
        query = query.also("date", ">=", start).also("date", "<", end)
    found = await view.services.history.search_runs(query, brief=True)
    return {"found": found, "query": query, "state": state, "q": q, "day": day}


async def audit_table(view: View, query: AuditQuery, owner: str, q: str) -> dict[str, object]:
    """Read what the template of the audit log needs."""
    query = query.having({"owner": owner or None})
    if q.strip():
        query = query.also("event", "like", q.replace(" ", "_"))
    found = await view.services.search.search_audit(query)
    details = {entry.key: json.loads(entry.detail) for entry in found.items}
    return {"found": found, "query": query, "details": details, "owner": owner, "q": q}


def run_lengths(runs: list[RunDetails], now: Micros) -> list[Micros]:
    """List how long each run took, or has taken so far."""

    def length(run: RunDetails) -> Micros:
        if run.started_at is not None and not run.ended_at:
            return now - to_micros(run.started_at)
        return duration(run) or 0

    return [length(run) for run in runs]
