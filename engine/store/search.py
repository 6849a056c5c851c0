"""Filtered, sorted and paged reads of runs, task instances, XComs and the audit log. They belong on a thread."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.assets import EventRow
from ..model.query import F
from ..model.query_fields import (
    AssetEventField,
    AssetEventQuery,
    AuditField,
    AuditQuery,
    RunField,
    RunIdentity,
    RunQuery,
    TaskField,
    TaskQuery,
    Timing,
    XComField,
    XComQuery,
)
from ..model.records import RunRow, TaskRow
from ..model.results import AuditEntry, FoundXCom, Page
from ..model.states import FAILURES
from .database import Database
from .query_sql import QuerySql, columns_of, gather
from .rows import as_json

RUN_DATE = "coalesce(logical_date, run_after)"
BRIEF_RUN = columns_of(RunRow, "r", conf="'{}'", excluded="NULL")
"""The columns of the run `r`, less the two that may be large."""
_BRIEF_CONF = 300
"""How many characters of its conf a run has in a brief search."""
_SAMPLE = 2000
"""How many of the newest runs or task instances are sorted first, to spare sorting most of the others."""

_RUN_IDENTITY: tuple[RunIdentity, ...] = ("dag_id", "run_id", "logical_date", "run_after")
_FROM_ITS_RUN: dict[RunIdentity, str] = {
    field: f"(SELECT {field} FROM run WHERE run.key = run)" for field in _RUN_IDENTITY
}
_TIMING: dict[Timing, str] = {
    "start_date": "started_at",
    "end_date": "ended_at",
    "duration": "(ended_at - started_at) / 1e6",
}
RUN_EXPRESSIONS: dict[RunField, str] = {
    **_TIMING,
    "id": "key",
    "dag_id": "dag_id",
    "run_id": "run_id",
    "run_type": "run_type",
    "state": "state",
    "conf": "conf",
    "first_version": "first_version",
    "date": RUN_DATE,
    "logical_date": "logical_date",
    "data_interval_start": "interval_start",
    "data_interval_end": "interval_end",
    "run_after": "run_after",
    "queued_at": "queued_at",
    "updated_at": "coalesce(ended_at, started_at, queued_at)",
}
_TASK_EXPRESSIONS: dict[TaskField, str] = {
    **_FROM_ITS_RUN,
    **_TIMING,
    "id": "run",
    "task_id": "task_id",
    "map_index": "map_index",
    "state": "state",
    "try_number": "try_number",
    "version": "coalesce(version, (SELECT version FROM run WHERE run.key = run))",
    "start_order": "coalesce(started_at, ended_at, 1e18)",
    "updated_at": "coalesce(ended_at, started_at)",
    "dag_and_task_id": f"{_FROM_ITS_RUN['dag_id']} || ' ' || task_id",
}
_XCOM_EXPRESSIONS: dict[XComField, str] = {
    **_FROM_ITS_RUN,
    "id": "run",
    "task_id": "task_id",
    "map_index": "map_index",
    "key": "key",
}
_AUDIT_EXPRESSIONS: dict[AuditField, str] = {
    "id": "key",
    "when": "at",
    "owner": "owner",
    "event": "event",
    "text": "printf('%s %s %s %s %s %s', replace(event, '_', ' '), owner, dag_id, run_id, task_id, detail)",
    "dag_id": "dag_id",
    "run_id": "run_id",
    "task_id": "task_id",
    "map_index": "map_index",
}
_EVENT_EXPRESSIONS: dict[AssetEventField, str] = {
    "id": "key",
    "timestamp": "at",
    "name": "name",
    "dag_id": "dag_id",
    "run_id": "run_id",
    "task_id": "task_id",
    "map_index": "map_index",
}

_TASK_KEY = ("run", "task_id", "map_index")
_SORTED_COLUMNS = "run, task_id, map_index, state, try_number, version, started_at, ended_at"
_TASK_MATCH = columns_of(
    TaskRow, "task", run="t.run", task_id="t.task_id", map_index="t.map_index", skips="NULL", deferral="NULL"
)
_TASK_MATCH_COLUMNS = (
    f"json_array({BRIEF_RUN}),"
    " json(CASE WHEN task.run IS NULL THEN json_array(t.run, t.task_id, t.map_index)"
    f" ELSE json_array({_TASK_MATCH}) END),"
    " (SELECT text FROM note WHERE (run, task_id, map_index) = (t.run, t.task_id, t.map_index))"
)


class RunMatch(NamedTuple):
    """A run that a search has found, and what other tables say about it."""

    row: RunRow
    conf_text: str
    note: str | None
    triggered_by: tuple[str, str] | None


class TaskMatch(NamedTuple):
    """A task instance that a search has found. Its run is brief, and it lacks its `skips` and its `deferral`."""

    run: RunRow
    row: TaskRow
    note: str | None


def runs(database: Database, query: RunQuery, brief: bool) -> Page[RunMatch]:
    """Find a page of runs. A `brief` one has only the start of its conf, as text."""
    sql = QuerySql(database, query, RUN_EXPRESSIONS)
    row = BRIEF_RUN if brief else columns_of(RunRow, "r", excluded="json(r.excluded)")
    conf_text = f"substr(conf, 1, {_BRIEF_CONF})" if brief else "conf"
    columns = (
        f"json_array({row}), {conf_text},"
        " (SELECT text FROM note WHERE run = r.key AND task_id = ''),"
        " json((SELECT json_array(owner, via) FROM audit WHERE (dag_id, run_id) = (r.dag_id, r.run_id)"
        " AND event = 'trigger' AND at >= r.queued_at))"
    )
    where = sql.where()
    source = candidates = f"run WHERE {where}"
    if sql.is_descending and query.order[0][0] not in ("id", "dag_id") and not query.only("dag_id"):
        candidates += (
            f" AND {sql.high_enough(f'(SELECT * FROM run ORDER BY key DESC LIMIT {_SAMPLE})', where)}"
        )
    # Sorting the keys alone is faster than sorting whole rows.
    keys = f"(SELECT key AS found FROM {candidates} {sql.page('key')})"
    page = sql.gather(RunMatch, columns, f"{keys} CROSS JOIN run r ON key = found")
    return Page(page, sql.count(page, source))


def tasks(
    database: Database, query: TaskQuery, expected: list[tuple[int, list[str]]], scheduled: list[TaskRow]
) -> Page[TaskMatch]:
    """Find a page of task instances.

    The store lacks two things about runs under way: the tasks that are `expected` in each and may have no row yet,
    and which instances are `scheduled`.
    """
    sql = QuerySql(database, query, _TASK_EXPRESSIONS)
    if scheduled:
        names = [f"{row.run} {row.task_id} {row.map_index}" for row in scheduled]
        is_scheduled = sql.test("run || ' ' || task_id || ' ' || map_index", "in", names)
        sql.define("state", f"coalesce(state, CASE WHEN {is_scheduled} THEN 'scheduled' END)")
    where = _where_within_runs(sql)
    sources = [_stored_tasks(query, where)]
    rows = f"SELECT {_SORTED_COLUMNS} FROM {sources[0]}"
    if sql.is_descending and not any(field in _RUN_IDENTITY for field, _, _ in query.where):
        rows += f" AND {sql.high_enough(f'(SELECT * FROM task ORDER BY run DESC LIMIT {_SAMPLE})', where)}"
    if expected:
        unstarted = _unstarted_tasks(sql.bind(as_json(expected)), where)
        sources.append(unstarted)
        enough = f"{sql.order(*_TASK_KEY)} LIMIT {query.offset + query.limit:d}"
        rows = f"SELECT * FROM (SELECT * FROM ({rows} {enough}) UNION ALL SELECT * FROM {unstarted})"
    page = sql.gather(TaskMatch, _TASK_MATCH_COLUMNS, _with_rows(f"{rows} {sql.page(*_TASK_KEY)}"))
    return Page(page, sql.count(page, *sources))


def named_tasks(database: Database, names: Sequence[tuple[str, str, str, int]]) -> list[TaskMatch]:
    """Find task instances by DAG id, run id, task id and map index, whether they have a row yet or not."""
    keys = (
        "SELECT run.key AS run, task_id, map_index"
        " FROM (SELECT json_extract(value, '$[0]') dag_id, json_extract(value, '$[1]') run_id,"
        " json_extract(value, '$[2]') task_id, json_extract(value, '$[3]') map_index FROM json_each(?))"
        " CROSS JOIN run USING (dag_id, run_id)"
    )
    return gather(database, TaskMatch, _TASK_MATCH_COLUMNS, _with_rows(keys), as_json(names))


def map_indexes(database: Database, run: int, task_id: str) -> list[int]:
    found = gather(database, tuple[int], "map_index", "task WHERE run = ? AND task_id = ?", run, task_id)
    return [index for (index,) in found]


def xcoms(database: Database, query: XComQuery, longest: int) -> Page[FoundXCom]:
    """Find a page of XComs, each with the first `longest` characters of its encoded value."""
    sql = QuerySql(database, query, _XCOM_EXPRESSIONS)
    source = f"xcom WHERE {_where_within_runs(sql)}"
    task_time = (
        "SELECT coalesce(ended_at, started_at) FROM task"
        " WHERE (run, task_id, map_index) = (x.run, x.task_id, x.map_index)"
    )
    columns = (
        "dag_id, run_id, logical_date, run_after, x.task_id, x.map_index, x.key,"
        f" coalesce(({task_time}), queued_at), length(value), substr(value, 1, {longest:d})"
    )
    keys = f"(SELECT rowid AS found FROM {source} {sql.page(*_TASK_KEY, 'key')})"
    page = sql.gather(
        FoundXCom, columns, f"{keys} CROSS JOIN xcom x ON x.rowid = found CROSS JOIN run ON run.key = x.run"
    )
    return Page(page, sql.count(page, source))


def audit_entries(database: Database, query: AuditQuery) -> Page[AuditEntry]:
    sql = QuerySql(database, query, _AUDIT_EXPRESSIONS)
    source = f"audit WHERE {sql.where()}"
    rows = f"(SELECT * FROM {source} {sql.page('key')}) a"
    page = sql.gather(AuditEntry, columns_of(AuditEntry, "a"), rows)
    return Page(page, sql.count(page, source))


def asset_events(database: Database, uri: str | None, query: AssetEventQuery) -> Page[EventRow]:
    """Find a page of the events of one asset, or of all."""
    sql = QuerySql(database, query, _EVENT_EXPRESSIONS)
    table = "asset_event"
    key = "key"
    if uri is not None:
        table = f"asset_term CROSS JOIN asset_event ON key = event AND term = {sql.bind(f'uri:{uri}')}"
        key = "event"  # The same number, but the index of the terms is sorted by it.
        sql.define("id", key)
    source = f"{table} WHERE {sql.where()}"
    rows = f"(SELECT * FROM {source} {sql.page(key)}) e"
    page = sql.gather(EventRow, columns_of(EventRow, "e", terms="json(e.terms)"), rows)
    return Page(page, sql.count(page, source))


def _where_within_runs(sql: QuerySql[F]) -> str:
    """Return the query's test for a table whose key starts with the run, so that the runs are found first."""
    conditions = sql.query.where
    of_run = [sql.test(field, test, value) for field, test, value in conditions if field in _RUN_IDENTITY]
    own = sql.where([each for each in conditions if each[0] not in _RUN_IDENTITY])
    if not of_run:
        return own
    return f"run IN (SELECT key FROM run WHERE {' AND '.join(of_run)}) AND {own}"


def _stored_tasks(query: TaskQuery, where: str) -> str:
    """Return the source of the rows that fit. A search for failures across runs has an index of its own."""
    states = query.only("state")
    if states and states <= FAILURES and not query.only("run_id"):
        return (
            f"task INDEXED BY failed_task WHERE {where} AND (state = 'failed' OR state = 'upstream_failed')"
        )
    return f"task WHERE {where}"


def _unstarted_tasks(expected: str, where: str) -> str:
    """Return the source of the expected tasks that have no row and fit. It has the `_SORTED_COLUMNS`."""
    return (
        "(SELECT json_extract(r.value, '$[0]') run, t.value task_id, -1 map_index, NULL state, 0 try_number,"
        " NULL version, NULL started_at, NULL ended_at"
        f" FROM json_each({expected}) r, json_each(r.value, '$[1]') t) u"
        f" WHERE NOT EXISTS (SELECT 1 FROM task WHERE (run, task_id) = (u.run, u.task_id)) AND {where}"
    )


def _with_rows(keys: str) -> str:
    """Join the keys of task instances, as `t`, to their runs and to their own rows where they have them."""
    return (
        f"({keys}) t CROSS JOIN run r ON r.key = t.run"
        " LEFT JOIN task ON (task.run, task.task_id, task.map_index) = (t.run, t.task_id, t.map_index)"
    )
