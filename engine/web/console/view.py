"""What every page is made with: its reader, its links and its template."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache, lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

import fastapi
import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from starlette.datastructures import ImmutableMultiDict

from ...model.access import Right
from ...model.errors import counted
from ...model.instants import length_of_time
from ...model.query import F, Query
from ...model.records import task_name
from ..caller import caller_of
from ..encoding import json_reply, read_form
from ..gate import own_path, prefix_of
from . import wording
from .log_text import log_markup

STATIC = Path(__file__).with_name("static")
PAGE = 50
PageNumber = Annotated[int, fastapi.Query(ge=1, le=10**9)]
Words = Annotated[str, fastapi.Query(max_length=250)]
Fields = ImmutableMultiDict[str, str]


@lru_cache(4096)
def segment(text: str) -> str:
    """Escape a name for use as one segment of a path."""
    return quote(text, safe=":+", errors="replace")


class Links:
    """Builds the console's URLs, under the prefix that it is mounted at."""

    def __init__(self, request: Request) -> None:
        self.prefix = quote(prefix_of(request))
        self._request = request
        self.path = own_path(request)

    def __call__(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "", [])}
        return f"{self.prefix}{path}?{urlencode(given, doseq=True)}" if given else self.prefix + path

    def dag(self, dag_id: str, tab: str = "", **query: object) -> str:
        path = f"/dags/{segment(dag_id)}"
        return self(f"{path}/{tab}" if tab else path, **query)

    def run(self, dag_id: str, run_id: str) -> str:
        return f"{self.prefix}/dags/{segment(dag_id)}/runs/{segment(run_id)}"

    def task(
        self, dag_id: str, run_id: str, task_id: str, index: int | None = -1, tab: str = "", **query: object
    ) -> str:
        path = f"runs/{segment(run_id)}/tasks/{segment(task_id)}"
        if index is not None and index >= 0:
            path += f"/mapped/{index}"
        if tab:
            path += f"/{tab}"
        return self.dag(dag_id, path, **query)

    def here(self, **changes: object) -> str:
        """Link to this page with some of its query changed. A list goes back to its first page unless one is given."""
        asked = self._request.query_params
        kept: dict[str, object] = {name: asked.getlist(name) for name in asked if name != "page"}
        return self(quote(self.path, safe="/:+"), **kept | changes)

    def asked(self, name: str) -> str:
        """Return what this page's address gives for a parameter."""
        return self._request.query_params.get(name, "")

    def unfiltered(self) -> str:
        """Link to this page with no search or filter."""
        return self(quote(self.path, safe="/:+"), sort=self.asked("sort"))

    def toggled(self, name: str, value: str) -> str:
        """Link to this page with one value of a repeated parameter added, or removed if it is there."""
        values = set(self._request.query_params.getlist(name)) ^ {value}
        return self.here(**{name: sorted(values)})

    def static(self, name: str) -> str:
        return f"{self.prefix}/static/{name}?v={_static_version()}"


class View:
    """One request to the console: who asks, in which time zone, and the ways to answer."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.who = caller_of(request)
        self.to = Links(request)
        self.services = self.who.services
        cookies = request.cookies
        self.is_utc = cookies.get("tideloop_clock") == "utc"
        self.own_zone = unquote(cookies.get("tideloop_zone", ""))[:64]
        self.when = wording.Times("UTC" if self.is_utc else self.own_zone, self.services.clock.wall())
        self.revision: str | None = None

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        """Render a template as the reply. `may_change` is about the page's DAG, or else about the home."""
        may = self.who.rights.allow
        dag_id = self.request.path_params.get("dag_id")
        may_change = may(Right.EDIT, dag_id) if dag_id else may(Right.ADMINISTER)
        text = _TEMPLATES.get_template(f"{template}.html").render(
            values, view=self, to=self.to, when=self.when, may=may, Right=Right, may_change=may_change
        )
        return HTMLResponse(text.encode(errors="backslashreplace"), status)

    def done(self, message: str, location: str | None = None) -> Response:
        """Answer an action with a message, and perhaps a page to go to."""
        return json_reply({"message": message, "location": location})

    async def delete(
        self, kind: str, name: str, command: Callable[[str], Awaitable[None]], effect: str
    ) -> Response:
        """Ask whether to delete something, or on a POST, delete it."""
        if self.request.method == "GET":
            return self.page("dialogs/delete", what=f"the {kind} {name}", effect=effect)
        await self.who.do(command, name)
        return self.done(f"The {kind} {name} is deleted.")

    async def fields(self) -> Fields:
        """Read a form's fields: from the query while it is previewed, and from the body when it is sent."""
        if self.request.method == "POST":
            return await read_form(self.request)
        return self.request.query_params


def paged(query: Query[F], page: int, size: int = PAGE) -> Query[F]:
    """Narrow a query to one page of its list. Pages count from 1."""
    return replace(query, limit=size, offset=(page - 1) * size)


async def _view(request: Request) -> View:
    return View(request)


async def _live_view(request: Request) -> View:
    """Make a view that knows the engine's revision, taken before anything is read so that no change is missed."""
    view = View(request)
    view.revision = await view.services.events.revision()
    return view


Still = Annotated[View, Depends(_view)]
"""The view of a dialog, an action, or a page that stays as it was loaded."""
Live = Annotated[View, Depends(_live_view)]
"""The view of a page that refreshes itself when something changes."""


@cache
def _static_version() -> str:
    contents = b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))
    return blake2b(contents, digest_size=6).hexdigest()


@lru_cache(32)
def _markdown(text: str) -> Markup:
    from textwrap import dedent

    from markdown_it import MarkdownIt

    # HTML stays text, and no image is fetched from wherever the author says.
    return Markup(MarkdownIt("js-default").disable("image").render(dedent(text[:200_000])))


def _blank_if_none(value: object) -> object:
    return "" if value is None else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    finalize=_blank_if_none,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS: dict[str, Any] = {
    "micros": wording.micros,
    "length_of_time": length_of_time,
    "state_name": wording.state_name,
    "run_ending": wording.run_ending,
    "clipped": wording.clipped,
    "log_markup": log_markup,
    "counted": counted,
    "size": wording.size,
    "markdown": _markdown,
    "segment": segment,
    "task_name": task_name,
    "number": "{:,}".format,
}
_TEMPLATES.filters.update(_FILTERS)
