"""The query string of a list: Airflow's paging, sorting and filters. An unknown filter is refused by name.

FastAPI's query models would visit each of a list's filters on every request, and some lists have over forty.
This reads only those that were given.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Self, cast

from fastapi import Request
from pydantic import Field, TypeAdapter, ValidationError

from ...model.errors import AirflowBadRequest, nearest
from ...model.instants import to_micros
from ...model.query import Condition, Query, Sort, Test
from ..errors import invalid

DEFAULT_PAGE = 50
LARGEST_PAGE = 100
LARGEST_BATCH = 10_000
_PAGING_OF_BODY = {"page_limit": "limit", "page_offset": "offset"}
Text = Annotated[str, Field(max_length=500)]
Whole = Annotated[int, Field(ge=-1, le=2**53)]
Count = Annotated[int, Field(ge=0, le=2**53)]
_BOUNDS: dict[str, Test] = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}


@dataclass(frozen=True)
class Filter:
    """One query parameter of a list: its type, and the conditions that it stands for."""

    kind: Any
    conditions: Callable[[list[Any]], list[Condition[str]]] = lambda _: []
    """Makes the conditions from all the values given. If it makes none, the route reads the parameter itself."""
    is_repeated: bool = False


def among(field: str, kind: Any = Text, test: Test = "in") -> Filter:
    """Filter by any of several values, given by repeating the parameter."""
    return Filter(kind, lambda values: [(field, test, values)], is_repeated=True)


def equal(field: str, kind: Any = Text) -> Filter:
    """Filter by one value."""
    return Filter(kind, lambda values: [(field, "in", values[-1:])])


def compared(field: str, test: Test, kind: Any = Text) -> Filter:
    return Filter(kind, lambda values: [(field, test, values[-1])])


def patterns(name: str, field: str = "") -> dict[str, Filter]:
    """Make Airflow's two text searches of a field: anywhere in it, and by prefix."""
    field = field or name
    return {f"{name}_pattern": compared(field, "like"), f"{name}_prefix_pattern": compared(field, "prefix")}


def ranges(*fields: str, kind: Any = datetime) -> dict[str, Filter]:
    """Make the four bounds of each field, such as `start_date_gte`."""
    return {
        f"{field}_{end}": compared(field, test, kind) for field in fields for end, test in _BOUNDS.items()
    }


class Listing:
    """A FastAPI dependency that reads a request's query string as a `Query`."""

    def __init__(self, order: str, filters: dict[str, Filter]) -> None:
        """`order` names what it can be sorted by, the default first. `name=field` where the two differ."""
        self._order = _read_order(order)
        self._page = DEFAULT_PAGE
        paging = {"limit": Filter(Count), "offset": Filter(Count), "order_by": Filter(Text, is_repeated=True)}
        self._filters = paging | filters

    def also(self, filters: dict[str, Filter], order: str = "", page: int = DEFAULT_PAGE) -> Self:
        """Make one with more filters and orders, or another size of page."""
        wider = copy(self)
        wider._filters = self._filters | filters
        wider._order = self._order | _read_order(order)
        wider._page = page
        return wider

    async def __call__(self, request: Request) -> Query[str]:
        return self._query("query", request.query_params.multi_items(), self._page, LARGEST_PAGE)

    def of_body(self, body: Mapping[str, Any]) -> Query[Any]:
        """Read the filters from a request's body, where a list stands for a repeated parameter."""
        pairs = [
            (_PAGING_OF_BODY.get(name, name), "none" if each is None else each)
            for name, value in body.items()
            if value is not None
            for each in (cast("list[Any]", value) if isinstance(value, list) else [value])
        ]
        return self._query("body", pairs, LARGEST_PAGE, LARGEST_BATCH)

    def given(self, request: Request, name: str) -> Any:
        """Return the value of a parameter that makes no condition, or None."""
        text = request.query_params.get(name)
        return None if text is None else self._read("query", name, text)

    def _query(self, place: str, pairs: Iterable[tuple[str, Any]], page: int, largest: int) -> Query[str]:
        given: dict[str, list[Any]] = {}
        for name, text in pairs:
            given.setdefault(name, []).append(self._read(place, name, text))
        where = [each for name, values in given.items() for each in self._filters[name].conditions(values)]
        order_by = given.get("order_by") or list(self._order)[:1]
        order = [self._sort(name) for name in dict.fromkeys(order_by)]
        limit = min(given.get("limit", [page])[-1], largest)
        return Query(where, order, limit, given.get("offset", [0])[-1])

    def parameters(self) -> Iterator[dict[str, Any]]:
        """Describe the parameters for the OpenAPI document."""
        for name, each in self._filters.items():
            schema = {"enum": list(self._order)} if name == "order_by" else _adapter(each.kind).json_schema()
            yield {
                "name": name,
                "in": "query",
                "schema": {"type": "array", "items": schema} if each.is_repeated else schema,
            }

    def _read(self, place: str, name: str, text: Any) -> Any:
        if name not in self._filters:
            raise invalid(place, name, f"Tideloop has no such filter here.{nearest(name, self._filters)}")
        kind = self._filters[name].kind
        if kind is datetime and isinstance(text, str) and "T" in text:
            text = text.replace(" ", "+")  # an offset that was typed into the address
        try:
            value = _adapter(kind).validate_python(text)
        except ValidationError as error:
            raise invalid(place, name, error.errors()[0]["msg"]) from None
        return to_micros(value) if kind is datetime else value

    def _sort(self, name: str) -> Sort[str]:
        field = self._order.get(name.removeprefix("-"))
        if field is None:
            raise AirflowBadRequest(f"order_by cannot be {name!r}. It can be {', '.join(self._order)}.")
        return field, "desc" if name.startswith("-") else "asc"


def _read_order(order: str) -> dict[str, str]:
    return {name: field or name for name, _, field in (each.partition("=") for each in order.split())}


def any_if_tilde(value: str) -> str | None:
    return None if value == "~" else value


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
