"""Turning a `Query` into SQL, and reading a page of rows in one step."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from ..model.query import Condition, F, Query, Test, alternatives
from .database import Database
from .rows import as_json

T = TypeVar("T")


def gather(database: Database, kind: type[T], columns: str, source: str, *parameters: Any) -> list[T]:
    """Select `columns` from `source`, and decode each row as a `kind`.

    The rows come back as one JSON array, since for each row this thread would wait for the GIL.
    """
    text = database.value(f"SELECT json_group_array(json_array({columns})) FROM {source}", *parameters)
    rows: Any = list.__class_getitem__(kind)
    return msgspec.json.decode(text, type=rows, strict=False)


def columns_of(kind: type[msgspec.Struct], table: str, **instead: str) -> str:
    """List the columns from which `gather` decodes a struct, with other expressions for some of its fields."""
    return ", ".join(instead.get(field, f"{table}.{field}") for field in kind.__struct_fields__)


class QuerySql(Generic[F]):
    """The clauses of one query. A field is only ever looked up in `expressions`, and every value is bound."""

    def __init__(self, database: Database, query: Query[F], expressions: Mapping[F, str]) -> None:
        self.query = query
        self._database = database
        self._expressions = dict(expressions)
        self._values: list[Any] = []

    def bind(self, value: Any) -> str:
        """Return a placeholder for the value."""
        self._values.append(value)
        return f"?{len(self._values)}"

    def define(self, field: F, expression: str) -> None:
        """Read a field by another expression, in the clauses that are made from here on."""
        self._expressions[field] = expression

    def where(self, conditions: Sequence[Condition[F]] | None = None) -> str:
        """Return the test of all the query's conditions, or else of these."""
        if conditions is None:
            conditions = self.query.where
        tests = [self.test(self._expressions[field], test, value) for field, test, value in conditions]
        return " AND ".join(tests) or "true"

    def test(self, column: str, test: Test, value: Any) -> str:
        match test:
            case "in" if len(value) == 1:
                choices = [f"{column} IS {self.bind(value[0])}"]
            case "in" | "not in":
                choices = [f"{column} {test} (SELECT value FROM json_each({self.bind(as_json(value))}))"]
                if None in value:
                    choices.append(f"{column} IS NULL")
            case "like":
                choices = [f"{column} LIKE {self.bind(f'%{term}%')}" for term in alternatives(value)]
            case "prefix":
                choices = [f"instr({column}, {self.bind(term)}) = 1" for term in alternatives(value)]
            case "contains":
                choices = [f"instr({column}, {self.bind(value)})"]
            case ">=" | ">" | "<=" | "<":
                choices = [f"{column} {test} {self.bind(value)}"]
            case _:  # pyright: ignore[reportUnnecessaryComparison]
                raise ValueError(f"There is no test {test!r}.")
        return f"({' OR '.join(choices)})"

    @property
    def is_descending(self) -> bool:
        """Whether the first field of the order descends."""
        return bool(self.query.order) and self.query.order[0][1] == "desc"

    def order(self, *tiebreak: str) -> str:
        """Return the ORDER BY. The `tiebreak` columns come last, and run the same way as the first field."""
        terms = [_term(self._expressions[field], way == "desc") for field, way in self.query.order]
        terms += [_term(column, self.is_descending) for column in tiebreak]
        return f"ORDER BY {', '.join(dict.fromkeys(terms))}"

    def page(self, *tiebreak: str) -> str:
        return f"{self.order(*tiebreak)} LIMIT {self.query.limit:d} OFFSET {self.query.offset:d}"

    def high_enough(self, sample: str, where: str) -> str:
        """Return a test that drops the rows which sort after a whole page of the sample, in a descending order.

        The table is read oldest first, so otherwise nearly every row would displace the one before it in the sort.
        """
        first_field = self.query.order[0][0]
        column = self._expressions[first_field]
        last = max(0, self.query.offset + self.query.limit - 1)
        floor = f"(SELECT {column} FROM {sample} WHERE {where} ORDER BY 1 DESC LIMIT 1 OFFSET {last:d})"
        return f"({column} >= {floor} OR {floor} IS NULL)"

    def gather(self, kind: type[T], columns: str, source: str) -> list[T]:
        return gather(self._database, kind, columns, source, *self.parameters(source))

    def count(self, page: Sequence[object], *sources: str) -> int:
        """Count the rows of the sources. A page that is not full gives the count without another read."""
        query = self.query
        if len(page) < query.limit and (page or not query.offset):
            return query.offset + len(page)
        # SQLite counts a whole table by its pages, but only if there is no WHERE at all.
        counts = " + ".join(
            f"(SELECT count(*) FROM {source.removesuffix(' WHERE true')})" for source in sources
        )
        return self._database.value(f"SELECT {counts}", *self.parameters(counts))

    def parameters(self, sql: str) -> list[Any]:
        """Return the bound values up to the last that this SQL uses, since SQLite refuses any beyond it."""
        used = [number for number in range(1, len(self._values) + 1) if f"?{number}" in sql]
        return self._values[: max(used, default=0)]


def _term(column: str, is_descending: bool) -> str:
    return f"{column} DESC" if is_descending else column
