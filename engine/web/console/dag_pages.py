"""The views of one DAG."""

import calendar
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from importlib import import_module
from typing import Annotated, Any

import fastapi
from anyio import to_thread
from fastapi import APIRouter, Response
from markupsafe import Markup, escape

from ...model.instants import SECOND
from ...model.results import FoundRun
from ...service.overview import NO_STATE, Column, most_telling
from . import layout
from .home import RunFilter, audit_table, run_lengths, run_table
from .outline import Item, neighbourhood, outline
from .view import Live, PageNumber, View, Words, paged

router = APIRouter(prefix="/dags/{dag_id}")
Toggled = Annotated[list[str] | None, fastapi.Query()]
RunCount = Annotated[int, fastapi.Query(ge=1, le=200)]
_GRID_ROWS, _GANTT_ROWS, _PLOTS = 250, 200, 12
_NEARBY = 60
_LONGEST_COLOURED = 60_000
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
    engine, card = view.engine, await view.engine.dag_card(dag_id, whole=True)
    found = await engine.search_runs(paged(older, "-date", size=runs).having(dag_id=dag_id), brief=True)
    shown, query = found.items[::-1], paged(page, size=_GRID_ROWS)
    everything = list(outline(card.spec, fold or ()).walk())
    items = everything[query.offset : query.offset + query.limit]
    wanted = (
        None if len(items) == len(everything) else list({name for item in items for name in item.members})
    )
    columns = await engine.columns([run.key for run in shown], wanted) if items else []
    return view.page(
        "grid",
        card=card,
        runs=shown,
        lengths=run_lengths(shown, view.when.now),
        rows=[(item, _cells(item, columns)) for item in items],
        total_rows=len(everything),
        total_runs=found.total,
        query=query,
        count=runs,
        older=older,
    )


@router.get("/graph")
async def graph(
    view: Live, dag_id: str, run_id: Words = "", fold: Toggled = None, around: Words = ""
) -> Response:
    card = await view.engine.dag_card(dag_id, whole=True)
    spec, choice = card.spec, await _choose_run(view, dag_id, run_id)
    root = outline(spec, fold or ())
    edges = layout.shown_edges(spec, root)
    is_partial, nearby = False, _NEARBY
    while not layout.is_drawable(root, edges):
        root = outline(spec, (), neighbourhood(spec, around, nearby))
        edges, is_partial, nearby = layout.shown_edges(spec, root), True, nearby // 2
    run: FoundRun | None = choice["run"]
    column = (await view.engine.columns([run.key]))[0] if run else Column({}, {})
    states = {item: _state(item, column) for item in root.walk()}
    drawing = layout.draw(root, edges)
    return view.page(
        "graph",
        card=card,
        drawing=drawing,
        states=states,
        column=column,
        is_partial=is_partial,
        around=around,
        **choice,
    )


@router.get("/gantt")
async def gantt(view: Live, dag_id: str, run_id: Words = "", page: PageNumber = 1) -> Response:
    engine, now = view.engine, view.when.now
    card, choice = await engine.dag_card(dag_id), await _choose_run(view, dag_id, run_id)
    query = paged(page, "start_date", size=_GANTT_ROWS).also("start_date", ">=", 0)
    run: FoundRun | None = choice["run"]
    found = await engine.search_tasks(query.having(dag_id=dag_id, run_id=run.run_id if run else ""))
    earlier = await engine.earlier_tries(run.key, [task.task_id for task in found.items]) if run else []
    rows = {(task.task_id, task.map_index): [task] for task in found.items}
    for each in earlier:
        rows.get((each.task_id, each.map_index), []).insert(-1, each)
    times = [
        at or now for tries in rows.values() for each in tries for at in (each.started_at, each.ended_at)
    ]
    start = min(times, default=0)
    step, steps = _axis(max(times, default=0) - start)
    values = {"rows": list(rows.values()), "start": start, "step": step, "steps": steps}
    return view.page("gantt", card=card, found=found, query=query, **values, **choice)


@router.get("/runs")
async def run_list(
    view: Live,
    dag_id: str,
    state: RunFilter = "",
    q: Words = "",
    day: date | None = None,
    page: PageNumber = 1,
) -> Response:
    card, query = await view.engine.dag_card(dag_id), paged(page, "-date").having(dag_id=dag_id)
    return view.page("runs", card=card, **await run_table(view, query, state, q, day))


@router.get("/durations")
async def durations(view: Live, dag_id: str, runs: RunCount = 40, task_id: Words = "") -> Response:
    engine, card = view.engine, await view.engine.dag_card(dag_id, whole=True)
    query = paged(1, "-date", size=runs).having(dag_id=dag_id)
    shown = (await engine.search_runs(query, brief=True)).items[::-1]
    by_task: dict[str, dict[int, tuple[int, str]]] = {}
    for name, key, took, failed in await engine.task_durations(
        [run.key for run in shown], [task_id] if task_id else [], _PLOTS
    ):
        by_task.setdefault(name, {})[key] = took, "failed" if failed else "success"
    plots = {
        name: _plot([each.get(run.key, (0, NO_STATE)) for run in shown]) for name, each in by_task.items()
    }
    return view.page(
        "durations",
        card=card,
        runs=shown,
        whole=_plot(list(zip(run_lengths(shown, view.when.now), (run.state for run in shown), strict=True))),
        plots=sorted(plots.items(), key=lambda each: -each[1]["longest"]),
        count=runs,
        task_id=task_id,
    )


@router.get("/calendar")
async def year_view(view: Live, dag_id: str, until: date | None = None) -> Response:
    """Twelve months, up to that of the latest run. Those before the first with a run are left out."""
    engine, when, card = view.engine, view.when, await view.engine.dag_card(dag_id)
    latest = await engine.recent_runs([dag_id], 1)
    last = until or when.local(latest[0].date if latest else when.now).date()
    number = 12 * min(max(last.year, 1000), 9000) + last.month - 1
    before, *firsts, after = (date(each // 12, each % 12 + 1, 1) for each in range(number - 12, number + 2))
    days: dict[date, Counter[str]] = {}
    for at, state, count in await engine.runs_over_time(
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
        days={day: (most_telling(counts), counts) for day, counts in days.items()},
        today=when.local(when.now).date(),
        earlier=before,
        later=firsts[-1].replace(year=firsts[-1].year + 1),
    )


@router.get("/backfills")
async def backfill_list(view: Live, dag_id: str, page: PageNumber = 1) -> Response:
    card, query = await view.engine.dag_card(dag_id), paged(page, "-id")
    return view.page(
        "backfills", card=card, query=query, found=await view.engine.search_backfills(dag_id, query)
    )


@router.get("/code")
async def code(view: Live, dag_id: str) -> Response:
    card, text = await view.engine.dag_card(dag_id), await view.engine.dag_source(dag_id)
    return view.page(
        "code", card=card, code=await to_thread.run_sync(_coloured, text), lines=text.count("\n") + 1
    )


@router.get("/details")
async def details(view: Live, dag_id: str) -> Response:
    card = await view.engine.dag_card(dag_id, whole=True)
    return view.page("details", card=card, why=await view.engine.why_dag(dag_id))


@router.get("/audit")
async def audit_log(
    view: Live, dag_id: str, owner: Words = "", q: Words = "", page: PageNumber = 1
) -> Response:
    card, query = await view.engine.dag_card(dag_id), paged(page, "-id").having(dag_id=dag_id)
    return view.page("audit", card=card, **await audit_table(view, query, owner, q))


async def _choose_run(view: View, dag_id: str, run_id: str) -> dict[str, Any]:
    """The run that was asked for or else the latest, and the recent ones to choose among."""
    recent = (await view.engine.recent_runs([dag_id], 25))[::-1]
    run = await view.engine.run_record((dag_id, run_id)) if run_id else next(iter(recent), None)
    is_listed = run is None or any(each.key == run.key for each in recent)
    return {"run": run, "run_id": run_id, "choices": recent if is_listed else [*recent, run]}


def _state(item: Item, column: Column) -> str | None:
    """None where the task is no part of the run."""
    states = {column.states[name] for name in item.members if name in column.states}
    return most_telling(states) if states else None


def _cells(item: Item, columns: Sequence[Column]) -> Markup:
    """Twenty thousand cells are too many for a template, or for a link each. The page's script links them."""
    states = (
        [each.states.get(item.name) for each in columns]
        if item.task
        else [_state(item, each) for each in columns]
    )
    return Markup("".join(map(_cell, states)))


@lru_cache
def _cell(state: str | None) -> str:
    return "<b></b>" if state is None else f'<a class="s {escape(state)}"></a>'


def _axis(extent: int) -> tuple[int, int]:
    """A round step, and how many of them cover the extent."""
    day = 86_400 * SECOND
    step = next((step for step in _TICKS if step * 6 >= extent), (extent // (6 * day) + 1) * day)
    return step, max(1, -(-extent // step))


def _plot(bars: list[tuple[int, str]]) -> dict[str, Any]:
    lengths = [took for took, _ in bars if took] or [0]
    step, steps = _axis(max(lengths))
    return {
        "bars": bars,
        "longest": max(lengths),
        "median": statistics.median(lengths),
        "step": step,
        "steps": steps,
    }


@lru_cache(8)
def _coloured(text: str) -> Markup:
    if len(text) > _LONGEST_COLOURED:
        return escape(text)
    pygments: Any = import_module("pygments")
    lexer = import_module("pygments.lexers.python").PythonLexer(stripnl=False)
    return Markup(
        pygments.highlight(text, lexer, import_module("pygments.formatters.html").HtmlFormatter(nowrap=True))
    )
