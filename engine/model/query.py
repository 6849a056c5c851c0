"""Asking for one page of a list. The store answers a query in SQL, and `select` for what is in memory."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Generic, Literal, Self, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=str)
"""The names of the fields that a list has. Those of the engine's lists are in `query_fields`."""

Test = Literal["in", "not in", "like", "prefix", "contains", ">=", ">", "<=", "<"]
"""`like` is Airflow's search: in any case, anywhere in the text, with % and _, and with | for "or"."""
Direction = Literal["asc", "desc"]
Condition = tuple[F, Test, Any]
Sort = tuple[F, Direction]

UNLIMITED = 2**31 - 1
"""A limit that takes every item."""

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_AS_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


@dataclass(frozen=True)
class Query(Generic[F]):
    """Which items of a list are wanted, in what order, and which page of them."""

    where: Sequence[Condition[F]] = ()
    order: Sequence[Sort[F]] = ()
    limit: int = 50
    offset: int = 0

    def having(self, values: Mapping[F, object]) -> Self:
        """Narrow it to the items whose fields have these values. None stands for any."""
        more = [(field, "in", [value]) for field, value in values.items() if value is not None]
        return replace(self, where=[*self.where, *more])

    def also(self, field: F, test: Test, value: Any) -> Self:
        """Narrow it to the items that pass one more test."""
        return replace(self, where=[*self.where, (field, test, value)])

    def between(self, field: F, first: int | None, last: int | None) -> Self:
        """Narrow it to the items whose field lies within these bounds, each inclusive. None is no bound."""
        query = self if first is None else self.also(field, ">=", first)
        return query if last is None else query.also(field, "<=", last)

    def sorted_by(self, field: F, direction: Direction = "asc") -> Self:
        """Sort by this field alone."""
        return replace(self, order=[(field, direction)])

    def only(self, field: F) -> set[Any] | None:
        """Return the values that a field is confined to, or None if it is not."""
        sets = [set(value) for name, test, value in self.where if name == field and test == "in"]
        return sets[0].intersection(*sets) if sets else None


def sort_of(text: str) -> Sort[str]:
    """Read an order as Airflow's callers write it: a field's name, after a minus if it is to descend."""
    return text.lstrip("-"), "desc" if text.startswith("-") else "asc"


def alternatives(pattern: str) -> list[str]:
    """Split a search at its bars. An empty search, or a tilde, fits everything."""
    terms = [term.strip() for term in pattern.split("|") if term.strip()]
    return [""] if pattern == "~" or not terms else terms


def select(
    items: Iterable[T], query: Query[F], fields: Mapping[F, Callable[[T], Any]] = {}
) -> tuple[list[T], int]:
    """Answer a query from memory, with the page and the number of items that fit.

    `fields` says how to read a field; any other is an attribute. A tuple fits if any of its members does.
    """
    found = list(items)
    for field, test, wanted in query.where:
        fits = _predicate(test, wanted)
        read = fields.get(field) or operator.attrgetter(field)
        found = [item for item in found if any(map(fits, _members(read(item))))]
    for field, direction in reversed(query.order):
        read = fields.get(field) or operator.attrgetter(field)
        found.sort(key=lambda item, read=read: (read(item) is None, read(item)), reverse=direction == "desc")
    return found[query.offset : query.offset + query.limit], len(found)


def _members(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)  # pyright: ignore[reportUnknownVariableType]


def _predicate(test: Test, wanted: Any) -> Callable[[Any], bool]:
    match test:
        case "in" | "not in":
            return lambda value: (value in wanted) == (test == "in")
        case "like":
            globs = [f"*{term.lower().translate(_AS_GLOB)}*" for term in alternatives(wanted)]
            return lambda value: any(fnmatchcase((value or "").lower(), glob) for glob in globs)
        case "prefix":
            starts = tuple(alternatives(wanted))
            return lambda value: (value or "").startswith(starts)
        case "contains":
            return lambda value: wanted in value
        case _:
            return lambda value: value is not None and _COMPARISONS[test](value, wanted)
