"""`dag_run`, as tasks, callbacks and tests see it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from ..authoring.dag import DAG
from ..authoring.host import Host, current_host, now
from ..model import values
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.instants import to_micros
from ..model.records import RunRow, Slot, TaskRow
from ..model.refusals import refuses
from ..model.requests.attempts import EndOwnRunAs
from ..model.requests.dags import ListDags
from ..model.requests.runs import GetPreviousRun, GetPreviousScheduledRun, GetRun, GetTaskRows
from ..model.requests.steering import AddRun, SetNote, SetRunConf, SetRunState
from ..model.states import RUN_ENDED, RunState, RunType
from ..timetables.base import Bounds, builtin_form
from .attributes import Record, derived
from .engine_calls import ask, blocking_host
from .run_record import UNSAVED, RunRecord
from .searches import as_run, find_instances, micros_of, run_named, runs_with, task_query, tracked
from .stand_ins import dag_named, task_of

if TYPE_CHECKING:
    from .instances import TaskInstance

States = str | Iterable[str | None] | None

_LONGEST_CONF = 1 << 29
"""The most that is sent to the engine, which has a lower limit of its own and explains that."""


@refuses("DagRun")
class DagRun(RunRecord):
    def __init__(
        self,
        dag_id: str | None = None,
        run_id: str | None = None,
        queued_at: datetime | None = None,
        execution_date: datetime | None = None,
        start_date: datetime | None = None,
        external_trigger: bool | None = None,
        conf: Mapping[str, Any] | None = None,
        state: str | None = None,
        run_type: str | None = None,
        dag_hash: object = None,
        creating_job_id: object = None,
        data_interval: tuple[datetime, datetime] | None = None,
        *,
        logical_date: datetime | None = None,
        run_after: datetime | None = None,
        triggered_by: object = None,
        triggering_user_name: object = None,
    ) -> None:
        """A run that is not stored until a session is given it."""
        date = logical_date or execution_date
        start, end = data_interval or (None, None)
        made_at = to_micros(queued_at or now())
        self.dag = dag_named(dag_id or "")
        self.row = RunRow(
            UNSAVED,
            dag_id or "",
            run_id or "",
            RunType(run_type) if run_type else _type_in(run_id or ""),
            micros_of(date),
            micros_of(start),
            micros_of(end),
            run_after=micros_of(run_after or date) or made_at,
            queued_at=made_at,
            conf=conf_as_json(dag_id, conf),
            state=RunState(state or RunState.QUEUED),
            started_at=micros_of(start_date),
        )

    @classmethod
    def from_row(cls, dag: DAG, row: RunRow, host: Host) -> Self:
        run = cls.__new__(cls)
        run.dag = dag
        run.row = row
        run._host = host
        return run

    def instance_of(self, row: TaskRow) -> TaskInstance:
        task = task_of(self.dag, self.dag_id, row.task_id)
        from .instances import TaskInstance  # it imports this module

        return TaskInstance.from_row(task, row, self)

    def following(self) -> Slot | None:
        """The scheduled run after this one, whatever the DAG's dates are."""
        row = self.row
        covered = row.interval_start or row.date, row.interval_end or row.date
        return builtin_form(self.dag.timetable).next_slot(covered, Bounds(None, None, True), row.run_after)

    def get_state(self) -> RunState:
        return self.state

    def get_dag(self) -> DAG:
        return self.dag

    # Its task instances

    task_instances = derived(lambda run: run.get_task_instances())

    def get_task_instances(self, state: States = None, session: object = None) -> list[TaskInstance]:
        wanted = [state] if isinstance(state, str) else list(state or ())
        found = [self.instance_of(row) for row in self.task_rows(None) if not wanted or row.state in wanted]
        return tracked(session, found)

    def get_task_instance(
        self, task_id: str, session: object = None, *, map_index: int = -1
    ) -> TaskInstance | None:
        found = [self.instance_of(row) for row in self.task_rows(task_id) if row.map_index == map_index]
        return next(iter(tracked(session, found)), None)

    def task_rows(self, task_id: str | None) -> list[TaskRow]:
        """The stored rows of one task, or of all. Those of tasks that have left the DAG are left out."""
        if not self.look_up():
            return []
        rows = self.host.ask(GetTaskRows(self.row.key, task_id))
        rows = [row for row in rows if not self.has_code or row.task_id in self.dag.task_dict]
        return sorted(rows, key=lambda row: (row.task_id, row.map_index))

    @staticmethod
    def fetch_task_instances(
        dag_id: str | None = None,
        run_id: str | None = None,
        task_ids: Iterable[str] | None = None,
        state: States = None,
        session: object = None,
    ) -> list[TaskInstance]:
        query = task_query(
            {"dag_id": [dag_id], "run_id": [run_id], "task_id": task_ids, "state": state or None}
        )
        return tracked(session, find_instances(query))

    @staticmethod
    def fetch_task_instance(
        dag_id: str, dag_run_id: str, task_id: str, session: object = None, map_index: int = -1
    ) -> TaskInstance | None:
        run = run_named(dag_id, dag_run_id)
        return run and run.get_task_instance(task_id, session, map_index=map_index)

    def verify_integrity(self, *, session: object = None) -> None:
        """Airflow adds a run's missing task instances here. A run of Tideloop's has those of its DAG at all times."""

    # Other runs

    @staticmethod
    def find(
        dag_id: str | Collection[str] | None = None,
        run_id: str | Collection[str] | None = None,
        execution_date: datetime | Collection[datetime] | None = None,
        state: str | None = None,
        external_trigger: bool | None = None,
        no_backfills: bool = False,
        run_type: str | None = None,
        session: object = None,
        execution_start_date: datetime | None = None,
        execution_end_date: datetime | None = None,
        *,
        logical_date: datetime | Collection[datetime] | None = None,
        logical_start_date: datetime | None = None,
        logical_end_date: datetime | None = None,
    ) -> list[DagRun]:
        """Oldest first."""
        kinds = [
            kind
            for kind in RunType
            if run_type in (None, kind)
            and external_trigger in (None, kind is RunType.MANUAL)
            and not (no_backfills and kind is RunType.BACKFILL_JOB)
        ]
        found = runs_with(
            {
                "dag_id": dag_id,
                "run_id": run_id,
                "logical_date": logical_date or execution_date,
                "state": state,
                "run_type": kinds,
            },
            start=logical_start_date or execution_start_date,
            end=logical_end_date or execution_end_date,
        )
        return tracked(session, found)

    @classmethod
    def find_duplicate(
        cls, dag_id: str, run_id: str, execution_date: datetime | None = None, session: object = None
    ) -> DagRun | None:
        same_date = cls.find(dag_id, execution_date=execution_date) if execution_date else []
        return next(iter(cls.find(dag_id, run_id) or same_date), None)

    @classmethod
    def get_run(cls, session: object, dag_id: str, execution_date: datetime) -> DagRun | None:
        return next(iter(cls.find(dag_id, None, execution_date, external_trigger=False)), None)

    @staticmethod
    def get_latest_runs(session: object = None) -> list[DagRun]:
        return [run for dag in ask(ListDags()) for run in runs_with({"dag_id": dag.dag_id}, latest=1)]

    @staticmethod
    def active_runs_of_dags(
        dag_ids: Iterable[str] | None = None, only_running: bool = False, session: object = None
    ) -> dict[str, int]:
        states = [RunState.RUNNING] if only_running else [RunState.RUNNING, RunState.QUEUED]
        return dict(Counter(run.dag_id for run in runs_with({"dag_id": dag_ids, "state": states})))

    def get_previous_dagrun(
        *given: Any, dag_run: DagRun | None = None, state: str | None = None, session: object = None
    ) -> DagRun | None:
        """Airflow 2.8 made this a static method, so the run comes as `self`, as an argument, or as both."""
        run = dag_run or [each for each in given if isinstance(each, DagRun)][-1]
        state = next((each for each in given if isinstance(each, str)), state)
        if run.row.logical_date is None:
            return None
        row = run.host.ask(GetPreviousRun(run.dag_id, run.row.logical_date, state))
        return row and DagRun.from_row(run.dag, row, run.host)

    @staticmethod
    def get_previous_scheduled_dagrun(dag_run_id: int, session: object = None) -> DagRun | None:
        runs = runs_with({"id": dag_run_id})
        return runs[0].previous_scheduled() if runs else None

    def previous_scheduled(self) -> DagRun | None:
        row = self.host.ask(GetPreviousScheduledRun(self.dag_id, self.row.date))
        return row and as_run(row, self.dag)

    @staticmethod
    def generate_run_id(
        run_type: str,
        execution_date: datetime | None = None,
        *,
        logical_date: datetime | None = None,
        run_after: datetime | None = None,
    ) -> str:
        return f"{run_type}__{(run_after or logical_date or execution_date or now()).isoformat()}"

    # Reading and changing it

    def look_up(self) -> bool:
        """Have a run that code made become the stored one with its id, and return whether there is one."""
        if not self.is_saved and (row := self.host.ask(GetRun(*self.names))):
            self._become(row)
        return self.is_saved

    def refresh_from_db(self, session: object = None) -> None:
        row = self._stored_row()
        self._forget_assigned()
        self._become(row)

    def _stored_row(self) -> RunRow:
        row = self.host.ask(GetRun(self.dag_id, self.run_id))
        if row is None:
            raise AirflowNotFoundException(f"The DAG {self.dag_id!r} has no run {self.run_id!r}.")
        return row

    def update_state(self, session: object = None, execute_callbacks: bool = True) -> tuple[list[Any], None]:
        """An engine judges a run whenever a task ends, so only a test's run has tasks that wait for this."""
        ready = self.host.judge_run(self.row.key, execute_callbacks) if self.look_up() else []
        self.refresh_from_db()
        return [self.instance_of(row) for row in ready], None

    def set_state(self, state: str) -> None:
        """As in Airflow, this changes the object alone, and the run only when a session stores that."""
        if state not in list(RunState):
            raise AirflowBadRequest(f"A run's state must be one of {', '.join(RunState)}, not {state!r}.")
        self.__dict__["state"] = RunState(state)
        if self.host.context is not None:
            self.host.write(
                f"As in Airflow, the run {self.run_id} becomes {state} only when a session stores it: "
                "session.merge(dag_run).\n"
            )

    def store_state(self, state: str) -> None:
        """A task's own run gets the state when that task ends, so that the task is not cut off."""
        if not self.host.ask(EndOwnRunAs(self.dag_id, self.run_id, str(state))):
            ask(SetRunState(*self.names, str(state)))
            self._become(self._stored_row())
        self.row = replace(self.row, state=RunState(state))

    def store(self) -> None:
        """Store what code has assigned, and the run itself if it is new. A session calls this."""
        blocking_host(self.dag)
        if not self.is_saved:
            self._add()
        assigned = self._take_assigned(["state", "conf", "note"])
        if "conf" in assigned:
            ask(SetRunConf(*self.names, values.encode(assigned["conf"], _LONGEST_CONF)))
            self._become(replace(self.row, conf=conf_as_json(self.dag_id, assigned["conf"])))
        if "note" in assigned:
            ask(SetNote(*self.names, assigned["note"] or ""))
        if "state" in assigned:
            self.store_state(assigned["state"])

    def _add(self) -> None:
        wanted = replace(self.row, conf=conf_as_json(self.dag_id, self.conf))
        self._become(ask(AddRun(wanted)))
        if wanted.state is RunState.RUNNING and self.row.state not in RUN_ENDED:
            # It begins as soon as its DAG has room for it.
            self.row = replace(
                self.row, state=wanted.state, started_at=wanted.started_at or current_host().now()
            )

    def _become(self, row: RunRow) -> None:
        self.row = row
        self.__dict__.pop("_conf", None)

    dict = Record.model_dump
    json = Record.model_dump_json


def _type_in(run_id: str) -> RunType:
    return next((kind for kind in RunType if run_id.startswith(f"{kind}__")), RunType.MANUAL)


def conf_as_json(dag_id: str | None, conf: Mapping[str, Any] | str | None) -> str:
    try:
        return json.dumps(json.loads(conf) if conf and isinstance(conf, str) else conf or {}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AirflowBadRequest(f"The conf for the DAG {dag_id!r} must be a JSON object: {error}.") from None
