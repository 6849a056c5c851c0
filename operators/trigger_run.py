"""Tasks that start a run of another DAG, and may wait for its end."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from ..engine.authoring.arguments import NOTSET, Checker, NoEffect
from ..engine.authoring.dag import DAG
from ..engine.authoring.defaults import configured
from ..engine.authoring.host import Context, current_host, now
from ..engine.authoring.links import TriggerDagRunLink
from ..engine.authoring.operator import BaseOperator
from ..engine.execution.other_runs import find_runs, start_run
from ..engine.model.errors import (
    AirflowException,
    AirflowSkipException,
    AlreadyExists,
    DefinitionError,
    TaskDeferralTimeout,
    storable,
)
from ..engine.model.instants import maybe_micros, to_datetime
from ..engine.model.lookup import by_name
from ..engine.model.refusals import refuses
from ..engine.model.requests.runs import GetStates
from ..engine.model.states import RUN_ENDED, RunState, TaskState
from .branch import skip_tasks
from .dates import read_moment

if TYPE_CHECKING:
    from ..engine.authoring.task_types import OperatorArguments

_RUN_ID = "trigger_run_id"
_LONGEST_PAUSE = 0.25


class _WaitsForRun(BaseOperator):
    deferrable = False

    def tl_wait_for(
        self,
        context: Context,
        dag_id: str,
        run_id: str,
        states: Collection[str],
        timeout: float | None = None,
    ) -> None:
        """Deferring makes the wait free, but would drop what follows a call of `execute`, and repeat its hooks."""
        runs_code = self.tl_is_overridden("execute") or self.tl_is_overridden("pre_execute")
        is_plain = context["ti"].task is self and not (
            runs_code or self.tl_pre_execute_hook or self.on_execute_callback
        )
        if is_plain or self.deferrable:
            trigger = by_name("sensors.triggers:DagStateTrigger")(dag_id, list(states), run_ids=[run_id])
            self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)
        began = time.monotonic()
        while _state_of(dag_id, run_id) not in states:
            if timeout is not None and time.monotonic() - began > timeout:
                raise TaskDeferralTimeout(f"The run {run_id!r} of the DAG {dag_id!r} did not end in time.")
            time.sleep(_LONGEST_PAUSE)
        self.tl_judge(run_id)

    def execute_complete(self, context: Context, event: Any = None, session: object = None, **_: Any) -> None:
        arguments = event[1]
        self.tl_judge(arguments["run_ids"][0])

    def tl_judge(self, run_id: str) -> None:
        """Raise if the run has not ended as it should."""
        raise NotImplementedError


def _moment(name: str, given: Any) -> datetime | None:
    return None if given is NOTSET or not given else read_moment(name, given)


def _state_of(dag_id: str, run_id: str) -> str | None:
    return current_host().ask(GetStates(dag_id, [run_id]))[0]


@refuses("TriggerDagRunOperator")
class TriggerDagRunOperator(_WaitsForRun):
    external_id_key = _RUN_ID
    deferrable: bool = configured("default_deferrable")
    template_fields_renderers: ClassVar = {"conf": "py"}
    template_fields = (
        "trigger_dag_id",
        "trigger_run_id",
        "logical_date",
        "conf",
        "wait_for_completion",
        "skip_when_already_exists",
    )
    ui_color = "#ffefeb"
    operator_extra_links = (TriggerDagRunLink(),)

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: Any = None,
        logical_date: Any = NOTSET,
        execution_date: datetime | str | None = None,
        reset_dag_run: bool = False,
        wait_for_completion: bool = False,
        poke_interval: float = 60,
        allowed_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        skip_when_already_exists: bool = False,
        fail_when_dag_is_paused: bool = False,
        deferrable: bool | None = None,
        durable: bool | None = None,
        python_callable: Any = None,
        run_after: Any = NOTSET,
        note: str | None = None,
        openlineage_inject_parent_info: NoEffect[bool] = True,
        **kwargs: Unpack[OperatorArguments],
    ) -> None:
        """The run's end wakes the task, so `poke_interval` has nothing to set."""
        super().__init__(**kwargs)
        check = Checker(f"The task {self.task_id!r}")
        self.run_after = run_after
        self.trigger_dag_id = trigger_dag_id
        self.trigger_run_id = trigger_run_id
        self.conf = conf
        self.logical_date = execution_date or logical_date
        self.note = note
        self.reset_dag_run = reset_dag_run
        self.skip_when_already_exists = skip_when_already_exists
        self.wait_for_completion = wait_for_completion
        self.durable = durable
        if deferrable is not None:
            self.deferrable = deferrable
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        self.python_callable = python_callable
        self.poke_interval = poke_interval
        self.openlineage_inject_parent_info = openlineage_inject_parent_info
        self.allowed_states = [
            check.choice("allowed_states", s, RunState) for s in allowed_states or ["success"]
        ]
        failed = ["failed"] if failed_states is None else failed_states
        self.failed_states = [check.choice("failed_states", state, RunState) for state in failed]

    def execute(self, context: Context) -> None:
        if (
            self.python_callable is not None
        ):  # Airflow 1.10: it fills in the order, or returns nothing to decline
            order = self.python_callable(context, DagRunOrder(f"trig__{now().isoformat()}"))
            if not order:
                return
            self.trigger_run_id = order.run_id
            self.conf = order.payload
        self.trigger_run_id = run_id = self._tl_trigger(context)
        context["ti"].xcom_push(_RUN_ID, run_id)
        if self.wait_for_completion:
            self.tl_wait_for(context, self.trigger_dag_id, run_id, self.allowed_states + self.failed_states)

    def tl_judge(self, run_id: str) -> None:
        if (state := _state_of(self.trigger_dag_id, run_id)) in self.failed_states:
            raise AirflowException(f"The run {run_id!r} of the DAG {self.trigger_dag_id!r} ended in {state}.")

    def _tl_trigger(self, context: Context) -> str:
        ti = context["ti"]
        dag = context.get("dag") or self.get_dag()
        is_second = dag is None or dag.tl_dialect.airflow == 2
        due = _moment("run_after", self.run_after)
        date = _moment("logical_date", self.logical_date)
        if due is None and (self.logical_date is NOTSET or (self.logical_date is None and is_second)):
            date = now()
        run_id = str(
            self.trigger_run_id
            or f"manual__{to_datetime(maybe_micros(date or due or now()) or 0).isoformat()}"
        )
        if not is_second if self.durable is None else self.durable:
            # A retry takes up the run of the try before. A clear starts afresh.
            store = context["task_state_store"]
            key = f"{_RUN_ID}:{self.trigger_dag_id}:{ti.row.tries_forgiven}"
            if self._tl_can_take_up(earlier := store.get(key), run_id):
                return earlier
            if self.reset_dag_run or _state_of(self.trigger_dag_id, run_id) is None:
                store.set(key, run_id)
        try:
            run = start_run(
                self.trigger_dag_id,
                self.conf,
                run_id=run_id,
                logical_date=maybe_micros(date),
                run_after=maybe_micros(due),
                resets=bool(self.reset_dag_run),
                refuses_paused=bool(self.fail_when_dag_is_paused),
                is_awaited=bool(self.wait_for_completion),
                note=storable(str(self.note)) if self.note else None,
            )
        except AlreadyExists as error:
            if self.skip_when_already_exists:
                raise AirflowSkipException(str(error)) from None
            error.add_note("Or give the task reset_dag_run=True, or skip_when_already_exists=True.")
            raise
        if is_second and run.logical_date is not None:
            ti.xcom_push("trigger_logical_date_iso", run.logical_date.isoformat())
        return run.run_id

    def _tl_can_take_up(self, earlier: str | None, run_id: str) -> bool:
        if earlier is None or (self.reset_dag_run and earlier == run_id):
            return False
        state = _state_of(self.trigger_dag_id, earlier)
        return state is not None and not (self.wait_for_completion and state in self.failed_states)


class DagRunOrder:
    def __init__(self, run_id: str | None = None, payload: Any = None) -> None:
        self.run_id = run_id
        self.payload = payload


class SkippedStatePropagationOptions(Enum):
    ALL_LEAVES = "all_leaves"
    ANY_LEAF = "any_leaf"


class SubDagOperator(_WaitsForRun):
    """Runs its `subdag` with this run's dates. A retry runs again what failed in it."""

    ui_color = "#555"
    ui_fgcolor = "#fff"

    def __init__(
        self,
        *,
        subdag: DAG,
        conf: dict[str, Any] | None = None,
        propagate_skipped_state: SkippedStatePropagationOptions | None = None,
        timeout: timedelta | float = timedelta(days=7),
        soft_fail: bool = False,
        poke_interval: timedelta | float = 60,
        mode: str = "poke",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if subdag.dag_id != (wanted := f"{self.dag.dag_id}.{self.task_id.rpartition('.')[2]}"):
            raise DefinitionError(f"The SubDAG {subdag.dag_id!r} must have the id {wanted!r}.")
        self.subdag = self._tl_own = subdag
        subdag.parent_dag = self.dag
        self.conf = conf
        self.propagate_skipped_state = propagate_skipped_state
        self.soft_fail = soft_fail
        self.timeout = Checker(f"The task {self.task_id!r}").duration("timeout", timeout).total_seconds()

    def execute(self, context: Context) -> None:
        run = start_run(self._tl_own.dag_id, self.conf, is_subdag=True, is_awaited=True)
        self.tl_wait_for(context, run.dag_id, run.run_id, RUN_ENDED, self.timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            if self.soft_fail:
                raise AirflowSkipException("The SubDAG did not end within the timeout.") from None
            raise

    def tl_judge(self, run_id: str) -> None:
        [run] = find_runs(self._tl_own.dag_id, run_id)
        if run.state != RunState.SUCCESS:
            failed = ", ".join(ti.task_id for ti in run.get_task_instances(TaskState.FAILED))
            raise AirflowException(f"The SubDAG {run.dag_id!r} failed, in {failed or 'none of its tasks'}.")
        if (option := self.propagate_skipped_state) is not None:
            leaves = {task.task_id for task in self._tl_own.leaves}
            skipped = [
                ti.state == TaskState.SKIPPED for ti in run.get_task_instances() if ti.task_id in leaves
            ]
            if (any if option is SkippedStatePropagationOptions.ANY_LEAF else all)(skipped):
                skip_tasks(self.downstream_task_ids)
