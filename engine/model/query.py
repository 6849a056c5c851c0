"""Asking for one page of a list. The store answers in SQL, and `select` for what is in memory."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, TypeVar

T = TypeVar("T")
Test = Literal["in", "not in", "like", "prefix", "contains", ">=", ">", "<=", "<"]
Condition = tuple[str, Test, Any]
"""A field, a test and a value. `like` is Airflow's search: any case, anywhere, with % and _, and | for "or"."""
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_AS_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


@dataclass(frozen=True)
class Query:
    where: Sequence[Condition] = ()
    order: Sequence[str] = ()
    """Fields, each with a minus if it is to descend."""
    limit: int = 50
    offset: int = 0

    def having(self, **values: Any) -> Self:
        """Narrowed to the rows whose fields have these values. None stands for any."""
        more = [(name, "in", [value]) for name, value in values.items() if value is not None]
        return replace(self, where=[*self.where, *more])

    def also(self, field: str, test: Test, value: Any) -> Self:
        return replace(self, where=[*self.where, (field, test, value)])

    def only(self, field: str) -> set[Any] | None:
        """The values that a field is confined to, if it is."""
        sets = [set(value) for name, test, value in self.where if (name, test) == (field, "in")]
        return sets[0].intersection(*sets) if sets else None


def alternatives(pattern: str) -> list[str]:
    terms = [term.strip() for term in pattern.split("|") if term.strip()]
    return [""] if pattern == "~" or not terms else terms


def select(
    items: Iterable[T], query: Query, fields: Mapping[str, Callable[[T], Any]] = {}
) -> tuple[list[T], int]:
    """The page, and how many items fit. A field that is a tuple fits if any of its members does.

    One that `fields` does not say how to read is an attribute.
    """
    found = list(items)
    for name, test, wanted in query.where:
        fits, read = _predicate(test, wanted), fields.get(name) or operator.attrgetter(name)
        found = [item for item in found if any(map(fits, _members(read(item))))]
    for name in reversed(query.order):
        read = fields.get(field := name.lstrip("-")) or operator.attrgetter(field)
        found.sort(key=lambda item, read=read: (read(item) is None, read(item)), reverse=name.startswith("-"))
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
