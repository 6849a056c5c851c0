"""What every page is made with: its reader, its links and its template."""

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

from ...model.errors import counted
from ...model.query import Query
from ...model.records import task_name
from ..caller import caller_of
from ..encoding import json_reply, read_form
from ..gate import own_path, prefix_of
from . import wording

STATIC = Path(__file__).with_name("static")
PAGE = 50
PageNumber = Annotated[int, fastapi.Query(ge=1, le=10**9)]
Words = Annotated[str, fastapi.Query(max_length=250)]
Fields = ImmutableMultiDict[str, str]


@lru_cache(4096)
def segment(text: str) -> str:
    return quote(text, safe=":+", errors="replace")


class Links:
    def __init__(self, request: Request) -> None:
        self.prefix, self._request = quote(prefix_of(request)), request
        self.path = own_path(request)

    def __call__(self, path: str, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "", [])}
        return f"{self.prefix}{path}?{urlencode(given, doseq=True)}" if given else self.prefix + path

    def dag(self, dag_id: str, tab: str = "", **query: Any) -> str:
        return self(f"/dags/{segment(dag_id)}{tab and '/'}{tab}", **query)

    def run(self, dag_id: str, run_id: str) -> str:
        return f"{self.prefix}/dags/{segment(dag_id)}/runs/{segment(run_id)}"

    def task(
        self, dag_id: str, run_id: str, task_id: str, index: int | None = -1, tab: str = "", **query: Any
    ) -> str:
        mapped = f"/mapped/{index}" if index is not None and index >= 0 else ""
        return self.dag(
            dag_id, f"runs/{segment(run_id)}/tasks/{segment(task_id)}{mapped}{tab and '/'}{tab}", **query
        )

    def here(self, **changes: Any) -> str:
        """This page with some of its query changed. Any other change goes back to the first page of a list."""
        asked = self._request.query_params
        kept: dict[str, Any] = {name: asked.getlist(name) for name in asked if name != "page"}
        return self(quote(self.path, safe="/:+"), **kept | changes)

    def toggled(self, name: str, value: str) -> str:
        return self.here(**{name: sorted(set(self._request.query_params.getlist(name)) ^ {value})})

    def static(self, name: str) -> str:
        return f"{self.prefix}/static/{name}?v={_static_version()}"


class View:
    def __init__(self, request: Request) -> None:
        self.request, self.who, self.to = request, caller_of(request), Links(request)
        self.engine, cookies = self.who.engine, request.cookies
        self.is_utc = cookies.get("tideloop_clock") == "utc"
        self.own_zone = unquote(cookies.get("tideloop_zone", ""))[:64]
        self.when = wording.Times("UTC" if self.is_utc else self.own_zone, self.engine.clock.wall())
        self.revision: str | None = None

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        text = _TEMPLATES.get_template(f"{template}.html").render(
            values, view=self, to=self.to, when=self.when, may_change=self.who.is_admin
        )
        return HTMLResponse(text.encode(errors="backslashreplace"), status)

    def done(self, message: str, location: str | None = None) -> Response:
        """The answer to an action."""
        return json_reply({"message": message, "location": location})

    async def fields(self) -> Fields:
        """A form's fields: in the query while it is previewed, and in the body when it is sent."""
        return await read_form(self.request) if self.request.method == "POST" else self.request.query_params


def paged(page: int, *order: str, size: int = PAGE) -> Query:
    return Query(order=order, limit=size, offset=(page - 1) * size)


async def _view(request: Request) -> View:
    return View(request)


async def _live_view(request: Request) -> View:
    """The revision is taken before anything is read, so that no change falls between the two."""
    view = View(request)
    view.revision = await view.engine.revision()
    return view


Still = Annotated[View, Depends(_view)]
Live = Annotated[View, Depends(_live_view)]


@cache
def _static_version() -> str:
    return blake2b(
        b"".join(file.read_bytes() for file in sorted(STATIC.iterdir())), digest_size=6
    ).hexdigest()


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
    "length_of_time": wording.length,
    "state_name": wording.state_name,
    "counted": counted,
    "size": wording.size,
    "markdown": _markdown,
    "segment": segment,
    "task_name": task_name,
    "number": "{:,}".format,
}
_TEMPLATES.filters.update(_FILTERS)
