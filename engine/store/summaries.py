"""Reads that sum up many runs or tasks. They belong on a thread."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.instants import SECOND, Micros
from ..model.records import RunRow
from ..model.states import RunState
from ..model.summaries import FirstFailure, LastRun, TaskDuration
from .database import Database
from .query_sql import gather
from .rows import EACH, as_json
from .search import BRIEF_RUN, RUN_DATE

_NEWEST_OF_DAG = f"ORDER BY {RUN_DATE} DESC, key DESC"
_QUARTER_HOUR = 900 * SECOND
_STANDING_FAILURE = f"""coalesce(
    (SELECT key FROM (
        SELECT key, state FROM run WHERE dag_id = value AND +state IN ('success', 'failed') {_NEWEST_OF_DAG} LIMIT 1
    ) WHERE state = 'failed'),
    (SELECT key FROM (
        SELECT key, ended_at FROM run INDEXED BY failed_run WHERE dag_id = value AND state = 'failed'
        ORDER BY ended_at DESC, key DESC LIMIT 1
    ) AS failure WHERE (
        SELECT key FROM run WHERE dag_id = value AND (ended_at, key) > (failure.ended_at, failure.key)
        {_NEWEST_OF_DAG} LIMIT 1
    ) IS NULL)
)"""
"""The run that makes the DAG `value` count as failed: the latest by date of those that ended, or the last to end."""


class RunStates(NamedTuple):
    """The stored states of a run's tasks. An instance that has no state has "none"."""

    run: int
    plain: dict[str, str]
    """The state of each task that is not expanded."""
    mapped: list[tuple[str, str, int]]
    """A task id, a state, and how many of that task's instances are in it."""


def last_runs(database: Database, dag_ids: Sequence[str]) -> dict[str, LastRun]:
    latest = f"SELECT key FROM run WHERE dag_id = value {_NEWEST_OF_DAG} LIMIT 1"
    columns = f"value, json_array(state, started_at, {_STANDING_FAILURE} NOT NULL)"
    source = f"{EACH} LEFT JOIN run ON key = ({latest})"
    return dict(gather(database, tuple[str, LastRun], columns, source, as_json(dag_ids)))


def standing_failures(database: Database, dag_ids: Sequence[str]) -> list[RunRow]:
    """Read the run that makes each of these DAGs count as failed, without its `conf` and `excluded`."""
    source = f"{EACH} CROSS JOIN run r ON key = {_STANDING_FAILURE}"
    return gather(database, RunRow, BRIEF_RUN, source, as_json(dag_ids))


def recent_runs(database: Database, dag_ids: Sequence[str], count: int) -> list[RunRow]:
    """Read the latest runs of each DAG, oldest first, without their `conf` and `excluded`."""
    latest = f"SELECT key FROM run WHERE dag_id = value {_NEWEST_OF_DAG} LIMIT ?2"
    source = f"{EACH} CROSS JOIN run r ON key IN ({latest})"
    found = gather(database, RunRow, BRIEF_RUN, source, as_json(dag_ids), count)
    return sorted(found, key=lambda run: (run.date, run.key))


def first_failures(database: Database, runs: Sequence[int]) -> dict[int, FirstFailure]:
    """Find the task that failed first, in each of these runs where one did."""
    columns = (
        "value, json((SELECT json_array(task_id, map_index, substr(reason, 1, 300)) FROM task"
        " WHERE run = value AND +state = 'failed' ORDER BY ended_at LIMIT 1))"
    )
    found = gather(database, tuple[int, FirstFailure | None], columns, EACH, as_json(runs))
    return {run: failure for run, failure in found if failure}


def run_counts(database: Database, dag_ids: Sequence[str]) -> dict[str, dict[RunState, int]]:
    """Count each DAG's runs by their state."""
    counts = ", ".join(
        f"'{state}', (SELECT count(*) FROM run WHERE dag_id = value AND state = '{state}')"
        for state in RunState
    )
    kind = tuple[str, dict[RunState, int]]
    return dict(gather(database, kind, f"value, json_object({counts})", EACH, as_json(dag_ids)))


def task_states(database: Database, runs: Sequence[int], task_ids: Sequence[str] | None) -> list[RunStates]:
    """Read the states of these tasks, or of all, in each of these runs."""
    rows = "task WHERE run = value"
    parameters = [as_json(runs)]
    if task_ids:
        rows += " AND task_id IN (SELECT t.value FROM json_each(?2) t)"
        parameters.append(as_json(task_ids))
    plain = f"SELECT json_group_object(task_id, coalesce(state, 'none')) FROM {rows} AND map_index < 0"
    counts = f"SELECT task_id, state, count(*) n FROM {rows} AND map_index >= 0 GROUP BY task_id, state"
    mapped = f"SELECT json_group_array(json_array(task_id, coalesce(state, 'none'), n)) FROM ({counts})"
    return gather(database, RunStates, f"value, json(({plain})), json(({mapped}))", EACH, *parameters)


def slowest_tasks(database: Database, runs: Sequence[int], count: int) -> list[str]:
    """Find the ids of the tasks that took longest in any of these runs."""
    source = f"(SELECT task_id FROM ({_work('true')}) GROUP BY task_id ORDER BY max(took) DESC LIMIT ?2)"
    return [name for (name,) in gather(database, tuple[str], "task_id", source, as_json(runs), count)]


def task_durations(database: Database, runs: Sequence[int], task_ids: Sequence[str]) -> list[TaskDuration]:
    states = (
        "SELECT json_group_array(DISTINCT coalesce(state, 'none')) FROM task"
        " WHERE (run, task_id) = (w.run, w.task_id)"
    )
    source = f"({_work('task_id IN (SELECT value FROM json_each(?2))')}) w"
    columns = f"task_id, run, took, json(({states}))"
    return gather(database, TaskDuration, columns, source, as_json(runs), as_json(task_ids))


def _work(where: str) -> str:
    """Select how long each task has worked in each of the runs `?1`, over all its instances and their tries."""
    tries = " UNION ALL ".join(
        f"SELECT run, task_id, ended_at - started_at took FROM {table}"
        f" WHERE run IN {EACH} AND {where} AND ended_at > started_at"
        for table in ("task", "past_try")
    )
    return f"SELECT run, task_id, sum(took) took FROM ({tries}) GROUP BY run, task_id"


def runs_over_time(
    database: Database, dag_id: str, start: Micros, end: Micros
) -> list[tuple[Micros, str, int]]:
    """Count the runs in each state by quarter hours, which fit the days of every time zone."""
    source = (
        f"(SELECT ?2 + ({RUN_DATE} - ?2) / {_QUARTER_HOUR} * {_QUARTER_HOUR} at, state, count(*) n FROM run"
        f" WHERE dag_id = ?1 AND {RUN_DATE} >= ?2 AND {RUN_DATE} < ?3 GROUP BY 1, 2)"
    )
    return gather(database, tuple[Micros, str, int], "at, state, n", source, dag_id, start, end)
