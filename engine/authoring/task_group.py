"""Groups of tasks, which prefix their members' ids and are linked as a whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from ..model.errors import DefinitionError, DuplicateTaskIdFound
from .arguments import Checker
from .edges import Linkable
from .scope import OPEN_GROUPS, place

if TYPE_CHECKING:
    from .dag import DAG
    from .expansions import Expansion
    from .operator import BaseOperator


class TaskGroup(Linkable):
    tl_expansion: Expansion | None = None
    tl_mapped_by: str | None = None
    """The id of the mapped group that it is, or is in."""

    def __init__(
        self,
        group_id: str | None,
        prefix_group_id: bool = True,
        parent_group: TaskGroup | None = None,
        dag: DAG | None = None,
        default_args: dict[str, Any] | None = None,
        tooltip: str = "",
        ui_color: str = "CornflowerBlue",
        ui_fgcolor: str = "#000",
        add_suffix_on_collision: bool = False,
        group_display_name: str = "",
    ) -> None:
        self.prefix_group_id = prefix_group_id
        self.default_args = dict(default_args or {})
        self.tooltip, self.ui_color, self.ui_fgcolor = tooltip, ui_color, ui_fgcolor
        self.label = group_display_name or group_id
        self.children: dict[str, BaseOperator | TaskGroup] = {}
        self.group_id: str | None = None
        self.parent_group: TaskGroup | None = None
        self._upstream: list[BaseOperator] = []
        if group_id is None and dag is not None:  # the DAG's root group
            self.dag: DAG = dag
            return
        if (parent := place(dag, parent_group)) is None:
            raise DefinitionError(
                f"The TaskGroup {group_id!r} is outside any DAG. Pass dag=, or use `with DAG(...)`."
            )
        self.dag, self.parent_group, self.tl_mapped_by = parent.dag, parent, parent.tl_mapped_by
        name = Checker("A TaskGroup").identifier("group_id", group_id)
        self.group_id = parent.child_id(parent.free_name(name) if add_suffix_on_collision else name)
        parent.claim(self.group_id, self)
        self.dag.task_group_dict[self.group_id] = self

    def child_id(self, label: str) -> str:
        return f"{self.group_id}.{label}" if self.prefix_group_id and self.group_id else label

    def free_name(self, name: str) -> str:
        """`name`, or if a member has it, `name__1`, `name__2` and so on."""
        if not self._is_taken(self.child_id(name)):
            return name
        stem = re.sub(r"__\d+$", "", name)
        suffixes, key = self.dag.last_suffixes, self.child_id(stem)
        while True:
            suffixes[key] = suffixes.get(key, 0) + 1
            if not self._is_taken(f"{key}__{suffixes[key]}"):
                return f"{stem}__{suffixes[key]}"

    def _is_taken(self, full_id: str) -> bool:
        return full_id in self.dag.task_dict or full_id in self.dag.task_group_dict

    def claim(self, full_id: str, member: BaseOperator | TaskGroup) -> None:
        if self._is_taken(full_id):
            raise DuplicateTaskIdFound(
                f"The id {full_id!r} is used twice in the DAG {self.dag.dag_id!r}. Give each task and group its own."
            )
        self.children[full_id] = member

    def inherited_args(self) -> dict[str, Any]:
        outer = self.dag.default_args if self.parent_group is None else self.parent_group.inherited_args()
        return outer | self.default_args if self.default_args else outer

    def __iter__(self) -> Iterator[BaseOperator]:
        for child in self.children.values():
            yield from child if isinstance(child, TaskGroup) else (child,)

    def __getitem__(self, label: str) -> BaseOperator | TaskGroup:
        return self.children[self.child_id(label)]

    @property
    def roots(self) -> list[BaseOperator]:
        members = {task.task_id: task for task in self}
        return [task for task in members.values() if task.upstream_task_ids.isdisjoint(members)]

    @property
    def leaves(self) -> list[BaseOperator]:
        """What follows a group does not wait for its teardowns. An empty group passes its upstream on."""
        members = {task.task_id: task for task in self}
        work = {task_id: task for task_id, task in members.items() if not task.is_teardown} or members
        return [task for task in work.values() if task.downstream_task_ids.isdisjoint(work)] or self._upstream

    def tl_linked_from(self, tasks: list[BaseOperator]) -> None:
        self._upstream = self._upstream + tasks

    def __enter__(self) -> Self:
        OPEN_GROUPS.set((*OPEN_GROUPS.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        OPEN_GROUPS.set(OPEN_GROUPS.get()[:-1])
