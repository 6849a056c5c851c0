"""How the reader has searched, sorted and paged a table. All of that is in the address, so each view has a link."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic

from fastapi import Depends, Request

from ...model.errors import AirflowBadRequest
from ...model.query import F, Query, sort_of
from ...model.results import Page
from .view import PAGE, Links, PageNumber, Words, paged


@dataclass(frozen=True)
class Columns(Generic[F]):
    """What one kind of table can be searched and sorted by."""

    searched: F
    sorts: Mapping[str, F]
    """The field that each heading sorts by."""
    first_order: str
    """One of those fields, after a minus if it descends."""
    page_size: int = PAGE


@dataclass(frozen=True)
class Table(Generic[F]):
    """One table on one page: the query for its rows, and the links that change it."""

    columns: Columns[F]
    query: Query[F]
    q: str
    to: Links
    is_narrowed: bool

    def direction(self, heading: str) -> str | None:
        """Say how the table is sorted by a column, in the words of `aria-sort`."""
        field, direction = self.query.order[0]
        if self.columns.sorts.get(heading) != field:
            return None
        return "ascending" if direction == "asc" else "descending"

    def sort_link(self, heading: str) -> str | None:
        """Link to the table sorted by a column, or in reverse if it is sorted by that one."""
        field = self.columns.sorts.get(heading)
        minus = "-" if self.direction(heading) == "ascending" else ""
        return field and self.to.here(sort=minus + field)


@dataclass(frozen=True)
class _Asked:
    request: Request
    q: str
    sort: str
    page: int

    def of(self, columns: Columns[F]) -> Table[F]:
        """Apply what the address asks to a table with these columns."""
        name, direction = sort_of(self.sort or columns.first_order)
        field = next((each for each in columns.sorts.values() if each == name), None)
        if field is None:
            known = ", ".join(columns.sorts.values())
            raise AirflowBadRequest(f"This table cannot be sorted by {name!r:.60}. Choose one of {known}.")
        query = paged(Query[F]().sorted_by(field, direction), self.page, columns.page_size)
        if self.q.strip():
            query = query.also(columns.searched, "like", self.q)
        is_narrowed = any(text for key, text in self.request.query_params.items() if key != "sort")
        return Table(columns, query, self.q, Links(self.request), is_narrowed)


async def _asked(request: Request, q: Words = "", sort: Words = "", page: PageNumber = 1) -> _Asked:
    return _Asked(request, q, sort, page)


Asked = Annotated[_Asked, Depends(_asked)]
"""The search, the order and the page that an address asks for."""


async def by_names(
    query: Query[F], names: Mapping[F, str], search: Callable[[Query[F]], Awaitable[Page[Any]]]
) -> Query[F]:
    """Narrow a query by each name: to the rows that have it exactly or, if none has, to those that have it in part."""
    for field, typed in names.items():
        if name := typed.strip():
            exact = {field: name}
            is_whole = (await search(Query[F](limit=0).having(exact))).total
            query = query.having(exact) if is_whole else query.also(field, "like", name)
    return query
