"""The lists that span all DAGs: the DAGs themselves, their runs, the backfills and the audit log."""

import json
from datetime import date, timedelta
from typing import Any, Literal

from fastapi import APIRouter, Response

from ...model.query import Query
from ...model.results import FoundRun, duration
from ...model.states import RUN_ENDED, RunState
from .view import Live, PageNumber, View, Words, paged

router = APIRouter()
RunFilter = Literal["", "queued", "running", "success", "failed"]
_RECENT = 12
_SHOWN: dict[str, dict[str, Any]] = {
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
    engine, query = view.engine, paged(page).having(gone=False, tags=tag or None, **_SHOWN[show])
    found = await engine.search_dags(query.also("text", "like", q) if q.strip() else query, when_paused=False)
    recent: dict[str, list[FoundRun]] = {card.spec.dag_id: [] for card in found.items}
    for run in await engine.recent_runs(list(recent), _RECENT):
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
        failures=await engine.first_failures([run.key for run in failed.values()]),
        census=await engine.census(),
        broken=await engine.broken_files(),
        q=q,
        tag=tag,
        show=show,
    )


@router.get("/runs")
async def all_runs(view: Live, state: RunFilter = "", q: Words = "", page: PageNumber = 1) -> Response:
    return view.page("runs", card=None, **await run_table(view, paged(page, "-id"), state, q, None))


@router.get("/backfills")
async def all_backfills(view: Live, page: PageNumber = 1) -> Response:
    query = paged(page, "-id")
    return view.page(
        "backfills", card=None, query=query, found=await view.engine.search_backfills(None, query)
    )


@router.get("/audit")
async def audit_log(view: Live, owner: Words = "", q: Words = "", page: PageNumber = 1) -> Response:
    return view.page("audit", card=None, **await audit_table(view, paged(page, "-id"), owner, q))


async def run_table(view: View, query: Query, state: str, q: str, day: date | None) -> dict[str, Any]:
    query = query.having(state=state or None)
    if q.strip():
        query = query.also("run_id", "like", q)
    if day is not None:
        start, end = view.when.midnight(day), view.when.midnight(day + timedelta(1))
        query = query.also("date", ">=", start).also("date", "<", end)
    found = await view.engine.search_runs(query, brief=True)
    return {"found": found, "query": query, "state": state, "q": q, "day": day}


async def audit_table(view: View, query: Query, owner: str, q: str) -> dict[str, Any]:
    query = query.having(owner=owner or None)
    found = await view.engine.search_deeds(
        query.also("event", "like", q.replace(" ", "_")) if q.strip() else query
    )
    details = {deed.key: json.loads(deed.detail) for deed in found.items}
    return {"found": found, "query": query, "details": details, "owner": owner, "q": q}


def run_lengths(runs: list[FoundRun], now: int) -> list[int]:
    return [
        duration(run) or (0 if run.started_at is None or run.ended_at else now - run.started_at)
        for run in runs
    ]
