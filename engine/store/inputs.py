"""Reading the questions that tasks have asked, their answers, and signals."""

from typing import NamedTuple

from ..model.inputs import InputKey, InputRow, QuestionField, QuestionQuery
from ..model.instants import Micros
from ..model.results import Page
from .database import Database
from .query_sql import QuerySql, columns_of, gather

_ROW = columns_of(InputRow, "i", question="json(i.question)", answer="json(i.answer)")
_QUESTIONS = """
    input i CROSS JOIN run r ON r.key = i.run
    CROSS JOIN task t ON (t.run, t.task_id, t.map_index) = (i.run, i.task_id, i.map_index)
    WHERE i.kind = 'answer'
"""
_IS_LATEST = "(i.turn = t.try_number AND i.turn > t.tries_forgiven)"
_IS_OPEN = (
    f"(i.answer IS NULL AND {_IS_LATEST}"
    " AND coalesce(t.state, '') IN ('awaiting_input', 'running', 'scheduled', 'queued'))"
)
_TIMES_OUT_AT = f"iif({_IS_LATEST} AND t.state = 'awaiting_input', t.due_at, NULL)"
_SUBJECT = "json_extract(i.question, '$.subject')"
_EXPRESSIONS: dict[QuestionField, str] = {
    "id": "i.run",
    "dag_id": "r.dag_id",
    "run_id": "r.run_id",
    "run_after": "r.run_after",
    "task_id": "i.task_id",
    "map_index": "i.map_index",
    "try_number": "i.turn",
    "is_latest": _IS_LATEST,
    "state": "t.state",
    "subject": _SUBJECT,
    "body": "json_extract(i.question, '$.body')",
    "text": f"printf('%s %s %s', {_SUBJECT}, r.dag_id, i.task_id)",
    "created_at": "i.created_at",
    "times_out_at": _TIMES_OUT_AT,
    "is_open": _IS_OPEN,
    "is_answered": "(i.answer NOT NULL)",
    "responded_at": "json_extract(i.answer, '$.at')",
    "responded_by": "json_extract(i.answer, '$.user')",
}


class QuestionMatch(NamedTuple):
    dag_id: str
    run_id: str
    row: InputRow
    is_open: bool
    times_out_at: Micros | None


def find(database: Database, key: InputKey) -> InputRow | None:
    source = "input i WHERE (run, task_id, map_index, kind, turn) = (?, ?, ?, ?, ?)"
    return next(iter(gather(database, InputRow, _ROW, source, *key)), None)


def questions(database: Database, query: QuestionQuery) -> Page[QuestionMatch]:
    """Find a page of questions. It belongs on a thread."""
    sql = QuerySql(database, query, _EXPRESSIONS)
    source = f"{_QUESTIONS} AND {sql.where()}"
    if query.only("run_id"):
        of_run = [each for each in query.where if each[0] in ("dag_id", "run_id")]
        source += f" AND i.run IN (SELECT key FROM run r WHERE {sql.where(of_run)})"
    elif query.only("is_open") == {True}:
        source += " AND i.answer IS NULL"  # which has an index
    columns = f"r.dag_id, r.run_id, json_array({_ROW}), {_IS_OPEN}, {_TIMES_OUT_AT}"
    order = sql.page("i.run", "i.task_id", "i.map_index", "i.turn")
    rows = f"(SELECT json_array({columns}) found FROM {source} {order})"
    page = [match for (match,) in sql.gather(tuple[QuestionMatch], "json(found)", rows)]
    return Page(page, sql.count(page, source))
