"""`session.query(...)`: one table, with conditions on its own columns."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ..authoring.defaults import in_default_zone
from ..authoring.host import configured_host
from ..execution.columns import Column
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.query import UNLIMITED, Query, select, sort_of
from ..model.refusals import Refused, refusals
from .tables import NARROWING, TABLES, Known, Table

if TYPE_CHECKING:
    from .session import Session

_EVERYTHING = Query[str](limit=UNLIMITED)


def no_database(what: str) -> Refused:
    return Refused(f"Tideloop does not support {what}. {refusals()['Session']['execute']}")


def table_of(kind: object) -> Table:
    for known, table in TABLES.items():
        if isinstance(kind, type) and issubclass(kind, known):
            return table
    raise no_database(f"the table of {getattr(kind, '__name__', kind)}")


@dataclass(frozen=True)
class SessionQuery:
    _session: Session
    _entities: tuple[Any, ...]
    """A class, or some of its columns."""
    _query: Query[str] = _EVERYTHING
    _is_distinct: bool = False

    def __getattr__(self, name: str) -> NoReturn:
        raise no_database(f"session.query(...).{name}")

    def filter(self, *conditions: Any) -> Self:
        query = self._query
        for condition in conditions:
            if not isinstance(condition, tuple):
                raise no_database(f"the condition {condition}")
            name, test, value = list[Any](condition)  # pyright: ignore[reportUnknownArgumentType]
            query = query.also(name, test, _comparable(value))
        return replace(self, _query=query)

    where = filter

    def filter_by(self, **columns: Any) -> Self:
        return self.filter(*((name, "in", [value]) for name, value in columns.items()))

    def order_by(self, *columns: Column | str) -> Self:
        names = [column.name if isinstance(column, Column) else column for column in columns]
        return self._with(order=[*self._query.order, *map(sort_of, names)])

    def limit(self, limit: int) -> Self:
        return self._with(limit=limit)

    def offset(self, offset: int) -> Self:
        return self._with(offset=offset)

    def with_entities(self, *entities: Any) -> Self:
        return replace(self, _entities=entities)

    def distinct(self) -> Self:
        return replace(self, _is_distinct=True)

    def all(self) -> list[Any]:
        records = self._records()
        if not isinstance(self._entities[0], Column):
            self._session.track(records)
            return records
        names = [column.name for column in self._entities]
        row: Any = namedtuple("Row", names)  # pyright: ignore[reportUntypedNamedTuple]
        rows = [row(*(getattr(record, name) for name in names)) for record in records]
        return list(dict.fromkeys(rows)) if self._is_distinct else rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self.all())

    def count(self) -> int:
        return len(self.all())

    def first(self) -> Any:
        return next(iter(self.limit(1)), None)

    def one_or_none(self) -> Any:
        found = self.all()
        if len(found) > 1:
            raise AirflowBadRequest(f"The query found {len(found)} records where one was expected.")
        return found[0] if found else None

    def one(self) -> Any:
        if (found := self.one_or_none()) is None:
            raise AirflowNotFoundException("The query found no record where one was expected.")
        return found

    def scalar(self) -> Any:
        found = self.one_or_none()
        return found[0] if found and isinstance(self._entities[0], Column) else found

    def update(self, values: dict[Column | str, Any], synchronize_session: object = None) -> int:
        records = self.with_entities(self._kind).all()
        for record in records:
            for column, value in values.items():
                setattr(record, column.name if isinstance(column, Column) else column, value)
        self._session.flush()
        return len(records)

    def delete(self, synchronize_session: object = None) -> int:
        """Delete the records that fit. A test that empties one of Airflow's other tables finds it empty."""
        if self._kind not in TABLES and configured_host().is_throwaway:
            return 0
        records = self._records()
        for record in records:
            self._session.delete(record)
        return len(records)

    @property
    def _kind(self) -> Any:
        first = self._entities[0]
        return first.owner if isinstance(first, Column) else first

    def _with(self, **changes: Any) -> Self:
        return replace(self, _query=replace(self._query, **changes))

    def _records(self) -> list[Any]:
        table = table_of(self._kind)
        if any(not isinstance(each, Column) or each.owner is not self._kind for each in self._entities[1:]):
            raise no_database("a query over several tables")
        self._session.flush()
        names = (table.key,) if table.key else NARROWING
        listed = [(name, value) for name, test, value in self._query.where if test == "in"]
        known: Known = {name: value for name, value in listed if name in names and isinstance(value, list)}
        found, _ = select(table.find(known), self._query)
        return found


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return [_comparable(each) for each in list[Any](value)]  # pyright: ignore[reportUnknownArgumentType]
    return in_default_zone(value) if isinstance(value, datetime) else value
