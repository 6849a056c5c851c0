"""What is old enough to delete, and what must stay however old it is."""

import json
from collections.abc import Container, Iterable

from ..model.instants import Micros
from .assets import AssetEvents
from .database import Database
from .history import History
from .rows import EACH, as_json

PAGE = 100
_ROWS_PER_COMMIT = 5000
_END_OF_TIME = 2**62
_IS_OLD = """
    ended_at < ?2 AND NOT owes_callback AND NOT EXISTS (
        SELECT 1 FROM backfill WHERE backfill.dag_id = run.dag_id AND backfill.ended_at IS NULL
            AND logical_date BETWEEN json_extract(spec, '$.start') AND json_extract(spec, '$.end')
    )
"""


class OldRuns:
    """The runs that ended before a time, but for those that an unfinished backfill or a later run looks at."""

    def __init__(self, database: Database, before: Micros, dag_id: str | None) -> None:
        self._read = database.read
        self._history = History(database)
        self._before = before
        self._dag_id = dag_id
        self._last = 0
        self._needed: dict[str, set[int]] = {}

    def next_page(self) -> list[int] | None:
        """The keys of as many runs as one commit should delete, or None at the end."""
        rows = self._read(
            "SELECT key, dag_id, (SELECT count(*) FROM task WHERE run = key) FROM run"
            f" WHERE key > ?1 AND {_IS_OLD} AND (?3 IS NULL OR dag_id = ?3) ORDER BY key LIMIT {PAGE}",
            *(self._last, self._before, self._dag_id),
        )
        keys: list[int] = []
        size = 0
        for key, dag_id, tasks in rows:
            self._last = key
            if dag_id not in self._needed:
                self._needed[dag_id] = self._looked_back_at(dag_id)
            if key not in self._needed[dag_id]:
                keys.append(key)
                size += tasks
                if size > _ROWS_PER_COMMIT:
                    break
        return keys if rows else None

    def still_old(self, keys: list[int]) -> list[int]:
        sql = f"SELECT key FROM run WHERE key IN {EACH} AND {_IS_OLD}"
        return [key for (key,) in self._read(sql, as_json(keys), self._before)]

    def _looked_back_at(self, dag_id: str) -> set[int]:
        """What `depends_on_past` and the `prev_` variables read: for each unfinished run, and for the next."""
        history = self._history
        dates = self._read(
            "SELECT logical_date FROM run WHERE dag_id = ?1 AND state IN ('queued', 'running')"
            " UNION SELECT cursor_start + 1 FROM dag WHERE dag_id = ?1 UNION SELECT ?2",
            *(dag_id, _END_OF_TIME),
        )
        return {
            run.key
            for (date,) in dates
            if date is not None
            for run in (
                history.previous_run(dag_id, date),
                history.previous_run(dag_id, date, "success"),
                history.previous_scheduled_run(dag_id, date),
            )
            if run is not None
        }


def runs_with_logs_to_keep(
    database: Database, keys: Iterable[int], before: Micros | None, dag_id: str | None
) -> set[int]:
    """Those of these runs that are not old. With no time, that is all that exist."""
    sql = f"SELECT key FROM run WHERE key IN {EACH} AND NOT coalesce("
    sql += "ended_at < ?2 AND NOT owes_callback AND (?3 IS NULL OR dag_id = ?3), false)"
    return {key for (key,) in database.read(sql, as_json(list(keys)), before, dag_id)}


def unended_runs(database: Database, keys: Iterable[int], dag_id: str | None) -> list[int]:
    """Those of these runs that are under way, in one DAG or in any."""
    sql = f"SELECT key FROM run WHERE key IN {EACH} AND ended_at IS NULL AND (?2 IS NULL OR dag_id = ?2)"
    return [key for (key,) in database.read(sql, as_json(list(keys)), dag_id)]


def old_events(
    database: Database, before: Micros, after: int, gone: Container[int]
) -> tuple[list[int], int | None]:
    """A page of asset events, and where the next starts. `gone` are runs to count as deleted.

    An event stays if a DAG has yet to use it, if it started a run that stays, or if it is its asset's latest.
    That also keeps the highest key, which the next event's follows.
    """
    sql = "SELECT key, terms FROM asset_event WHERE key > ? AND at < ? ORDER BY key LIMIT 1000"
    if not (page := database.read(sql, after, before)):
        return [], None
    events = AssetEvents(database)
    last, _ = page[-1]
    # Listeners go first: when one uses an event, the same commit passes its claim to a run.
    claims = [({*each.terms, *each.kept}, each.consumed, last) for each in events.listeners().values()]
    causes = database.read("SELECT * FROM asset_cause WHERE after < ? AND last > ?", last, after)
    claims += [(set(json.loads(terms)), start, end) for run, terms, start, end in causes if run not in gone]
    latest = {event.key for event in events.latest()}

    def is_claimed(key: int, terms: str) -> bool:
        return any(
            start < key <= end and wanted.intersection(json.loads(terms)) for wanted, start, end in claims
        )

    return [key for key, terms in page if key not in latest and not is_claimed(key, terms)], last


def old_backfills(database: Database, before: Micros, dag_id: str | None, gone: Container[int]) -> list[int]:
    """The old backfills that have no run left. The last stays, so that its id is not reused."""
    sql = "SELECT key, dag_id FROM backfill WHERE ended_at < ?1 AND (?2 IS NULL OR dag_id = ?2)"
    runs = "SELECT key FROM run WHERE dag_id = ? AND backfill = ?"
    return [
        key
        for key, owner in database.read(f"{sql} AND key < (SELECT max(key) FROM backfill)", before, dag_id)
        if all(run in gone for (run,) in database.read(runs, owner, key))
    ]


def old_audit(database: Database, before: Micros, dag_id: str | None, after: int) -> list[int]:
    sql = "SELECT key FROM audit WHERE key > ?1 AND at < ?2 AND (?3 IS NULL OR dag_id = ?3) ORDER BY key LIMIT ?4"
    return [key for (key,) in database.read(sql, after, before, dag_id, _ROWS_PER_COMMIT)]
