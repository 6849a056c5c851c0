"""A DAG's code and its versions: the file as it is, as a run had it, and what has changed between two versions."""

from functools import lru_cache
from importlib import import_module
from operator import attrgetter
from typing import Annotated, Any, Literal

import fastapi
from anyio import to_thread
from fastapi import APIRouter, Response
from markupsafe import Markup, escape

from ...model.errors import AirflowNotFoundException
from ...model.query import select
from .tables import Asked, Columns
from .view import Live, Words

router = APIRouter(prefix="/dags/{dag_id}")
Number = Annotated[int | None, fastapi.Query(ge=1, le=2**53)]
_Field = Literal["number", "created_at", "git_commit"]
_VERSIONS = Columns[_Field]("git_commit", {"Version": "number", "First loaded": "created_at"}, "-number")
_LONGEST_COLOURED = 60_000
_MOST_DIFF_LINES = 5000
_DIFF_KINDS = {"+": "added", "-": "gone", "@": "place"}


@router.get("/code")
async def code(view: Live, dag_id: str, version: Number = None, run_id: Words = "") -> Response:
    """Show one version, or the last that a run was worked on with, or else the file as it is now."""
    services = view.services
    card = await services.directory.dag_card(dag_id)
    run = await services.history.run_record((dag_id, run_id)) if run_id else None
    if version is None and run is not None and run.versions:
        version = run.versions[-1].number
    shown = None if version is None else await services.versions.dag_version(dag_id, version)
    text = ""
    problem = None
    try:
        if version is None:
            text = await services.directory.dag_source(dag_id)
        else:
            text = await services.versions.version_source(dag_id, version)
    except AirflowNotFoundException as error:
        problem = str(error)
    return view.page(
        "code",
        card=card,
        run=run,
        run_id=run_id,
        shown=shown,
        latest=await services.versions.latest_version(dag_id),
        problem=problem,
        code=await to_thread.run_sync(_coloured, text),
        lines=text.count("\n") + 1,
    )


@router.get("/versions")
async def version_list(view: Live, dag_id: str, asked: Asked) -> Response:
    card = await view.services.directory.dag_card(dag_id)
    versions = await view.services.versions.dag_versions(dag_id)
    table = asked.of(_VERSIONS)
    page, total = select(versions, table.query)
    numbers = list(map(attrgetter("number"), versions))
    return view.page(
        "versions",
        card=card,
        versions=page,
        total=total,
        table=table,
        earlier=dict(zip(numbers[1:], numbers, strict=False)),
        latest=max(numbers, default=None),
    )


@router.get("/changes")
async def changes(view: Live, dag_id: str, old: Number = None, new: Number = None) -> Response:
    """Compare two versions. By default the new one is the latest, and the old one is that before the new."""
    services = view.services
    card = await services.directory.dag_card(dag_id)
    numbers = [version.number for version in await services.versions.dag_versions(dag_id)]
    new = new or max(numbers, default=1)
    old = old or max((number for number in numbers if number < new), default=new)
    found = await services.versions.version_changes(dag_id, old, new)
    lines = found.diff.split("\n") if found.diff else []
    return view.page(
        "changes",
        card=card,
        old=old,
        new=new,
        numbers=sorted({old, new, *numbers[-200:]}, reverse=True),
        changes=found,
        lines=[(_DIFF_KINDS.get(line[:1], ""), line) for line in lines[:_MOST_DIFF_LINES]],
        lines_left_out=max(0, len(lines) - _MOST_DIFF_LINES),
    )


@lru_cache(8)
def _coloured(text: str) -> Markup:
    """Highlight Python source, unless it is too long for that to be quick."""
    if len(text) > _LONGEST_COLOURED:
        return escape(text)
    pygments: Any = import_module("pygments")
    lexer = import_module("pygments.lexers.python").PythonLexer(stripnl=False)
    formatter = import_module("pygments.formatters.html").HtmlFormatter(nowrap=True)
    return Markup(pygments.highlight(text, lexer, formatter))
