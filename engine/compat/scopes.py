"""Airflow's ways to ask which DAG, group or task is current, and to say so without a `with` block."""

from collections.abc import Generator
from contextlib import contextmanager

from ..authoring.dag import DAG
from ..authoring.host import Context, current_host
from ..authoring.scope import OPEN_GROUPS, place
from ..authoring.task_group import TaskGroup


class DagContext:
    @staticmethod
    def get_current() -> DAG | None:
        group = place(None, None)
        return None if group is None else group.dag

    @staticmethod
    def push(dag: DAG) -> None:
        dag.__enter__()

    @staticmethod
    def pop() -> DAG:
        dag = OPEN_GROUPS.get()[-1].dag
        dag.__exit__(None, None, None)
        return dag

    get_current_dag = get_current
    push_context_managed_dag = push
    pop_context_managed_dag = pop


class TaskGroupContext:
    @staticmethod
    def get_current(dag: DAG | None = None) -> TaskGroup | None:
        return place(dag, None)

    @staticmethod
    def push(task_group: TaskGroup) -> None:
        task_group.__enter__()

    @staticmethod
    def pop() -> TaskGroup:
        group = OPEN_GROUPS.get()[-1]
        group.__exit__(None, None, None)
        return group

    get_current_task_group = get_current
    push_context_managed_task_group = push
    pop_context_managed_task_group = pop


@contextmanager
def set_current_context(context: Context) -> Generator[Context]:
    """Within the block, `get_current_context()` gives this one."""
    host = current_host()
    outer = host.context
    host.context = context
    try:
        yield context
    finally:
        host.context = outer
