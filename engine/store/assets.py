"""Asset events, and how far each DAG has followed them. Queries see what is committed."""

import json
from collections.abc import Iterable

import msgspec

from ..model.assets import EventRow, Listener, Term
from ..model.instants import Micros
from .database import Database
from .rows import EACH, convert

_TERMS = EventRow.__struct_fields__.index("terms")
_MATCHING = f"SELECT event FROM asset_term WHERE term IN {EACH} AND event > ?2"


class AssetEvents:
    def __init__(self, database: Database) -> None:
        self._read = database.read
        self._value = database.value

    def newest(self) -> int:
        return self._value("SELECT max(key) FROM asset_event") or 0

    def listeners(self) -> dict[str, Listener]:
        rows = self._read("SELECT dag_id, listener FROM asset_listener")
        return {dag_id: msgspec.json.decode(listener, type=Listener) for dag_id, listener in rows}

    def heard(self, terms: Iterable[Term], after: int) -> list[Term]:
        sql = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM asset_term WHERE term = value AND event > ?)"
        return [term for (term,) in self._read(sql, json.dumps(list(terms)), after)]

    def first(self, term: Term, after: int) -> EventRow | None:
        sql = "SELECT * FROM asset_event WHERE key = (SELECT min(event) FROM asset_term WHERE term = ? AND event > ?)"
        return next(iter(convert(self._read(sql, term, after), EventRow, _TERMS)), None)

    def aliases(self) -> list[Term]:
        sql = "SELECT DISTINCT term FROM asset_term WHERE term > 'alias:' AND term < 'alias;'"
        return [term for (term,) in self._read(sql)]

    def extent(self, terms: list[Term], after: int) -> tuple[Micros | None, Micros | None, Micros | None]:
        """When the last of these events came, and the data interval that covers them all."""
        columns = "max(at), min(coalesce(interval_start, at)), max(coalesce(interval_end, at))"
        return self._read(
            f"SELECT {columns} FROM asset_event WHERE key IN ({_MATCHING})", json.dumps(terms), after
        )[0]

    def between(self, first: Micros, last: Micros) -> set[tuple[Micros, str, str | None, str | None, int]]:
        """Identify the events of a period by their time, asset and source."""
        sql = "SELECT at, uri, run_id, task_id, map_index FROM asset_event WHERE at BETWEEN ? AND ?"
        return set(self._read(sql, first, last))

    def last_until(self, at: Micros) -> int:
        """The key of the last event that had happened by then."""
        return self._value("SELECT max(key) FROM asset_event WHERE at <= ?", at) or 0

    def of_run(self, run: int) -> list[EventRow]:
        """The events that started a run, oldest first."""
        for cause in self._read("SELECT terms, after, last FROM asset_cause WHERE run = ?", run):
            sql = f"SELECT * FROM asset_event WHERE key IN ({_MATCHING} AND event <= ?3) ORDER BY key"
            return convert(self._read(sql, *cause), EventRow, _TERMS)
        return []

    def count(self, term: Term | None) -> int:
        if term is None:
            return self._value("SELECT count(*) FROM asset_event")
        return self._value("SELECT count(*) FROM asset_term WHERE term = ?", term)

    def page(self, term: Term | None, limit: int, offset: int, newest_first: bool) -> list[EventRow]:
        order = "DESC LIMIT ?1 OFFSET ?2" if newest_first else "LIMIT ?1 OFFSET ?2"
        if term is None:
            rows = self._read(f"SELECT * FROM asset_event ORDER BY key {order}", limit, offset)
        else:
            sql = "SELECT asset_event.* FROM asset_term CROSS JOIN asset_event ON key = event WHERE term = ?3"
            rows = self._read(f"{sql} ORDER BY event {order}", limit, offset, term)
        return convert(rows, EventRow, _TERMS)

    def latest(self) -> list[EventRow]:
        """The last event of each asset, found by skipping through the index."""
        sql = """
            WITH RECURSIVE known(term) AS (
                SELECT min(term) FROM asset_term WHERE term > 'uri:' UNION ALL
                SELECT (SELECT min(term) FROM asset_term WHERE term > known.term) FROM known WHERE term NOT NULL
            )
            SELECT asset_event.* FROM known CROSS JOIN asset_event
                ON key = (SELECT max(event) FROM asset_term WHERE term = known.term)
        """
        return convert(self._read(sql), EventRow, _TERMS)
