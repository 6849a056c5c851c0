"""`ti`, as tasks, callbacks and tests see it."""

from __future__ import annotations

from dataclasses import replace as with_fields
from datetime import datetime
from typing import Any, Self

from msgspec.structs import replace

from ..authoring.host import Context, current_host, drive
from ..authoring.operator import BaseOperator
from ..model.errors import AirflowNotFoundException
from ..model.instants import maybe_micros, maybe_pendulum, to_micros
from ..model.records import TaskRow
from ..model.refusals import refuses
from ..model.requests.attempts import EndOwnTaskAs
from ..model.requests.runs import CountTasks
from ..model.requests.steering import SetNote, SetTaskState
from ..model.states import RunState, TaskState
from .attributes import Record
from .context import TaskContext
from .engine_calls import ask, blocking_host
from .instance_xcoms import InstanceXComs
from .runs import DagRun
from .searches import find_instances, runs_with, task_query
from .state_queries import StateQueries
from .task_record import TaskInstanceKey

__all__ = ["DagRun", "TaskInstance", "TaskInstanceKey"]

_RUN_OPTIONS = (
    *("verbose", "ignore_all_deps", "ignore_depends_on_past", "wait_for_past_depends_before_skipping"),
    *("ignore_task_deps", "ignore_ti_state", "mark_success", "test_mode", "job_id", "pool", "session"),
    "raise_on_defer",
)


@refuses("TaskInstance")
class TaskInstance(InstanceXComs, StateQueries):
    """Airflow 2's TaskInstance and Airflow 3's RuntimeTaskInstance in one."""

    def __init__(
        self,
        task: BaseOperator,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        state: str | None = None,
        map_index: int = -1,
        dag_version_id: object = None,
    ) -> None:
        """As in Airflow, it has what is stored only after `refresh_from_db`."""
        run = DagRun(task.dag_id, run_id, execution_date=execution_date)
        run.dag = task.get_dag() or run.dag
        if run_id is None and execution_date is not None:
            found = runs_with({"dag_id": task.dag_id, "logical_date": execution_date}, dag=task.get_dag())
            if not found:
                raise AirflowNotFoundException(f"The DAG {task.dag_id!r} has no run at {execution_date}.")
            run = found[0]
        self.task = task
        self.row = TaskRow(run.row.key, task.task_id, map_index, state=TaskState(state) if state else None)
        self.dag_run = run

    @classmethod
    def from_row(cls, task: BaseOperator, row: TaskRow, dag_run: DagRun) -> Self:
        ti = cls.__new__(cls)
        ti.task = task
        ti.row = row
        ti.dag_run = dag_run
        return ti

    @staticmethod
    def get_task_instance(
        dag_id: str,
        run_id: str,
        task_id: str,
        map_index: int,
        lock_for_update: bool = False,
        session: object = None,
    ) -> TaskInstance | None:
        return DagRun.fetch_task_instance(dag_id, run_id, task_id, session, map_index)

    def get_dagrun(self, session: object = None) -> DagRun:
        self.dag_run.look_up()
        return self.dag_run

    # Its context

    def get_template_context(self, session: object = None, ignore_param_exceptions: bool = True) -> Context:
        own = self.dag_run.host.context
        if own is not None and own.get("ti") is self:
            return own
        run = self.get_dagrun()
        if not run.has_code:
            run.dag = self.task.dag
        return TaskContext(self)

    def render_templates(self, context: Context | None = None, jinja_env: Any = None) -> BaseOperator:
        """Render the task's templated fields in place, and return the task as it was before any expansion."""
        original = self.task
        context = context or self.get_template_context()
        if original.tl_expansion is not None and original.tl_given_data is None:
            self.task = original.prepare_for_execution()
            from .run import prepare  # it imports this module

            prepare(TaskContext(self))
        else:
            original.render_template_fields(context, jinja_env)
        return original

    def get_rendered_template_fields(self, session: object = None) -> None:
        if self.get_template_context() is not self.dag_run.host.context:  # a running task is rendered already
            self.render_templates()

    def overwrite_params_with_dag_run_conf(self, params: Context, dag_run: DagRun | None) -> None:
        params.update(dag_run.conf if dag_run else {})

    def email_alert(self, exception: BaseException | str | None, task: BaseOperator) -> None:
        context = {**self.get_template_context(), "exception": exception, "task": task}
        from .mail.alerts import alert  # most tasks send none

        drive(blocking_host().resolve(alert(context)))

    def get_first_reschedule_date(self, context: Context) -> datetime | None:
        return self.start_date if context.get("task_reschedule_count") else None

    # Its neighbours

    def get_previous_dagrun(self, state: str | None = None, session: object = None) -> DagRun | None:
        """Under Airflow 2, a DAG that catches up passes over manual runs, unless a state is asked for."""
        run = self.get_dagrun()
        is_by_schedule = run.has_code and run.dag.catchup and run.dag.timetable.can_be_scheduled
        if state is None and is_by_schedule and run.dag.tl_dialect.airflow == 2:
            return run.previous_scheduled()
        return run.get_previous_dagrun(state=state)

    def get_previous_ti(
        self,
        state: str | None = None,
        logical_date: datetime | None = None,
        map_index: int = -1,
        session: object = None,
    ) -> TaskInstance | None:
        """Under Airflow 3 `state` is that of the task instance, and otherwise that of its run."""
        if self.dag_run.dag.tl_dialect.airflow != 3:
            run = self.get_previous_dagrun(state)
            return run and run.get_task_instance(self.task_id, map_index=self.map_index)
        query = task_query(
            {"dag_id": self.dag_id, "task_id": self.task_id, "map_index": map_index, "state": state}
        )
        if before := logical_date or self.logical_date:
            query = query.also("logical_date", "<", to_micros(before))
        latest = with_fields(query.sorted_by("logical_date", "desc"), limit=1)
        return next(iter(find_instances(latest, self.dag_run.dag)), None)

    def get_previous_execution_date(
        self, state: str | None = None, session: object = None
    ) -> datetime | None:
        previous = self.get_previous_ti(state)
        return previous and maybe_pendulum(maybe_micros(previous.logical_date))

    def get_previous_start_date(self, state: str | None = None, session: object = None) -> datetime | None:
        previous = self.get_previous_ti(state)
        return previous and maybe_pendulum(previous.row.started_at)

    previous_ti = property(lambda ti: ti.get_previous_ti())
    previous_ti_success = property(lambda ti: ti.get_previous_ti(RunState.SUCCESS))
    previous_start_date_success = property(lambda ti: ti.get_previous_start_date(RunState.SUCCESS))

    def are_dependents_done(self, session: object = None) -> bool:
        rows = [row for name in self.task.downstream_task_ids for row in self.dag_run.task_rows(name)]
        return all(row.state in (TaskState.SUCCESS, TaskState.SKIPPED) for row in rows)

    def get_num_running_task_instances(self, session: object = None, same_dagrun: bool = False) -> int:
        run_id = self.run_id if same_dagrun else None
        query = task_query(
            {"dag_id": self.dag_id, "task_id": self.task_id, "run_id": run_id, "state": TaskState.RUNNING}
        )
        return ask(CountTasks(query))

    def get_relevant_upstream_map_indexes(
        self, upstream: BaseOperator, ti_count: int | None, session: object = None
    ) -> int | None:
        """Its own index, for a task of its mapped group; and else None, which stands for all."""
        group = self.task.tl_mapped_by
        is_sibling = group is not None and upstream.tl_mapped_by == group
        return self.map_index if is_sibling and self.map_index >= 0 else None

    # Reading and changing it

    def current_state(self, session: object = None) -> TaskState | None:
        row = self.stored_row()
        return row and row.state

    def refresh_from_db(self, session: object = None, lock_for_update: bool = False) -> None:
        row = self.stored_row() or replace(self.row, state=None)
        self._forget_assigned()
        self.row = row

    def refresh_from_task(self, task: BaseOperator, pool_override: str | None = None) -> None:
        self.task = task
        if pool_override is not None:
            self.__dict__["pool"] = pool_override

    def set_duration(self) -> None:
        if self.start_date and self.end_date:
            self.__dict__["duration"] = (self.end_date - self.start_date).total_seconds()

    def set_state(self, state: str | None, session: object = None) -> bool:
        """Return whether it had another state. A running task that sets its own gets that when it ends."""
        run = self.dag_run
        state = state and str(state)
        had_another = self.state != state
        if not run.look_up():
            self.row = replace(self.row, state=TaskState(state) if state else None)
            self.__dict__.pop("state", None)
        elif run.host.ask(EndOwnTaskAs(run.dag_id, run.run_id, self.task_id, self.map_index, state)):
            self.__dict__["state"] = TaskState(state)
        else:
            blocking_host(run.dag)
            had_another = ask(SetTaskState(*run.names, self.task_id, self.map_index, state))
            self.row = self.stored_row() or self.row
            self.__dict__.pop("state", None)
        return had_another

    def error(self, session: object = None) -> None:
        self.set_state(TaskState.FAILED)

    def take_cleared(self) -> None:
        """Show that it has just been cleared."""
        self._forget_assigned()
        self.row = TaskRow(
            self.row.run, self.task_id, self.map_index, self.try_number, tries_forgiven=self.try_number
        )

    def store(self) -> None:
        """Store what code has assigned. A session calls this."""
        assigned = self._take_assigned(["state", "note"])
        if "note" in assigned:
            ask(SetNote(*self.dag_run.names, assigned["note"] or "", self.task_id, self.map_index))
        if "state" in assigned:
            self.set_state(assigned["state"])

    @staticmethod
    def save_to_db(ti: TaskInstance, session: object = None, refresh_dag: bool = True) -> None:
        ti.store()

    # Running it in a test

    def run(self, *in_order: Any, **options: Any) -> None:
        options.update(zip(_RUN_OPTIONS, in_order, strict=False))
        options.pop("verbose", None)
        current_host().run_task(self, **options)

    def are_dependencies_met(
        self, dep_context: object = None, session: object = None, verbose: bool = False
    ) -> bool:
        return current_host().may_run(self)

    def dry_run(self) -> None:
        self.task = self.task.prepare_for_execution()
        self.render_templates()
        self.task.dry_run()

    def _run_raw_task(self, **options: Any) -> None:
        current_host().run_task(self, is_raw=True, **options)

    dict = Record.model_dump
    json = Record.model_dump_json
