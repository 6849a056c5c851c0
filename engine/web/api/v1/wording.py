"""What the routes of v1 share: picking the fields of v2's replies, and reading v1's lists."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, TypeVar

import fastapi
from fastapi import Request

from ....model.errors import AirflowBadRequest
from ....model.query import Query
from ..listing import Filter, Listing, Text, ranges
from ..routing import V1, Routes

T = TypeVar("T")
Reply = dict[str, Any]
_PAGE = 100
routes = Routes("Airflow 2", V1)
Fields = Annotated[list[str] | None, fastapi.Query()]
BY_EXECUTION_DATE = {
    name.replace("logical", "execution"): each for name, each in ranges("logical_date").items()
}


def pick(source: object, names: str, **more: object) -> Reply:
    """Take attributes for a reply, as `name` or `name=attribute`, and add more. Times end in +00:00, not in Z."""
    pairs = (each.partition("=") for each in names.split())
    fields = {name: getattr(source, attribute or name) for name, _, attribute in pairs} | more
    return {name: each.isoformat() if isinstance(each, datetime) else each for name, each in fields.items()}


def collection(name: str, items: Iterable[T], word: Callable[[T], Reply], total: int) -> Reply:
    return {name: [word(item) for item in items], "total_entries": total}


def only(reply: Reply, fields: Sequence[str] | None) -> Reply:
    """Keep the fields that the parameter `fields` names, if it was given."""
    names = split(fields)
    for name in set(names) - reply.keys():
        raise AirflowBadRequest(f"fields names {name!r:.80}, which is not one of {', '.join(reply)}.")
    return {name: reply[name] for name in names} or reply


def split(values: Sequence[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def paged(listing: Listing, filters: dict[str, Filter] | None = None, order: str = "") -> Any:
    """Depend on one of v2's listings, with v1's page of 100 and its own names for filters and orders."""
    wider = listing.also({"fields": Filter(Text)} | (filters or {}), order, _PAGE)

    async def read(request: Request) -> Query[str]:
        query = await wider(request)
        return replace(query, limit=query.limit or _PAGE)  # For Airflow 2, a limit of 0 is the default.

    return fastapi.Depends(read)


def wants_text(request: Request) -> bool:
    """Tell whether to send plain text. As from Airflow 2, a caller that accepts anything gets it."""
    accepted = request.headers.get("accept", "application/json")
    return accepted.startswith("text/plain") or "application/json" not in accepted
