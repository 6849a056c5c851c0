"""`with setup_or_teardown:`, which puts the tasks of its block between the two."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Self

from ..model.errors import DefinitionError
from .edges import Linkable, cross_downstream


class Block:
    def __init__(self, ends: Iterable[Linkable]) -> None:
        tasks = [task for end in ends for task in end.roots]
        if not tasks or not all(task.is_setup or task.is_teardown for task in tasks):
            raise DefinitionError(f"Only setup and teardown tasks can open a `with` block, not {tasks!r}.")
        family = [
            other for task in tasks for other in (task, *task.get_direct_relatives(upstream=task.is_teardown))
        ]
        self._setups = [task for task in family if task.is_setup]
        self._teardowns = [task for task in family if task.is_teardown]
        self._dag, self._added = tasks[0].dag, list[Linkable]()
        self._before = len(self._dag.task_dict)

    def add_task(self, task: Linkable) -> None:
        """Take in a task that was made outside the block."""
        self._added.append(task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        members = dict(islice(self._dag.task_dict.items(), self._before, None))
        members |= {task.task_id: task for added in self._added for task in added.roots}
        cross_downstream(
            self._setups, [task for task in members.values() if task.upstream_task_ids.isdisjoint(members)]
        )
        last = [task for task in members.values() if task.downstream_task_ids.isdisjoint(members)]
        cross_downstream(last, self._teardowns)
