"""Reading what went wrong: the stored incidents, and those that follow from the history."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..model.incidents import MARGIN, RECOVERIES, SAMPLES, Incident, Kind, Usual
from ..model.instants import Micros
from ..model.records import RunRow
from ..model.states import CANCELLED, FAILED_BY_CANCEL
from .database import Database
from .query_sql import columns_of, gather
from .rows import EACH, as_json
from .search import BRIEF_RUN, RUN_DATE

_INCIDENT = columns_of(Incident, "incident")
_SUCCESSES = f"FROM run WHERE dag_id = {{}} AND +state = 'success' AND NOT is_test ORDER BY {RUN_DATE} DESC"
_NAMED_RUNS = (
    f"{EACH} CROSS JOIN run ON dag_id = json_extract(value, '$[0]') AND run_id = json_extract(value, '$[1]')"
)


class Success(NamedTuple):
    dag_id: str
    ended_at: Micros
    duration: Micros


def unsent(database: Database, channel: int) -> tuple[int, list[Incident]]:
    """Read the incidents that a channel has yet to tell of, and the key of the last one."""
    last = database.value("SELECT max(key) FROM incident") or 0
    return last, gather(
        database, Incident, _INCIDENT, "incident WHERE unsent AND unsent & ? AND key <= ?", channel, last
    )


def open_troubles(database: Database) -> set[tuple[Kind, str]]:
    """Find the DAGs and files whose latest news is a failure."""
    found: set[tuple[Kind, str]] = set()
    sql = "SELECT subject, kind, max(key) FROM incident WHERE kind IN (?, ?) GROUP BY subject"
    for recovery, trouble in RECOVERIES.items():
        found |= {
            (trouble, name) for name, kind, _ in database.read(sql, recovery, trouble) if kind == trouble
        }
    return found


def outside_runs(database: Database, since: Micros) -> list[Incident]:
    """Read the incidents that no run or task shows."""
    source = "incident WHERE kind IN (?, ?) AND at >= ?"
    return gather(database, Incident, _INCIDENT, source, Kind.CALLBACK_FAILED, Kind.BACKUP_FAILED, since)


def failed_tries(database: Database, since: Micros) -> list[Incident]:
    """Read the tasks that are failed now, except by a cancel, and the tries that lead to another."""

    def read(kind: Kind, table: str, where: str) -> list[Incident]:
        columns = "?1, t.ended_at, dag_id, run_id, task_id, map_index, coalesce(t.reason, '')"
        source = (
            f"{table} t CROSS JOIN run r ON r.key = t.run WHERE {where} AND t.ended_at >= ?2 AND NOT is_test"
        )
        return gather(database, Incident, columns, source, kind, since)

    is_active = "t.run IN (SELECT key FROM run WHERE state = 'running')"
    return [
        *read(Kind.FAILED, "task", f"t.state = 'failed' AND t.reason IS NOT '{FAILED_BY_CANCEL}'"),
        *read(Kind.RETRIED, "past_try", "t.state IN ('failed', 'up_for_retry')"),
        *read(Kind.RETRIED, "task", f"{is_active} AND +t.state = 'up_for_retry'"),
    ]


def runs_to_judge(database: Database, since: Micros, now: Micros) -> list[RunRow]:
    """Read the runs since a time that failed, or may have been late or slow."""
    may_be_untimely = (
        f"max(queued_at - run_after, coalesce(ended_at, ?2) - coalesce(started_at, ?2)) > {MARGIN}"
    )
    is_suspect = f"state = 'failed' OR {may_be_untimely}"
    source = f"run r WHERE coalesce(ended_at, ?2) >= ?1 AND NOT is_test AND ({is_suspect})"
    return gather(database, RunRow, BRIEF_RUN, source, since, now)


def ended_runs(database: Database, since: Micros, dag_ids: Collection[str] | None) -> dict[str, int]:
    """Count by state the runs of these DAGs, or of all, that have ended since a time."""
    sql = """
        SELECT state, count(*) FROM run
        WHERE ended_at >= ?1 AND (?2 IS NULL OR dag_id IN (SELECT value FROM json_each(?2))) GROUP BY 1
    """
    return dict(database.read(sql, since, None if dag_ids is None else as_json(list(dag_ids))))


def run_dates(database: Database, runs: Sequence[tuple[str, str]]) -> list[tuple[str, Micros, Micros]]:
    """Find each DAG's earliest and latest date among these runs."""
    return database.read(
        f"SELECT dag_id, min({RUN_DATE}), max({RUN_DATE}) FROM {_NAMED_RUNS} GROUP BY 1", as_json(runs)
    )


def has_cancelled_run(database: Database, dag_id: str, first: Micros, last: Micros) -> bool:
    sql = f"SELECT 1 FROM run WHERE dag_id = ? AND {RUN_DATE} BETWEEN ? AND ? AND reason = ? LIMIT 1"
    return bool(database.value(sql, dag_id, first, last, CANCELLED))


def blocked_tasks(database: Database, runs: Sequence[tuple[str, str]]) -> list[tuple[str, str, int]]:
    """Count the `upstream_failed` instances of these runs, by DAG and task."""
    source = f"{_NAMED_RUNS} CROSS JOIN task ON task.run = run.key WHERE +task.state = 'upstream_failed'"
    return database.read(f"SELECT dag_id, task_id, count(*) FROM {source} GROUP BY 1, 2", as_json(runs))


def usual(database: Database, dag_id: str) -> Usual:
    columns = "run_type = 'scheduled', queued_at - run_after, ended_at - started_at"
    rows = database.read(f"SELECT {columns} {_SUCCESSES.format('?')} LIMIT {SAMPLES}", dag_id)
    delays = [max(0, delay) for is_scheduled, delay, _ in rows if is_scheduled]
    return Usual.of(delays, [duration for *_, duration in rows if duration is not None])


def first_queued_at(database: Database, dag_id: str) -> Micros:
    """When a DAG's earliest run was created. A run that was due before then is catchup, and so not late."""
    return (
        database.value(f"SELECT queued_at FROM run WHERE dag_id = ? ORDER BY {RUN_DATE} LIMIT 1", dag_id) or 0
    )


def last_successes(database: Database, dag_ids: Sequence[str]) -> list[Success]:
    source = f"{EACH} CROSS JOIN run r ON r.key = (SELECT key {_SUCCESSES.format('value')} LIMIT 1)"
    columns = "value, coalesce(ended_at, queued_at), coalesce(ended_at - started_at, 0)"
    return gather(database, Success, columns, source, as_json(dag_ids))
