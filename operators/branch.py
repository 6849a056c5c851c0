"""Tasks that decide which of the tasks after them are skipped."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from ..engine.authoring.host import Context, current_host, then
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import AirflowException, nearest
from .python import Decorated, PythonOperator

XCOM_SKIPMIXIN_KEY = "skipmixin_key"
XCOM_SKIPMIXIN_SKIPPED = "skipped"
XCOM_SKIPMIXIN_FOLLOWED = "followed"


def skip_tasks(task_ids: Iterable[str], run: Any = None) -> None:
    """Skip these tasks, in the same commit as the running task's success. A test has no attempt, and names the run."""
    current_host().skip(task_ids, run)


def _leave_record(verdict: str, task_ids: Iterable[str]) -> None:
    """Push the XCom in which Airflow keeps a branch's decision. Nothing here reads it, but DAGs do."""
    context = current_host().context
    if context is not None and context["dag"].tl_dialect.airflow:
        context["ti"].xcom_push(key=XCOM_SKIPMIXIN_KEY, value={verdict: sorted(task_ids)})


class SkipMixin:
    def skip(self, *arguments: Any, tasks: Iterable[Any] | None = None, **named: Any) -> None:
        """Skip the tasks. Airflow 2 takes `(dag_run, execution_date, tasks, map_index)`, and 3 `(ti, tasks)`."""
        if tasks is None:
            tasks = arguments[min(2, len(arguments) - 1)]
        task_ids = [task.task_id for task in tasks or () if isinstance(task, BaseOperator)]
        if task_ids:
            first = arguments[0] if arguments else named.get("dag_run") or named.get("ti")
            skip_tasks(task_ids, getattr(first, "dag_run", first))
            _leave_record(XCOM_SKIPMIXIN_SKIPPED, task_ids)

    def skip_all_except(self, ti: Any, branch_task_ids: str | Iterable[str] | None) -> None:
        """Skip the task's children, but for the chosen ones and the joins that lie below those."""
        task: BaseOperator = ti.task
        chosen = _task_ids(task, branch_task_ids)
        followed = chosen.union(*(task.dag.get_task(task_id).get_flat_relative_ids() for task_id in chosen))
        children = task.get_direct_relative_ids()
        if children:
            skip_tasks(children - followed, ti.dag_run)
            _leave_record(XCOM_SKIPMIXIN_FOLLOWED, children & followed)

    def do_branch(self, context: Context, branches_to_execute: str | Iterable[str] | None) -> Any:
        """Follow the chosen tasks and groups, and return the choice."""
        ti = context["ti"]
        self.skip_all_except(ti, _task_ids(ti.task, branches_to_execute))
        return branches_to_execute


def _task_ids(task: BaseOperator, choice: Any) -> set[str]:
    """The tasks that a choice names. A group stands for its first tasks."""
    if choice is None:
        return set()
    dag = task.dag
    is_several = hasattr(choice, "__iter__") and not isinstance(choice, str)
    chosen: set[str] = set()
    for name in choice if is_several else [choice]:
        if not isinstance(name, str):
            raise AirflowException(
                f"The branch {task.task_id!r} must return a task id, a list of them or None, not {choice!r}."
            )
        if name in dag.task_group_dict:
            chosen.update(root.task_id for root in dag.task_group_dict[name].roots)
        elif name in dag.task_dict:
            chosen.add(name)
        else:
            hint = (
                nearest(name, task.downstream_task_ids) or f" Choose from {sorted(task.downstream_task_ids)}."
            )
            raise AirflowException(
                f"The branch {task.task_id!r} chose {name!r}, which is no task of its DAG.{hint}"
            )
    return chosen


class BaseBranchOperator(BaseOperator, SkipMixin):
    """Subclass this and write `choose_branch`."""

    inherits_from_skipmixin = True

    def choose_branch(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define choose_branch(self, context).")

    @property
    def tl_is_async(self) -> bool:
        return iscoroutinefunction(self.choose_branch) or super().tl_is_async

    def execute(self, context: Context) -> Any:
        choice = self.choose_branch(context)
        return self.tl_result_of(then(choice, partial(self.do_branch, context)))


class BranchPythonOperator(PythonOperator, BaseBranchOperator):
    def choose_branch(self, context: Context) -> Any:
        return PythonOperator.execute(self, context)

    def execute(self, context: Context) -> Any:
        return BaseBranchOperator.execute(self, context)


class ShortCircuitOperator(PythonOperator, SkipMixin):
    inherits_from_skipmixin = True

    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def execute(self, context: Context) -> Any:
        condition = super().execute(context)
        return self.tl_result_of(then(condition, partial(self._tl_decide, context)))

    def _tl_decide(self, context: Context, condition: Any) -> Any:
        if not condition and self.downstream_task_ids:
            after = (
                self.get_flat_relatives() if self.ignore_downstream_trigger_rules else self.downstream_list
            )
            tasks = [task for task in after if not task.is_teardown]
            if self.dag.tl_dialect.airflow == 3:
                self.skip(ti=context["ti"], tasks=tasks)
            else:
                date = context.get("logical_date")
                index = context["ti"].map_index
                self.skip(dag_run=context["dag_run"], execution_date=date, tasks=tasks, map_index=index)
        return condition


class DecoratedBranchOperator(Decorated, BranchPythonOperator):
    custom_operator_name = "@task.branch"
    tl_airflow_class = "_BranchPythonDecoratedOperator"


class DecoratedShortCircuitOperator(Decorated, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"
    tl_airflow_class = "_ShortCircuitDecoratedOperator"
