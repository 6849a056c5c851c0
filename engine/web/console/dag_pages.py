"""The views of one DAG."""

import calendar
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from operator import itemgetter
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Response
from markupsafe import Markup, escape

from ...model.instants import SECOND, maybe_micros
from ...model.query import Query, select
from ...model.query_fields import (
    RunQuery,
    TaskQuery,
)
from ...model.results import RunDetails
from ...model.states import TaskState
from ...model.summaries import NO_STATE, Column, most_urgent
from ...model.views import TaskInfo
from . import layout
from .home import run_lengths
from .outline import Item, outline
from .tables import Asked, Columns
from .view import Live, PageNumber, View, Words, paged

router = APIRouter(prefix="/dags/{dag_id}")
Toggled = Annotated[list[str] | None, fastapi.Query()]
RunCount = Annotated[int, fastapi.Query(ge=1, le=200)]
_PARAMS = Columns("name", {"Param": "name"}, "name")
_GRID_ROWS = 250
_GANTT_ROWS = 200
_PLOTS = 12
_TICKS = [1000 * ms for ms in (1, 2, 5, 10, 20, 50, 100, 200, 500)] + [
    SECOND * seconds
    for seconds in (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)
]


@router.get("")
async def grid(
    view: Live,
    dag_id: str,
    runs: RunCount = 40,
    older: PageNumber = 1,
    page: PageNumber = 1,
    fold: Toggled = None,
) -> Response:
    services = view.services
    card = await view.services.directory.dag_card(dag_id, whole=True)
    found = await services.history.search_runs(paged(_latest_runs(dag_id), older, size=runs), brief=True)
    shown = found.items[::-1]
    query = paged(Query[str](), page, size=_GRID_ROWS)
    spec = await services.versions.graph_of_runs(dag_id, [run.key for run in shown])
    everything = list(outline(spec, fold or ()).walk())
    items = everything[query.offset : query.offset + query.limit]
    wanted = None
    if len(items) < len(everything):
        wanted = list({name for item in items for name in item.members})
    columns = await services.overview.columns([run.key for run in shown], wanted) if items else []
    return view.page(
        "grid",
        card=card,
        runs=shown,
        lengths=run_lengths(shown, view.when.now),
        rows=[(item, _cells(item, columns)) for item in items],
        present={task.task_id for task in card.spec.tasks},
        total_rows=len(everything),
        total_runs=found.total,
        query=query,
        count=runs,
        older=older,
    )


@router.get("/graph")
async def graph(
    view: Live, dag_id: str, run_id: Words = "", fold: Toggled = None, around: Words = "", today: bool = False
) -> Response:
    """Draw a run with its own version, or with `today` and no run id the DAG as it is now."""
    card = await view.services.directory.dag_card(dag_id, whole=True)
    versions = view.services.versions
    choice = await _choose_run(view, dag_id, run_id)
    if today and not run_id:
        choice["run"] = None
    run: RunDetails | None = choice["run"]
    spec = await versions.graph_of_run((dag_id, run.run_id)) if run else card.spec
    drawing = layout.draw(spec, fold or (), around)
    column = (await view.services.overview.columns([run.key]))[0] if run else Column({}, {})
    states = {item: _state(item, column) for box in drawing.boxes if (item := box.item)}
    return view.page(
        "graph",
        card=card,
        drawing=drawing,
        states=states,
        column=column,
        latest=await versions.latest_version(dag_id),
        is_partial=drawing.is_partial,
        around=around,
        **choice,
    )


@router.get("/gantt")
async def gantt(view: Live, dag_id: str, run_id: Words = "", page: PageNumber = 1) -> Response:
    services = view.services
    now = view.when.now
    card = await services.directory.dag_card(dag_id)
    choice = await _choose_run(view, dag_id, run_id)
    started = TaskQuery().also("start_date", ">=", 0).sorted_by("start_date")
    query = paged(started, page, size=_GANTT_ROWS)
    run: RunDetails | None = choice["run"]
    found = await services.history.search_tasks(
        query.having({"dag_id": dag_id, "run_id": run.run_id if run else ""})
    )
    earlier = (
        await services.history.earlier_tries(run.key, [task.task_id for task in found.items]) if run else []
    )
    rows: dict[tuple[str, int], list[TaskInfo]] = {
        (task.task_id, task.map_index): [task] for task in found.items
    }
    for each in earlier:
        rows.get((each.task_id, each.map_index), []).insert(-1, each)
    times = [
        maybe_micros(at) or now
        for tries in rows.values()
        for each in tries
        for at in (each.started_at, each.ended_at)
    ]
    start = min(times, default=0)
    step, steps = _axis(max(times, default=0) - start)
    values = {"rows": list(rows.values()), "start": start, "step": step, "steps": steps}
    return view.page("gantt", card=card, found=found, query=query, **values, **choice)


@router.get("/durations")
async def durations(view: Live, dag_id: str, runs: RunCount = 40, task_id: Words = "") -> Response:
    services = view.services
    card = await view.services.directory.dag_card(dag_id, whole=True)
    query = paged(_latest_runs(dag_id), 1, size=runs)
    shown = (await services.history.search_runs(query, brief=True)).items[::-1]
    by_task: dict[str, dict[int, tuple[int, str]]] = {}
    keys = [run.key for run in shown]
    for each in await services.overview.task_durations(keys, [task_id] if task_id else [], _PLOTS):
        state = TaskState.QUEUED if each.state == NO_STATE else each.state  # It is to run again.
        by_task.setdefault(each.task_id, {})[each.run] = each.took, state
    plots = {
        name: _plot([each.get(run.key, (0, NO_STATE)) for run in shown]) for name, each in by_task.items()
    }
    lengths = run_lengths(shown, view.when.now)
    run_bars = [(length, str(run.state)) for length, run in zip(lengths, shown, strict=True)]
    return view.page(
        "durations",
        card=card,
        runs=shown,
        whole=_plot(run_bars),
        plots=sorted(plots.items(), key=lambda each: -each[1]["longest"]),
        count=runs,
        task_id=task_id,
        tasks=(await services.versions.graph_of_runs(dag_id, keys)).tasks,
    )


@router.get("/calendar")
async def year_view(view: Live, dag_id: str, until: date | None = None) -> Response:
    """Show twelve months, up to that of the latest run. Those before the first with a run are left out."""
    services = view.services
    when = view.when
    card = await view.services.directory.dag_card(dag_id)
    latest = await services.directory.recent_runs([dag_id], 1)
    last = until or when.local(latest[0].date if latest else when.now).date()
    number = 12 * min(max(last.year, 1000), 9000) + last.month - 1
    months = [date(each // 12, each % 12 + 1, 1) for each in range(number - 12, number + 2)]
    before, *firsts, after = months
    days: dict[date, Counter[str]] = {}
    for at, state, count in await services.overview.runs_over_time(
        dag_id, when.midnight(firsts[0]), when.midnight(after)
    ):
        days.setdefault(when.local(at).date(), Counter())[state] += count
    shown_from = min([*days, firsts[-4]]).replace(day=1)
    weeks = calendar.Calendar()
    return view.page(
        "calendar",
        card=card,
        months=[
            (each, list(weeks.itermonthdates(each.year, each.month))) for each in firsts if each >= shown_from
        ],
        days={day: (most_urgent(counts), counts) for day, counts in days.items()},
        today=when.local(when.now).date(),
        earlier=before,
        later=firsts[-1].replace(year=firsts[-1].year + 1),
    )


@router.get("/details")
async def details(view: Live, dag_id: str, asked: Asked) -> Response:
    card = await view.services.directory.dag_card(dag_id, whole=True)
    table = asked.of(_PARAMS)
    params, total = select(card.spec.params.items(), table.query, {"name": itemgetter(0)})
    why = await view.services.why.why_dag(dag_id)
    return view.page("details", card=card, why=why, params=params, total=total, table=table)


def _latest_runs(dag_id: str) -> RunQuery:
    return RunQuery().having({"dag_id": dag_id}).sorted_by("date", "desc")


async def _choose_run(view: View, dag_id: str, run_id: str) -> dict[str, Any]:
    """Find the run that was asked for or else the latest, and the recent ones to choose among."""
    recent = (await view.services.directory.recent_runs([dag_id], 25))[::-1]
    chosen = run_id or next((each.run_id for each in recent), None)
    run = await view.services.history.run_record((dag_id, chosen)) if chosen else None
    is_listed = run is None or any(each.key == run.key for each in recent)
    return {"run": run, "run_id": run_id, "choices": recent if is_listed else [*recent, run]}


def _state(item: Item, column: Column) -> str | None:
    """Sum up the states of an item's tasks in one run. Return None if they are no part of it."""
    states = {column.states[name] for name in item.members if name in column.states}
    return most_urgent(states) if states else None


def _cells(item: Item, columns: Sequence[Column]) -> Markup:
    """Write one row of the grid.

    Twenty thousand cells are too many for a template, or for a link each, so the page's script links them.
    """
    if item.task:
        states = [column.states.get(item.name) for column in columns]
    else:
        states = [_state(item, column) for column in columns]
    return Markup("".join(map(_cell, states)))


@lru_cache
def _cell(state: str | None) -> str:
    return "<b></b>" if state is None else f'<a class="s {escape(state)}"></a>'


def _axis(extent: int) -> tuple[int, int]:
    """Choose a round step for a time axis, and count how many steps cover the extent."""
    day = 86_400 * SECOND
    step = next((step for step in _TICKS if step * 6 >= extent), (extent // (6 * day) + 1) * day)
    return step, max(1, -(-extent // step))


def _plot(bars: list[tuple[int, str]]) -> dict[str, Any]:
    """Scale a bar chart of durations, each with its state."""
    lengths = [took for took, _ in bars if took] or [0]
    step, steps = _axis(max(lengths))
    return {
        "bars": bars,
        "longest": max(lengths),
        "median": statistics.median(lengths),
        "step": step,
        "steps": steps,
    }
