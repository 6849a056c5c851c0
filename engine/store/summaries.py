"""Reads that sum up many runs or tasks. They belong on a thread."""

from collections.abc import Sequence

from ..model.instants import Micros
from ..model.results import FoundRun
from ..model.states import RunState
from .database import Database
from .rows import EACH, as_json
from .search import DATE, RUN_COLUMNS, gather

_NEWEST = f"ORDER BY {DATE} DESC, key DESC"
QUARTER_HOUR = 900_000_000


def last_runs(
    database: Database, dag_ids: Sequence[str]
) -> dict[str, tuple[str | None, Micros | None, str | None]]:
    """For each DAG: the state and the start of its latest run, and the state of the latest that has ended."""
    outcome = (
        f"SELECT state FROM run WHERE dag_id = value AND +state IN ('success', 'failed') {_NEWEST} LIMIT 1"
    )
    ended = f"CASE WHEN state IN ('queued', 'running') THEN ({outcome}) ELSE state END"
    columns = f"value, json_array(state, started_at, {ended})"
    source = f"{EACH} LEFT JOIN run ON key = (SELECT key FROM run WHERE dag_id = value {_NEWEST} LIMIT 1)"
    kind = tuple[str, tuple[str | None, Micros | None, str | None]]
    return dict(gather(database, kind, columns, source, as_json(dag_ids)))


def recent_runs(database: Database, dag_ids: Sequence[str], count: int) -> list[FoundRun]:
    """The latest runs of each DAG, oldest first."""
    source = f"{EACH} CROSS JOIN run ON key IN (SELECT key FROM run WHERE dag_id = value {_NEWEST} LIMIT ?2)"
    found = gather(database, FoundRun, RUN_COLUMNS, source, as_json(dag_ids), count)
    return sorted(found, key=lambda run: (run.date, run.key))


def first_failures(database: Database, runs: Sequence[int]) -> dict[int, tuple[str, int, str | None]]:
    """The task id, map index and reason of the task that failed first, in each of these runs where one did."""
    first = (
        "value, json((SELECT json_array(task_id, map_index, substr(reason, 1, 300)) FROM task"
        " WHERE run = value AND +state = 'failed' ORDER BY ended_at LIMIT 1))"
    )
    found = gather(database, tuple[int, tuple[str, int, str | None] | None], first, EACH, as_json(runs))
    return {run: failure for run, failure in found if failure}


def run_counts(database: Database, dag_ids: Sequence[str]) -> dict[str, dict[RunState, int]]:
    counts = ", ".join(
        f"'{state}', (SELECT count(*) FROM run WHERE dag_id = value AND state = '{state}')"
        for state in RunState
    )
    kind = tuple[str, dict[RunState, int]]
    return dict(gather(database, kind, f"value, json_object({counts})", EACH, as_json(dag_ids)))


def task_states(
    database: Database, runs: Sequence[int], task_ids: Sequence[str] | None
) -> list[tuple[int, dict[str, str], list[tuple[str, str, int]]]]:
    """For each run: the state of each plain task, and how many instances of each mapped one are in each state."""
    rows = "task WHERE run = value" + " AND task_id IN (SELECT t.value FROM json_each(?2) t)" * bool(task_ids)
    columns = (
        f"value, json((SELECT json_group_object(task_id, coalesce(state, 'none')) FROM {rows} AND map_index < 0)),"
        " json((SELECT json_group_array(json_array(task_id, coalesce(state, 'none'), n)) FROM"
        f" (SELECT task_id, state, count(*) n FROM {rows} AND map_index >= 0 GROUP BY task_id, state)))"
    )
    kind = tuple[int, dict[str, str], list[tuple[str, str, int]]]
    return gather(database, kind, columns, EACH, as_json(runs), *([as_json(task_ids)] if task_ids else []))


def slowest_tasks(database: Database, runs: Sequence[int], count: int) -> list[str]:
    source = (
        f"(SELECT task_id FROM task WHERE run IN {EACH} AND ended_at > started_at"
        " GROUP BY task_id ORDER BY max(ended_at - started_at) DESC LIMIT ?2)"
    )
    return [name for (name,) in gather(database, tuple[str], "task_id", source, as_json(runs), count)]


def task_durations(
    database: Database, runs: Sequence[int], task_ids: Sequence[str]
) -> list[tuple[str, int, Micros, int]]:
    """The task id, run, duration and whether it failed. A mapped task lasts from its first start to its last end."""
    source = (
        "(SELECT task_id, run, max(ended_at) - min(started_at) took, max(state = 'failed') failed FROM task"
        f" WHERE run IN {EACH} AND task_id IN (SELECT value FROM json_each(?2)) AND ended_at > started_at"
        " GROUP BY run, task_id)"
    )
    kind = tuple[str, int, Micros, int]
    return gather(database, kind, "task_id, run, took, failed", source, as_json(runs), as_json(task_ids))


def runs_over_time(
    database: Database, dag_id: str, start: Micros, end: Micros
) -> list[tuple[Micros, str, int]]:
    """How many runs are in each state, by quarter hours, which fit the days of every time zone."""
    source = (
        f"(SELECT ?2 + ({DATE} - ?2) / {QUARTER_HOUR} * {QUARTER_HOUR} at, state, count(*) n FROM run"
        f" WHERE dag_id = ?1 AND {DATE} >= ?2 AND {DATE} < ?3 GROUP BY 1, 2)"
    )
    return gather(database, tuple[Micros, str, int], "at, state, n", source, dag_id, start, end)
