"""The DAG and group that a `with` block has opened, and what a loader wants to know about them."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .dag import DAG
    from .task_group import TaskGroup

OPEN_GROUPS: ContextVar[tuple[TaskGroup, ...]] = ContextVar("tideloop_open_groups", default=())
"""Innermost last. An open DAG is there as its root group."""

DECLARED: ContextVar[list[DAG] | None] = ContextVar("tideloop_declared", default=None)
"""Set by a loader, to collect the DAGs that a file does not keep in a variable."""


def place(dag: DAG | None, group: TaskGroup | None) -> TaskGroup | None:
    """The group that a new task or group belongs in, given its `dag=` and `task_group=` arguments."""
    if group is not None:
        return group
    for candidate in reversed(OPEN_GROUPS.get()):
        if dag is None or candidate.dag is dag:
            return candidate
    return None if dag is None else dag.task_group
