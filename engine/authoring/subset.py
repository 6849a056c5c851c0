"""`dag.partial_subset`: a copy of a DAG that has only some of its tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from .dag import DAG
    from .operator import BaseOperator

D = TypeVar("D", bound="DAG")
TaskIds = str | re.Pattern[str] | Iterable[str]


def matching(dag: DAG, wanted: TaskIds) -> list[BaseOperator]:
    """Find the tasks that are named.

    A text is a regular expression in Airflow 2, and a part of the id in Airflow 3.
    """
    if isinstance(wanted, str) and dag.tl_dialect.airflow == 3:
        wanted = re.escape(wanted)
    if isinstance(wanted, str | re.Pattern):
        return [task for task in dag.tasks if re.search(wanted, task.task_id)]
    task_ids = set(wanted)
    return [task for task in dag.tasks if task.task_id in task_ids]


def with_relatives(
    tasks: list[BaseOperator], downstream: bool, upstream: bool, depth: int | None
) -> set[BaseOperator]:
    """The tasks, their relatives, and the setups and teardowns that any of those need."""
    below = {each for task in tasks if downstream for each in task.get_flat_relatives(depth=depth)}
    found = {*tasks, *below}
    for task in below.union(() if upstream else tasks):
        if not (task.is_setup or task.is_teardown):
            found.update(task.get_upstreams_only_setups_and_teardowns())
    for task in tasks:
        if upstream:
            found.update(task.get_upstreams_follow_setups(depth))
        if task.is_setup and not downstream:
            found.update(child for child in task.downstream_list if child.is_teardown)
    return found


def copy_with_only(dag: D, task_ids: set[str]) -> D:
    twin = deepcopy(dag)
    twin.task_dict = {task_id: task for task_id, task in twin.task_dict.items() if task_id in task_ids}
    groups = {name: group for name, group in twin.task_group_dict.items() if task_ids & _ids(group)}
    twin.task_group_dict = groups
    for group in (twin.task_group, *groups.values()):
        group.children = {
            name: child for name, child in group.children.items() if name in task_ids or name in groups
        }
        group.upstream_group_ids.intersection_update(groups)
        group.downstream_group_ids.intersection_update(groups)
    for node in (*twin.tasks, *groups.values()):
        node.upstream_task_ids &= task_ids
        node.downstream_task_ids &= task_ids
    twin.partial = len(twin.task_dict) < len(dag.task_dict)
    return twin


def _ids(tasks: Iterable[BaseOperator]) -> set[str]:
    return {task.task_id for task in tasks}
