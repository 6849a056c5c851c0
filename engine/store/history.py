"""Direct reads of the stored rows of DAGs, runs and tasks. They see what is committed.

Most take one step through an index, so the scheduler makes them on the loop.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ..model.deadlines import DeadlineRow
from ..model.instants import Micros
from ..model.query_fields import RunQuery
from ..model.records import BackfillRow, RunRow, TaskRow
from ..model.specs import DagSpec
from ..model.states import RunState, TaskState
from ..model.views import PoolInfo
from .database import Database
from .query_sql import QuerySql
from .rows import EACH, LAST_RUN_KEY, as_json, convert
from .search import RUN_DATE, RUN_EXPRESSIONS

_EXCLUDED = RunRow.__struct_fields__.index("excluded")
_SKIPS = TaskRow.__struct_fields__.index("skips")
_SPEC = BackfillRow.__struct_fields__.index("spec")


class StoredDag(NamedTuple):
    spec: DagSpec
    is_paused: bool | None
    """None until someone has decided."""
    cursor: tuple[Micros, Micros] | None
    """The interval of its last scheduled run."""


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._read = database.read
        self._value = database.value

    def dag(self, dag_id: str) -> StoredDag | None:
        sql = (
            "SELECT spec, is_paused, cursor_start, cursor_end"
            " FROM dag_spec LEFT JOIN dag USING (dag_id) WHERE dag_id = ?"
        )
        rows = self._read(sql, dag_id)
        if not rows:
            return None
        [(spec, is_paused, start, end)] = rows
        return StoredDag(
            spec=msgspec.json.decode(spec, type=DagSpec),
            is_paused=None if is_paused is None else bool(is_paused),
            cursor=None if start is None else (start, end),
        )

    def dag_files(self) -> dict[str, str]:
        """Read the file of every DAG that the store knows, by DAG id."""
        return dict(self._read("SELECT dag_id, fileloc FROM dag_spec"))

    def meta(self, name: str) -> str | None:
        return self._value("SELECT value FROM meta WHERE name = ?", name)

    def imported_digest(self, run: int) -> str | None:
        return self._value("SELECT digest FROM imported_run WHERE run = ?", run)

    def last_run_key(self) -> int:
        """Read the highest key that a run has ever had. No key is used twice, since logs are named by them."""
        return max(self._value("SELECT max(key) FROM run") or 0, int(self.meta(LAST_RUN_KEY) or 0))

    def highest(self, dag_id: str) -> tuple[Micros | None, str | None]:
        """Read the DAG's latest logical date, and the last of its scheduled run ids in sort order."""
        return self._read(
            "SELECT (SELECT max(date) FROM (SELECT max(logical_date) AS date FROM run WHERE dag_id = ?1"
            " UNION ALL SELECT max(logical_date) FROM cleaned_date WHERE dag_id = ?1)),"
            " (SELECT max(run_id) FROM run WHERE dag_id = ?1 AND run_id BETWEEN 'scheduled__' AND 'scheduled_a')",
            dag_id,
        )[0]

    def scheduled_after(self, dag_id: str, moment: Micros) -> tuple[int, Micros, Micros]:
        """Count the scheduled runs that were made after a time, and read when the first and the last were."""
        return self._read(
            "SELECT count(*), coalesce(min(queued_at), 0), coalesce(max(queued_at), 0) FROM run"
            " WHERE dag_id = ? AND run_type = 'scheduled' AND queued_at > ? AND logical_date NOT NULL",
            *(dag_id, moment),
        )[0]

    def last_scheduled_by(self, dag_id: str, moment: Micros) -> tuple[Micros, Micros] | None:
        """Read the interval of the latest scheduled run that had been made by this time."""
        rows = self._read(
            "SELECT interval_start, interval_end FROM run WHERE dag_id = ? AND run_type = 'scheduled'"
            " AND queued_at <= ? AND logical_date NOT NULL ORDER BY logical_date DESC LIMIT 1",
            *(dag_id, moment),
        )
        return rows[0] if rows else None

    def run(self, dag_id: str, run_id: str) -> RunRow | None:
        return self._first("dag_id = ? AND run_id = ?", dag_id, run_id)

    def run_at(self, dag_id: str, logical_date: Micros | None) -> RunRow | None:
        return self._first("dag_id = ? AND logical_date = ?", dag_id, logical_date)

    def is_free(self, dag_id: str, logical_date: Micros | None, run_id: str) -> bool:
        """Whether no run of the DAG has either this logical date or this id."""
        sql = (
            "SELECT 1 FROM run WHERE dag_id = ?1 AND logical_date = ?2"
            " UNION ALL SELECT 1 FROM run WHERE dag_id = ?1 AND run_id = ?3"
        )
        return not self._read(sql, dag_id, logical_date, run_id)

    def dates(self, dag_id: str, start: Micros, end: Micros | None) -> set[Micros]:
        """Read the logical dates in this range that have a run, or had one that was cleaned."""
        where = "WHERE dag_id = ?1 AND logical_date BETWEEN ?2 AND ?3"
        sql = f"SELECT logical_date FROM run {where} UNION ALL SELECT logical_date FROM cleaned_date {where}"
        return {date for (date,) in self._read(sql, dag_id, start, end)}

    def was_cleaned(self, dag_id: str, date: Micros) -> bool:
        return bool(
            self._read("SELECT 1 FROM cleaned_date WHERE dag_id = ? AND logical_date = ?", dag_id, date)
        )

    def previous_run(self, dag_id: str, before: Micros, state: str | None = None) -> RunRow | None:
        """Find the latest run before a logical date, among all or among those in one state."""
        latest = "logical_date < ? ORDER BY logical_date DESC LIMIT 1"
        if state is None:
            return self._first(f"dag_id = ? AND {latest}", dag_id, before)
        where = f"dag_id = ? AND state = ? AND owes_callback = ? AND {latest}"
        # The index by state has `owes_callback` before the date, so each of its values takes a look-up.
        found = [run for owes in (0, 1) for run in self._runs(where, dag_id, state, owes, before)]
        return max(found, key=lambda run: run.logical_date or 0, default=None)

    def previous_scheduled_run(self, dag_id: str, before: Micros) -> RunRow | None:
        where = "dag_id = ? AND run_type != 'manual' AND logical_date < ? ORDER BY logical_date DESC LIMIT 1"
        return self._first(where, dag_id, before)

    def has_earlier_task(self, dag_id: str, task_id: str, before: Micros) -> bool:
        """Whether any run before this logical date has an instance of the task."""
        sql = (
            "SELECT 1 FROM run CROSS JOIN task ON run = key"
            " WHERE dag_id = ? AND task_id = ? AND logical_date < ? LIMIT 1"
        )
        return bool(self._read(sql, dag_id, task_id, before))

    def failures_in_a_row(self, dag_id: str, most: int) -> int:
        """Count the runs that have failed since the last success, up to `most`."""
        sql = (
            "SELECT state FROM run WHERE dag_id = ? AND ended_at NOT NULL AND NOT is_test"
            " ORDER BY logical_date DESC, key DESC LIMIT ?"
        )
        states = [state for (state,) in self._read(sql, dag_id, most)]
        return states.index(RunState.SUCCESS) if RunState.SUCCESS in states else len(states)

    def failed_since(self, dag_id: str, interval_end: Micros) -> list[RunRow]:
        return self._runs("dag_id = ? AND state = 'failed' AND interval_end > ?", dag_id, interval_end)

    def is_sla_checked(self, run: int, sla: Micros) -> bool:
        return bool(self._read("SELECT 1 FROM sla_check WHERE run = ? AND sla = ?", run, sla))

    def deadlines(self, run: int) -> list[DeadlineRow]:
        return msgspec.convert(self._read("SELECT * FROM deadline WHERE run = ?", run), list[DeadlineRow])

    def pending_deadlines(self, dag_id: str) -> list[DeadlineRow]:
        sql = "SELECT d.* FROM deadline d CROSS JOIN run ON key = d.run WHERE d.state = 'pending' AND dag_id = ?"
        return msgspec.convert(self._read(sql, dag_id), list[DeadlineRow])

    def successful_durations(self, dag_id: str, count: int) -> list[Micros]:
        """Read how long the latest successful runs of a DAG took."""
        sql = f"""
            SELECT ended_at - started_at FROM run INDEXED BY run_by_time
            WHERE dag_id = ? AND state = 'success' AND ended_at - started_at NOT NULL ORDER BY {RUN_DATE} DESC LIMIT ?
        """
        return [took for (took,) in self._read(sql, dag_id, count)]

    def run_by_key(self, key: int) -> RunRow | None:
        return self._first("key = ?", key)

    def run_keys(self, dag_id: str, start: Micros | None = None, end: Micros | None = None) -> list[int]:
        """Read the keys of a DAG's runs between two dates, oldest first."""
        sql = (
            f"SELECT key FROM run WHERE dag_id = ?1 AND (?2 IS NULL OR {RUN_DATE} >= ?2)"
            f" AND (?3 IS NULL OR {RUN_DATE} <= ?3) ORDER BY {RUN_DATE}, key"
        )
        return [key for (key,) in self._read(sql, dag_id, start, end)]

    def backfills(self, dag_id: str | None = None, key: int | None = None) -> list[BackfillRow]:
        sql = "SELECT * FROM backfill WHERE (?1 IS NULL OR dag_id = ?1) AND (?2 IS NULL OR key = ?2) ORDER BY key"
        return convert(self._read(sql, dag_id, key), BackfillRow, _SPEC)

    def backfill_runs(self, backfill: BackfillRow, state: RunState, limit: int) -> list[RunRow]:
        """Read the oldest runs in a backfill's range that are in this state, whoever made them."""
        where = "dag_id = ? AND state = ? AND logical_date BETWEEN ? AND ? ORDER BY logical_date LIMIT ?"
        return self._runs(where, backfill.dag_id, state, backfill.spec.start, backfill.spec.end, limit)

    def ended_backfill_runs(self, backfill: BackfillRow) -> dict[str, RunState]:
        """Read the state of each of a backfill's ended runs by run id, in the order in which they ended."""
        sql = "SELECT run_id, state FROM run WHERE dag_id = ? AND backfill = ? AND ended_at NOT NULL ORDER BY ended_at"
        return {run_id: RunState(state) for run_id, state in self._read(sql, backfill.dag_id, backfill.key)}

    def active_runs(self, dag_id: str) -> list[RunRow]:
        """Read the runs that the scheduler must hold: those not ended, and those that still owe a callback."""
        return self._runs(
            "dag_id = ?1 AND state IN ('queued', 'running') UNION ALL SELECT * FROM run"
            " WHERE dag_id = ?1 AND state IN ('success', 'failed') AND owes_callback = 1 ORDER BY key",
            dag_id,
        )

    def runs(self, query: RunQuery) -> list[RunRow]:
        """Read the whole rows of a page of runs, with no count."""
        sql = QuerySql(self._database, query, RUN_EXPRESSIONS)
        clauses = f"{sql.where()} {sql.page('key')}"
        return self._runs(clauses, *sql.parameters(clauses))

    def latest_run(self, dag_id: str) -> RunRow | None:
        return self._first(f"dag_id = ? ORDER BY {RUN_DATE} DESC, key DESC LIMIT 1", dag_id)

    def tasks(self, run: int) -> list[TaskRow]:
        return convert(self._read("SELECT * FROM task WHERE run = ?", run), TaskRow, _SKIPS)

    def instances(self, run: int, task_id: str) -> list[TaskRow]:
        """Read a task's one row, or those of all its indexes."""
        sql = "SELECT * FROM task WHERE run = ? AND task_id = ? ORDER BY map_index"
        return convert(self._read(sql, run, task_id), TaskRow, _SKIPS)

    def task(self, run: int, task_id: str, map_index: int = -1) -> TaskRow | None:
        sql = "SELECT * FROM task WHERE run = ? AND task_id = ? AND map_index = ?"
        rows = self._read(sql, run, task_id, map_index)
        return convert(rows, TaskRow, _SKIPS)[0] if rows else None

    def states(self, run: int, task_id: str) -> list[TaskState | None]:
        """Read the distinct states of a task's instances, leaving out those that it no longer has.

        An edit that maps a task, or unmaps it, leaves rows of both kinds. The unmapped row stands if it is in use.
        """
        sql = (
            "SELECT DISTINCT map_index < 0, state FROM task WHERE run = ? AND task_id = ? AND NOT is_surplus"
        )
        rows = self._read(sql, run, task_id)
        whole = [state for is_whole, state in rows if is_whole]
        parts = [state for is_whole, state in rows if not is_whole]
        is_whole_in_use = bool(whole) and whole != [TaskState.REMOVED]
        states = whole if is_whole_in_use or not parts else parts
        return [state and TaskState(state) for state in states]

    def tries(self, run: int, task_id: str, map_index: int = -1) -> list[TaskRow]:
        """Read each try of a task instance, oldest first. Its own row counts if it was tried since its last clear."""
        where = "WHERE run = ?1 AND task_id = ?2 AND map_index = ?3"
        sql = (
            f"SELECT * FROM past_try {where} UNION ALL"
            f" SELECT * FROM task {where} AND try_number > tries_forgiven AND state IS NOT NULL ORDER BY try_number"
        )
        return convert(self._read(sql, run, task_id, map_index), TaskRow, _SKIPS)

    def past_tries(self, run: int, task_ids: Sequence[str], most: int) -> list[TaskRow]:
        """Read the tries before the latest of these tasks, oldest first. Beyond `most`, the oldest are left out."""
        sql = f"SELECT * FROM past_try WHERE run = ?2 AND task_id IN {EACH} ORDER BY try_number DESC LIMIT ?3"
        return convert(self._read(sql, as_json(task_ids), run, most), TaskRow, _SKIPS)[::-1]

    def task_note(self, run: int, task_id: str, map_index: int) -> str | None:
        sql = "SELECT text FROM note WHERE run = ? AND task_id = ? AND map_index = ?"
        return self._value(sql, run, task_id, map_index)

    def pools(self) -> dict[str, PoolInfo]:
        """Read each pool, by its name."""
        rows = self._read("SELECT name, slots, description, rate FROM pool ORDER BY name")
        return {name: PoolInfo(name, slots, text, rate=rate) for name, slots, text, rate in rows}

    def _runs(self, where: str, *parameters: Any) -> list[RunRow]:
        return convert(self._read(f"SELECT * FROM run WHERE {where}", *parameters), RunRow, _EXCLUDED)

    def _first(self, where: str, *parameters: Any) -> RunRow | None:
        return next(iter(self._runs(where, *parameters)), None)
