"""Airflow's tables, from 2.2 on, read as our rows. A row's `run` is Airflow's own id for that run."""

import json
import zlib
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa

from ...authoring.connections import FIELDS, Connection
from ...authoring.variables import variable_entry
from ...model.errors import AirflowBadRequest, storable
from ...model.imported_history import DagPast
from ...model.records import RunRow, TaskRow
from ...model.specs import DEFAULT_POOL
from ...model.states import FINISHED, RUN_ENDED, RunState, RunType, TaskState
from .values import Keys, instant, read_conf

_TABLES = ("dag", "dag_run", "task_instance", "xcom", "variable", "connection", "slot_pool", "serialized_dag")
_RUNS_PER_PAGE = 200
_TASKS_PER_PAGE = 10_000
_AIRFLOWS_DEFAULT_SLOTS = 128
_RUN_TYPES = {kind.value: kind for kind in RunType} | {"asset_materialization": RunType.MANUAL}
_FINISHED = {state.value: state for state in FINISHED}
_UNDER_WAY = frozenset(
    {"running", "restarting", "deferred", "up_for_reschedule", "up_for_retry", "awaiting_input"}
)
LOST_CONF = "its conf in Airflow was not plain data, and was left out"
ABANDONED = "its backfill had not finished in Airflow"
Page = tuple[int, int]
"""The first and the last of a range of run ids."""


class AirflowTables:
    """Reads whichever tables and columns this release of Airflow has."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._inspector = sa.inspect(connection)
        self._names = set(self._inspector.get_table_names())
        self.table = cache(self._describe)
        if not self._names >= {"dag_run", "task_instance"}:
            raise AirflowBadRequest(
                "That database is not Airflow's: it has no tables dag_run and task_instance."
            )
        self._runs = self.table("dag_run")
        run = self._runs.c
        if "run_id" not in self.table("task_instance").c or "data_interval_start" not in run:
            raise AirflowBadRequest(
                f"That database is from Airflow {'2.0 or 2.1' if 'run_type' in run else '1'}, and Tideloop imports "
                "from 2.2 and later. Run a newer Airflow's `airflow db upgrade` on a copy, and import that."
            )
        if missing := [name for name in _TABLES if not self.has_table(name)]:
            raise AirflowBadRequest(f"That database lacks Airflow's table {missing[0]}. Import a whole copy.")
        self.major = 3 if "logical_date" in run else 2
        self._date = run.logical_date if self.major == 3 else run.execution_date
        # Runs that Airflow creates from now on are left for the next import, so that the cursors fit the runs.
        self.run_count, self._last_id = connection.execute(
            sa.select(sa.func.count(), sa.func.max(run.id))
        ).one()
        self.downstream = lru_cache(256)(self._read_edges)

    def has_table(self, name: str) -> bool:
        return name in self._names

    def _describe(self, name: str) -> sa.TableClause:
        columns = self._inspector.get_columns(name)
        return sa.table(name, *(sa.ColumnClause[Any](column["name"]) for column in columns))

    def release(self) -> None:
        """End the transaction. A long one would hold up an Airflow that is still running."""
        self._connection.rollback()

    def _select(self, name: str, *columns: str) -> sa.Select[Any]:
        """Select columns of a table. One that this release lacks reads as NULL, and a map index as -1."""
        found = self.table(name).c
        absent = {"map_index": sa.literal_column("-1", sa.Integer)}
        return sa.select(*(found[each] if each in found else absent.get(each, sa.null()) for each in columns))

    def all(self, query: sa.Executable) -> list[Any]:
        return list(self._connection.execute(query).all())

    def _json(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Read a column unparsed. Airflow 2 has bytes where 3 has JSON, which each driver parses its own way."""
        return sa.cast(column, sa.Text) if self.major == 3 else column

    def variables(self, keys: Keys) -> dict[str, Any]:
        rows = self.all(self._select("variable", "key", "val", "is_encrypted", "description"))
        return {
            key: variable_entry(keys.open(value, is_encrypted, f"Variable {key!r}"), description, False)
            for key, value, is_encrypted, description in rows
            if key and value is not None  # Airflow takes such a one for missing
        }

    def connections(self, keys: Keys) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for row in self.all(
            self._select("connection", "conn_id", "is_encrypted", "is_extra_encrypted", *FIELDS)
        ):
            fields = dict(zip(FIELDS, row[3:], strict=True))
            owner = f"connection {row.conn_id!r}"
            fields["password"] = keys.open(row.password, row.is_encrypted, owner)
            fields["extra"] = keys.open(row.extra, row.is_extra_encrypted, owner)
            found[row.conn_id] = Connection(row.conn_id, **fields).fields()
        return {conn_id: fields for conn_id, fields in found.items() if conn_id}

    def pools(self) -> tuple[dict[str, Any], list[str]]:
        """Return the pools, and the names of those that count deferred tasks."""
        rows = self.all(self._select("slot_pool", "pool", "slots", "description", "include_deferred"))
        pools = {
            name: {"slots": max(-1, slots or 0), "description": storable(text or "")}
            for name, slots, text, _ in rows
            if name and (name, slots) != (DEFAULT_POOL, _AIRFLOWS_DEFAULT_SLOTS)
        }
        return pools, [name for name, _, _, counts_deferred in rows if counts_deferred]

    def dags(self) -> tuple[list[DagPast], dict[str, bool]]:
        """Every DAG that has a row or a run, and the pause flags."""
        run = self._runs.c
        rows = self.all(self._select("dag", "dag_id", "fileloc", "is_paused"))
        dags = {dag_id: DagPast(dag_id, "", None) for (dag_id,) in self.all(sa.select(run.dag_id).distinct())}
        dags |= {dag_id: DagPast(dag_id, fileloc or "", None) for dag_id, fileloc, _ in rows}
        # Unlike Airflow, a backfill does not count: catchup passes over its dates, and fills any gap before them.
        date = sa.func.coalesce(self._date, run.run_after) if self.major == 3 else self._date
        is_scheduled = sa.and_(run.run_type == "scheduled", run.id <= (self._last_id or 0))
        last = (
            sa.select(run.dag_id, sa.func.max(date).label("date"))
            .where(is_scheduled)
            .group_by(run.dag_id)
            .subquery()
        )
        latest = sa.select(
            run.dag_id,
            *(sa.func.coalesce(edge, date) for edge in (run.data_interval_start, run.data_interval_end)),
        )
        for dag_id, start, end in self.all(
            latest.join(last, (last.c.dag_id == run.dag_id) & (last.c.date == date)).where(is_scheduled)
        ):
            dags[dag_id].cursor = instant(start) or 0, instant(end) or 0
        return list(dags.values()), {dag_id: bool(is_paused) for dag_id, _, is_paused in rows}

    def pages(self) -> Iterator[Page]:
        """Split the runs into pages. A page has at least one run, and is read in one transaction."""
        run = self._runs.c
        task = self.table("task_instance").c
        after = -1
        size = (
            sa.select(sa.func.count())
            .where(task.dag_id == run.dag_id, task.run_id == run.run_id)
            .scalar_subquery()
        )
        query = sa.select(run.id, size).order_by(run.id).limit(_RUNS_PER_PAGE)
        while rows := self.all(query.where(run.id > after, run.id <= (self._last_id or 0))):
            tasks = 0
            for run_id, count in rows:
                tasks += count
                if tasks >= _TASKS_PER_PAGE or run_id == rows[-1][0]:
                    yield after + 1, run_id
                    self.release()
                    after = run_id
                    tasks = 0

    def runs(self, page: Page) -> list[RunRow]:
        run = self._runs.c
        times = (
            self._date.name,
            "data_interval_start",
            "data_interval_end",
            "run_after",
            "queued_at",
            "start_date",
            "end_date",
        )
        query = self._select("dag_run", "id", "dag_id", "run_id", "run_type", "state", *times).add_columns(
            self._json(run.conf)
        )
        return [self._run(*row) for row in self.all(query.where(run.id.between(*page)).order_by(run.id))]

    def _run(self, key: int, dag_id: str, run_id: str, run_type: str, state: str, *rest: Any) -> RunRow:
        date, start, end, run_after, queued_at, started_at, ended_at = map(instant, rest[:-1])
        kind = _RUN_TYPES.get(run_type, RunType.MANUAL)
        conf = read_conf(rest[-1])
        run_after = run_after or (date if kind is RunType.MANUAL else end) or date or 0
        row = RunRow(
            key,
            dag_id,
            run_id,
            kind,
            date,
            start,
            end,
            run_after,
            queued_at or started_at or run_after,
            conf or "{}",
        )
        row.reason = None if conf else LOST_CONF
        if state not in RUN_ENDED and kind is RunType.BACKFILL_JOB and self.major == 2:
            row.reason = ABANDONED  # Airflow 2's scheduler would not go on with it either
        if state in RUN_ENDED or row.reason:
            row.state = RunState.SUCCESS if state == "success" else RunState.FAILED
            row.started_at = started_at
            row.ended_at = ended_at or started_at or row.queued_at
        return row

    def _of_runs(self, name: str, page: Page, *columns: str) -> sa.Select[Any]:
        """These columns of the page's rows in a table, and last the run's id."""
        run = self._runs.c
        row = self.table(name).c
        if "dag_run_id" in row:
            return self._select(name, *columns, "dag_run_id").where(row.dag_run_id.between(*page))
        same_run = row.run_id == run.run_id if "run_id" in row else row.execution_date == self._date
        return (
            self._select(name, *columns)
            .add_columns(run.id)
            .where(run.id.between(*page), row.dag_id == run.dag_id, same_run)
        )

    def tasks(self, page: Page) -> tuple[list[TaskRow], list[TaskRow]]:
        """The task instances, and the tries that were under way. One that had not finished is as if cleared."""
        tasks: list[TaskRow] = []
        cut_off: list[TaskRow] = []
        for row, state in self._tries("task_instance", page):
            if row.state is None:
                if state in _UNDER_WAY and row.try_number:
                    cut_off.append(_as_past_try(row.__copy__(), state))
                row.tries_forgiven = row.try_number
                row.started_at = None
                row.ended_at = None
            tasks.append(row)
        return tasks, cut_off

    def past_tries(self, page: Page) -> list[TaskRow]:
        """Return the tasks' earlier tries, which Airflow keeps from 2.10 on."""
        if not self.has_table("task_instance_history"):
            return []
        return [_as_past_try(row, state) for row, state in self._tries("task_instance_history", page)]

    def _tries(self, table: str, page: Page) -> Iterator[tuple[TaskRow, str | None]]:
        columns = (
            "task_id",
            "map_index",
            "try_number",
            "state",
            "start_date",
            "end_date",
            "rendered_map_index",
        )
        for task_id, index, tries, state, start, end, label, run in self.all(
            self._of_runs(table, page, *columns)
        ):
            row = TaskRow(
                run, task_id, index, tries or 0, _FINISHED.get(state), 0, instant(start), instant(end)
            )
            if index >= 0:
                row.label = label and storable(label)
                if state == "removed":
                    row.mark_surplus()
            yield row, state

    def xcoms(self, page: Page) -> Iterator[Any]:
        """Stream each XCom's task id, map index, key, run and stored value, which may be large."""
        query = self._of_runs("xcom", page, "task_id", "map_index", "key")
        query = query.add_columns(self._json(self.table("xcom").c.value)).execution_options(yield_per=16)
        with self._connection.execute(query) as rows:
            yield from rows

    def _read_edges(self, dag_id: str) -> dict[str, list[str]]:
        """What lies directly after each task, in the last version of the DAG that Airflow saw."""
        found = self.table("serialized_dag").c
        query = self._select("serialized_dag", "data_compressed").add_columns(sa.cast(found.data, sa.Text))
        for packed, text in self.all(
            query.where(found.dag_id == dag_id).order_by(found.last_updated.desc()).limit(1)
        ):
            tasks = [
                task.get("__var", task)
                for task in json.loads(zlib.decompress(packed) if packed else text)["dag"]["tasks"]
            ]
            return {
                task["task_id"]: task.get("downstream_task_ids") or task.get("_downstream_task_ids") or []
                for task in tasks
            }
        return {}


def _as_past_try(row: TaskRow, state: str | None) -> TaskRow:
    if row.state is None:
        row.set_state(TaskState.FAILED, f"In Airflow this try was {state or 'cleared'}.")
    return row
