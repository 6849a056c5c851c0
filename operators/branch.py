"""Tasks that decide which of the tasks after them are skipped."""

from __future__ import annotations

from collections.abc import Iterable
from inspect import iscoroutinefunction
from typing import Any

from ..engine.authoring.host import Context, current_host, then
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import AirflowException, nearest
from .python import Decorated, PythonOperator


def skip_tasks(task_ids: Iterable[str]) -> None:
    """Skip these tasks, in the same commit as the running task's success."""
    host = current_host()
    host.skips = sorted({*(host.skips or ()), *task_ids}) or None


class SkipMixin:
    def skip(self, *arguments: Any, tasks: Iterable[BaseOperator] | None = None, **_: Any) -> None:
        """Airflow's versions differ in what comes before the tasks, and none of it is needed."""
        skip_tasks(task.task_id for task in (arguments[-1] if tasks is None else tasks))

    def skip_all_except(self, ti: Any, branch_task_ids: Any) -> None:
        task: BaseOperator = ti.task
        follow = _chosen(task, branch_task_ids)
        # A direct child that also lies below a chosen task is a join, and waits for its turn.
        for task_id in list(follow):
            follow |= task.dag.get_task(task_id).get_flat_relative_ids()
        skip_tasks(task.get_direct_relative_ids() - follow)

    def do_branch(self, context: Context, branches_to_execute: Any) -> Any:
        self.skip_all_except(context["ti"], branches_to_execute)
        return branches_to_execute


def _chosen(task: BaseOperator, choice: Any) -> set[str]:
    dag, chosen = task.dag, set[str]()
    is_several = hasattr(choice, "__iter__") and not isinstance(choice, str)
    names: Any = choice if is_several else [] if choice is None else [choice]
    for name in names:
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

    def choose_branch(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define choose_branch(self, context).")

    @property
    def tl_is_async(self) -> bool:
        return iscoroutinefunction(self.choose_branch) or super().tl_is_async

    def execute(self, context: Context) -> Any:
        return then(self.choose_branch(context), lambda choice: self.do_branch(context, choice))


class BranchPythonOperator(PythonOperator, SkipMixin):
    def execute(self, context: Context) -> Any:
        return then(super().execute(context), lambda choice: self.do_branch(context, choice))


class ShortCircuitOperator(PythonOperator, SkipMixin):
    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def execute(self, context: Context) -> Any:
        return then(super().execute(context), self._tl_decide)

    def _tl_decide(self, condition: Any) -> Any:
        if not condition:
            after = (
                self.get_flat_relatives() if self.ignore_downstream_trigger_rules else self.downstream_list
            )
            skip_tasks(task.task_id for task in after if not task.is_teardown)
        return condition


class DecoratedBranchOperator(Decorated, BranchPythonOperator):
    custom_operator_name = "@task.branch"


class DecoratedShortCircuitOperator(Decorated, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"
