"""The list of DAGs, and the lists of runs, backfills and audit entries, for all DAGs or for one."""

import json
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response

from ...model.instants import Micros, to_micros
from ...model.query_fields import AuditField, BackfillField, DagField, RunField
from ...model.records import BackfillState, RunRow
from ...model.results import RunDetails, duration
from ...model.states import RunType
from ...model.summaries import DagCard
from ..caller import caller_of
from .tables import Asked, Columns, by_names
from .view import Live, Words
from .wording import Times

router = APIRouter()
_RECENT = 12
_SHOWN: dict[str, dict[DagField, object]] = {
    "": {},
    "failed": {"failing": True},
    "running": {"running": True},
    "active": {"paused": False},
    "paused": {"paused": True},
}
_DAGS = Columns[DagField](
    "text",
    {
        "DAG": "dag_id",
        "Recent runs": "last_run_state",
        "Last run": "last_run_start_date",
        "Next run": "next_dagrun",
    },
    "dag_id",
)
_RUN_SORTS: dict[str, RunField] = {
    "State": "state",
    "DAG": "dag_id",
    "Logical date": "date",
    "Run id": "run_id",
    "Type": "run_type",
    "Queued": "id",
    "Start": "start_date",
    "End": "end_date",
    "Duration": "duration",
}
_BACKFILLS = Columns[BackfillField](
    "dag_id",
    {"Backfill": "dag_id", "State": "state", "From": "spec.start", "To": "spec.end", "Started": "id"},
    "-id",
)
_AUDIT = Columns[AuditField]("text", {"When": "id", "Who": "owner", "Action": "event", "On": "dag_id"}, "-id")


@dataclass(frozen=True)
class _Days:
    """The days that a list is narrowed to, both included."""

    since: date | None
    until: date | None

    def bounds(self, when: Times) -> tuple[Micros | None, Micros | None]:
        first = self.since and when.midnight(self.since)
        last = self.until and when.midnight(self.until + timedelta(1)) - 1
        return first, last


async def _days(since: date | None = None, until: date | None = None) -> _Days:
    return _Days(since, until)


async def _card(request: Request) -> DagCard | None:
    dag_id = request.path_params.get("dag_id")
    return await caller_of(request).services.directory.dag_card(dag_id) if dag_id else None


Days = Annotated[_Days, Depends(_days)]
OfDag = Annotated[DagCard | None, Depends(_card)]
"""The DAG that a list is a tab of. None for the list that spans all DAGs."""


@router.get("/")
@router.get("/dags")
async def dag_list(
    view: Live,
    asked: Asked,
    tag: Words = "",
    show: Literal["", "failed", "running", "active", "paused"] = "",
) -> Response:
    services = view.services
    table = asked.of(_DAGS)
    query = table.query.having({"gone": False, "tags": tag or None, **_SHOWN[show]})
    found = await services.directory.search_dags(query, when_paused=False)
    recent: dict[str, list[RunRow]] = {card.spec.dag_id: [] for card in found.items}
    for run in await services.directory.recent_runs(list(recent), _RECENT):
        recent[run.dag_id].append(run)
    failed = await services.directory.standing_failures(list(recent))
    return view.page(
        "dags",
        found=found,
        table=table,
        recent=recent,
        places=_RECENT,
        failed=failed,
        failures=await services.overview.first_failures([run.key for run in failed.values()]),
        census=await services.directory.census(),
        broken=await services.directory.broken_files(),
        tag=tag,
        show=show,
    )


@router.get("/runs")
@router.get("/dags/{dag_id}/runs")
async def run_list(
    view: Live,
    card: OfDag,
    asked: Asked,
    days: Days,
    state: Literal["", "queued", "running", "success", "failed"] = "",
    run_type: Words = "",
    dag: Words = "",
) -> Response:
    search = partial(view.services.history.search_runs, brief=True)
    table = asked.of(Columns[RunField]("run_id", _RUN_SORTS, "-date" if card else "-id"))
    query = table.query.having(
        {"dag_id": card and card.spec.dag_id, "state": state or None, "run_type": run_type or None}
    )
    query = await by_names(query.between("date", *days.bounds(view.when)), {"dag_id": dag}, search)
    return view.page("runs", card=card, table=table, found=await search(query), run_types=RunType)


@router.get("/backfills")
@router.get("/dags/{dag_id}/backfills")
async def backfill_list(view: Live, card: OfDag, asked: Asked, state: Words = "") -> Response:
    table = asked.of(_BACKFILLS)
    query = table.query.having({"state": state or None})
    found = await view.services.search.search_backfills(card and card.spec.dag_id, query)
    return view.page("backfills", card=card, table=table, found=found, states=BackfillState)


@router.get("/audit")
@router.get("/dags/{dag_id}/audit")
async def audit_log(
    view: Live, card: OfDag, asked: Asked, days: Days, dag: Words = "", task: Words = "", owner: Words = ""
) -> Response:
    search = view.services.search.search_audit
    table = asked.of(_AUDIT)
    query = table.query.having({"dag_id": card and card.spec.dag_id}).between("when", *days.bounds(view.when))
    found = await search(await by_names(query, {"dag_id": dag, "task_id": task, "owner": owner}, search))
    details = {entry.key: json.loads(entry.detail) for entry in found.items}
    return view.page("audit", card=card, table=table, found=found, details=details)


def run_lengths(runs: list[RunDetails], now: Micros) -> list[Micros]:
    """List how long each run took, or has taken so far."""

    def length(run: RunDetails) -> Micros:
        if run.started_at is not None and not run.ended_at:
            return now - to_micros(run.started_at)
        return duration(run) or 0

    return [length(run) for run in runs]
