"""Filtered, sorted and paged reads of runs, task instances, XComs and the audit log. They belong on a thread."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from ..model.assets import EventRow
from ..model.query import Condition, Query, alternatives
from ..model.results import Deed, FoundRun, FoundTask, FoundXCom
from ..model.states import FAILURES
from .batch import Statement
from .database import Database
from .rows import as_json

T = TypeVar("T")

DATE = "coalesce(logical_date, run_after)"
RUN_COLUMNS = (
    "key, dag_id, run_id, run_type, state, logical_date, interval_start, interval_end, run_after, queued_at,"
    " started_at, ended_at, reason"
)
_TIMES = {"start_date": "started_at", "end_date": "ended_at", "duration": "(ended_at - started_at) / 1e6"}
_OF_RUN = {name: name for name in ("dag_id", "run_id", "logical_date", "run_after")}
_RUN = (
    _OF_RUN
    | _TIMES
    | {name: name for name in ("state", "run_type", "conf", "queued_at")}
    | {
        "id": "key",
        "date": DATE,
        "updated_at": "coalesce(ended_at, started_at, queued_at)",
        "data_interval_start": "interval_start",
        "data_interval_end": "interval_end",
    }
)
_LOOKED_UP = {name: f"(SELECT {name} FROM run WHERE run.key = run)" for name in _OF_RUN}
_TASK = (
    _LOOKED_UP
    | _TIMES
    | {name: name for name in ("run", "task_id", "map_index", "state", "try_number")}
    | {
        "id": "run",
        "start_order": "coalesce(started_at, ended_at, 1e18)",
        "updated_at": "coalesce(ended_at, started_at)",
        "task": f"{_LOOKED_UP['dag_id']} || ' ' || task_id",
    }
)
_XCOM = _LOOKED_UP | {name: name for name in ("task_id", "map_index", "key")} | {"id": "run"}
_DEED = {name: name for name in ("owner", "event", "dag_id", "run_id", "task_id", "map_index")} | {
    "id": "key",
    "when": "at",
}
_EVENT = {name: name for name in ("name", "dag_id", "run_id", "task_id", "map_index")} | {
    "id": "key",
    "timestamp": "at",
}
_TASK_FIELDS = (
    "run, task_id, map_index, state, try_number, tries_forgiven, started_at, ended_at, reason, label"
)
_TASK_COLUMNS = (
    "key, dag_id, run_id, logical_date, run_after, t.task_id, t.map_index, t.state, t.try_number,"
    " t.tries_forgiven, t.started_at, t.ended_at, t.reason, t.label,"
    " (SELECT text FROM remark WHERE (run, task_id, map_index) = (key, t.task_id, t.map_index))"
)
_BRIEF, _SAMPLE = 300, 2000


def gather(database: Database, kind: type[T], columns: str, source: str, *parameters: Any) -> list[T]:
    """The rows come back as one JSON array, since for each row this thread would wait for the GIL."""
    [(text,)] = database.read(f"SELECT json_group_array(json_array({columns})) FROM {source}", *parameters)
    rows: Any = list.__class_getitem__(kind)
    return msgspec.json.decode(text, type=rows)


class _Sql:
    """Turns a query into clauses. Field names are only ever looked up, and values are bound."""

    def __init__(self, database: Database, query: Query, fields: Mapping[str, str]) -> None:
        self._database, self._query, self._fields = database, query, dict(fields)
        self._values: dict[str, Any] = {}

    def bind(self, value: Any) -> str:
        self._values[name := f"?{len(self._values) + 1}"] = value
        return name

    def define(self, field: str, expression: str) -> None:
        self._fields[field] = expression

    def where(self) -> str:
        return self._all(self._query.where, self._fields)

    def where_under_runs(self) -> str:
        """For a table whose key starts with the run: the runs are found first."""
        of_run = [each for each in self._query.where if each[0] in _OF_RUN]
        own = self._all([each for each in self._query.where if each[0] not in _OF_RUN], self._fields)
        return f"run IN (SELECT key FROM run WHERE {self._all(of_run, _OF_RUN)}) AND {own}" if of_run else own

    def order(self, tiebreak: str) -> str:
        terms = [self._fields[name] + " DESC" * (way == "desc") for name, way in self._query.order]
        way = " DESC" * any(way == "desc" for _, way in self._query.order[:1])
        last = [name + way for name in tiebreak.split()]
        return f"ORDER BY {', '.join(dict.fromkeys([*terms, *last]))}"

    def page(self, tiebreak: str) -> str:
        return f"{self.order(tiebreak)} LIMIT {self._query.limit:d} OFFSET {self._query.offset:d}"

    def high_enough(self, sample: str, where: str) -> str:
        """For a descending order: a row that is below a whole page of the sample need not be sorted.

        The table is read oldest first, so otherwise nearly every row would displace the one before it.
        """
        query, field = self._query, self._fields[self._query.order[0][0]]
        last = max(0, query.offset + query.limit - 1)
        floor = f"(SELECT {field} FROM {sample} WHERE {where} ORDER BY 1 DESC LIMIT 1 OFFSET {last:d})"
        return f"({field} >= {floor} OR {floor} IS NULL)"

    def gather(self, kind: type[T], columns: str, source: str) -> list[T]:
        return gather(self._database, kind, columns, source, *self._used(source))

    def count(self, page: Sequence[object], *sources: str) -> int:
        query = self._query
        if len(page) < query.limit and (page or not query.offset):
            return query.offset + len(page)
        # SQLite counts a whole table by its pages, but only if there is no WHERE at all.
        counts = " + ".join(
            f"(SELECT count(*) FROM {source.removesuffix(' WHERE true')})" for source in sources
        )
        return self._database.value(f"SELECT {counts}", *self._used(counts))

    def _used(self, sql: str) -> list[Any]:
        last = max((place for place, name in enumerate(self._values, 1) if name in sql), default=0)
        return list(self._values.values())[:last]

    def _all(self, conditions: Sequence[Condition], fields: Mapping[str, str]) -> str:
        return " AND ".join(f"({self._one(fields[name], *rest)})" for name, *rest in conditions) or "true"

    def _one(self, column: str, test: str, value: Any) -> str:
        match test:
            case "in" if len(value) == 1:
                return f"{column} IS {self.bind(value[0])}"
            case "in" | "not in":
                listed = f"{column} {test} (SELECT value FROM json_each({self.bind(as_json(value))}))"
                return f"{listed} OR {column} IS NULL" if None in value else listed
            case "like":
                return " OR ".join(f"{column} LIKE {self.bind(f'%{term}%')}" for term in alternatives(value))
            case "prefix":
                return " OR ".join(f"instr({column}, {self.bind(term)}) = 1" for term in alternatives(value))
            case "contains":
                return f"instr({column}, {self.bind(value)})"
            case ">=" | ">" | "<=" | "<":
                return f"{column} {test} {self.bind(value)}"
            case _:
                raise ValueError(f"There is no test {test!r}.")


def runs(database: Database, query: Query, brief: bool) -> tuple[list[FoundRun], int]:
    sql = _Sql(database, query, _RUN)
    columns = (
        f"{RUN_COLUMNS}, {f'substr(conf, 1, {_BRIEF})' if brief else 'conf'},"
        " (SELECT text FROM remark WHERE run = r.key AND task_id = ''),"
        " json((SELECT json_array(owner, via) FROM audit WHERE (dag_id, run_id) = (r.dag_id, r.run_id)"
        " AND event = 'trigger' AND at >= r.queued_at))"
    )
    source = f"run WHERE {sql.where()}"
    # Sorting the keys alone is faster than sorting whole rows.
    keys = f"(SELECT key AS found FROM {source} {sql.page('key')})"
    page = sql.gather(FoundRun, columns, f"{keys} CROSS JOIN run r ON key = found")
    return page, sql.count(page, source)


def tasks(
    database: Database,
    query: Query,
    expected: list[tuple[int, list[str]]],
    scheduled: list[tuple[int, str, int]],
) -> tuple[list[FoundTask], int]:
    """The store lacks two things about runs under way: the tasks that are `expected` in each and may have no row
    yet, and which instances are `scheduled`."""
    sql, tiebreak = _Sql(database, query, _TASK), "run task_id map_index"
    if scheduled:
        names = sql.bind(as_json([f"{run} {task_id} {index}" for run, task_id, index in scheduled]))
        is_among = f"run || ' ' || task_id || ' ' || map_index IN (SELECT value FROM json_each({names}))"
        sql.define("state", f"coalesce(state, CASE WHEN {is_among} THEN 'scheduled' END)")
    where, states = sql.where_under_runs(), query.only("state")
    stored = f"task WHERE {where}"
    if states and states <= FAILURES and not query.only("run_id"):
        stored = (
            f"task INDEXED BY failed_task WHERE {where} AND (state = 'failed' OR state = 'upstream_failed')"
        )
    sources, rows = [stored], f"SELECT {_TASK_FIELDS} FROM {stored}"
    if query.order and query.order[0][1] == "desc" and not any(each[0] in _OF_RUN for each in query.where):
        rows += f" AND {sql.high_enough(f'(SELECT * FROM task ORDER BY run DESC LIMIT {_SAMPLE})', where)}"
    if expected:
        sources.append(
            "(SELECT json_extract(r.value, '$[0]') run, t.value task_id, -1 map_index, NULL state, 0 try_number,"
            " 0 tries_forgiven, NULL started_at, NULL ended_at, NULL reason, NULL label"
            f" FROM json_each({sql.bind(as_json(expected))}) r, json_each(r.value, '$[1]') t) u"
            f" WHERE NOT EXISTS (SELECT 1 FROM task WHERE (run, task_id) = (u.run, u.task_id)) AND {where}"
        )
        enough = f"{sql.order(tiebreak)} LIMIT {query.offset + query.limit:d}"
        rows = f"SELECT * FROM (SELECT * FROM ({rows} {enough}) UNION ALL SELECT * FROM {sources[1]})"
    page = sql.gather(
        FoundTask, _TASK_COLUMNS, f"({rows} {sql.page(tiebreak)}) t CROSS JOIN run ON key = t.run"
    )
    return page, sql.count(page, *sources)


def named_tasks(database: Database, names: Sequence[tuple[str, str, str, int]]) -> list[FoundTask]:
    """By DAG id, run id, task id and map index, whether they have a row yet or not."""
    source = (
        "(SELECT r.key run, n.task_id, n.map_index, task.state, coalesce(try_number, 0) try_number,"
        " coalesce(tries_forgiven, 0) tries_forgiven, task.started_at, task.ended_at, task.reason, label"
        " FROM (SELECT json_extract(value, '$[0]') dag_id, json_extract(value, '$[1]') run_id,"
        " json_extract(value, '$[2]') task_id, json_extract(value, '$[3]') map_index FROM json_each(?)) n"
        " CROSS JOIN run r USING (dag_id, run_id)"
        " LEFT JOIN task ON (run, task.task_id, task.map_index) = (r.key, n.task_id, n.map_index)"
        ") t CROSS JOIN run ON key = t.run"
    )
    return gather(database, FoundTask, _TASK_COLUMNS, source, as_json(names))


def map_indexes(database: Database, run: int, task_id: str) -> list[int]:
    found = gather(database, tuple[int], "map_index", "task WHERE run = ? AND task_id = ?", run, task_id)
    return [index for (index,) in found]


def past_tries(database: Database, query: Query) -> list[FoundTask]:
    sql = _Sql(database, query, _TASK)
    rows = f"SELECT {_TASK_FIELDS} FROM past_try WHERE {sql.where_under_runs()} {sql.page('try_number')}"
    return sql.gather(FoundTask, _TASK_COLUMNS, f"({rows}) t CROSS JOIN run ON key = t.run")


def xcoms(database: Database, query: Query, longest: int) -> tuple[list[FoundXCom], int]:
    sql = _Sql(database, query, _XCOM)
    source = f"xcom WHERE {sql.where_under_runs()}"
    columns = (
        "dag_id, run_id, logical_date, run_after, x.task_id, x.map_index, x.key, coalesce((SELECT"
        " coalesce(ended_at, started_at) FROM task WHERE (run, task_id, map_index) = (x.run, x.task_id, x.map_index)"
        f"), queued_at), length(value), substr(value, 1, {longest:d})"
    )
    rows = f"(SELECT rowid AS found FROM {source} {sql.page('run task_id map_index key')})"
    page = sql.gather(
        FoundXCom, columns, f"{rows} CROSS JOIN xcom x ON x.rowid = found CROSS JOIN run ON run.key = x.run"
    )
    return page, sql.count(page, source)


def deeds(database: Database, query: Query) -> tuple[list[Deed], int]:
    sql = _Sql(database, query, _DEED)
    source = f"audit WHERE {sql.where()}"
    page = sql.gather(Deed, ", ".join(Deed.__struct_fields__), f"(SELECT * FROM {source} {sql.page('key')})")
    return page, sql.count(page, source)


def asset_events(database: Database, uri: str | None, query: Query) -> tuple[list[EventRow], int]:
    sql, source = _Sql(database, query, _EVENT), "asset_event"
    if uri is not None:
        source = f"asset_term CROSS JOIN asset_event ON key = event AND term = {sql.bind(f'uri:{uri}')}"
        sql.define("id", "event")
    source = f"{source} WHERE {sql.where()}"
    columns = ", ".join(EventRow.__struct_fields__).replace("terms", "json(terms)")
    page = sql.gather(EventRow, columns, f"(SELECT * FROM {source} {sql.page('event' if uri else 'key')})")
    return page, sql.count(page, source)


def save_deed(deed: Deed) -> Statement:
    return "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(deed)[1:]


def save_remark(run: int, task_id: str, map_index: int, text: str) -> Statement:
    if not text:
        return "DELETE FROM remark WHERE (run, task_id, map_index) = (?, ?, ?)", (run, task_id, map_index)
    return "INSERT OR REPLACE INTO remark VALUES (?, ?, ?, ?)", (run, task_id, map_index, text)
