"""Groups of tasks, which prefix their members' ids and are linked as a whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..model.errors import AirflowDagCycleException, DefinitionError, DuplicateTaskIdFound
from ..model.refusals import refuses
from .arguments import Checker, read_doc
from .computed import computed
from .edges import EdgeModifier, Linkable
from .nodes import DAGNode
from .scope import OPEN_GROUPS, place

if TYPE_CHECKING:
    from .dag import DAG
    from .expansions import Expansion
    from .operator import BaseOperator

Member = TypeVar("Member", bound="BaseOperator | TaskGroup")


@refuses("TaskGroup")
class TaskGroup(DAGNode):
    """Tasks that share a prefix, and can be linked as one.

    Its `upstream_task_ids` and the like tell what was linked to the group itself, and not to a member.
    """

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
        doc_md: str | None = None,
    ) -> None:
        self.prefix_group_id = prefix_group_id
        self.default_args = dict(default_args or {})
        self.tooltip = tooltip
        self.ui_color = ui_color
        self.ui_fgcolor = ui_fgcolor
        self.add_suffix_on_collision = add_suffix_on_collision
        self.group_display_name = group_display_name
        self.doc_md = read_doc(doc_md)
        self.children: dict[str, BaseOperator | TaskGroup] = {}
        self.upstream_task_ids = set()
        self.downstream_task_ids = set()
        self.upstream_group_ids: set[str | None] = set()
        self.downstream_group_ids: set[str | None] = set()
        self.group_id: str | None = None
        self.parent_group: TaskGroup | None = None
        self._group_id = group_id
        if group_id is None and dag is not None:  # the DAG's root group
            self.dag: DAG = dag
            return
        parent = place(dag, parent_group)
        if parent is None:
            raise DefinitionError(
                f"The TaskGroup {group_id!r} is outside any DAG. Pass dag=, or use `with DAG(...)`."
            )
        self.dag = parent.dag
        self.parent_group = parent
        self.default_args = parent.default_args | self.default_args
        self.tl_mapped_by = parent.tl_mapped_by
        name = Checker("A TaskGroup").identifier("group_id", group_id)
        self._group_id = parent.tl_free_name(name) if add_suffix_on_collision else name
        self.group_id = parent.child_id(self._group_id)
        parent.tl_claim(self.group_id, self)
        self.dag.task_group_dict[self.group_id] = self

    @classmethod
    def create_root(cls, dag: DAG) -> Self:
        return cls(None, dag=dag)

    def get_dag(self) -> DAG:
        return self.dag

    @computed
    def dag_id(self) -> str:
        return self.dag.dag_id

    @computed
    def node_id(self) -> str | None:
        return self.group_id

    @computed
    def label(self) -> str | None:
        return self.group_display_name or self._group_id

    @computed
    def is_root(self) -> bool:
        return self.group_id is None

    @computed
    def task_group(self) -> TaskGroup | None:
        return self.parent_group

    @computed
    def upstream_join_id(self) -> str:
        return f"{self.group_id}.upstream_join_id"

    @computed
    def downstream_join_id(self) -> str:
        return f"{self.group_id}.downstream_join_id"

    @computed
    def used_group_ids(self) -> set[str]:
        """Every id of a task or group in the DAG."""
        groups = self.dag.task_group_dict
        joins = (
            name for group in groups.values() for name in (group.upstream_join_id, group.downstream_join_id)
        )
        return {*self.dag.task_dict, *groups, *joins}

    def child_id(self, label: str) -> str:
        return f"{self.group_id}.{label}" if self.prefix_group_id and self.group_id else label

    def tl_free_name(self, name: str) -> str:
        """`name`, or if a member has it, `name__1`, `name__2` and so on."""
        if not self._tl_is_taken(self.child_id(name)):
            return name
        stem = re.sub(r"__\d+$", "", name)
        suffixes = self.dag.tl_last_suffixes
        key = self.child_id(stem)
        while True:
            suffixes[key] = suffixes.get(key, 0) + 1
            if not self._tl_is_taken(f"{key}__{suffixes[key]}"):
                return f"{stem}__{suffixes[key]}"

    def _tl_is_taken(self, full_id: str) -> bool:
        return full_id in self.dag.task_dict or full_id in self.dag.task_group_dict

    def tl_claim(self, full_id: str, member: BaseOperator | TaskGroup) -> None:
        """Take in a member that is new to the DAG."""
        if self._tl_is_taken(full_id):
            raise DuplicateTaskIdFound(
                f"The id {full_id!r} is used twice in the DAG {self.dag.dag_id!r}. Give each task and group its own."
            )
        self.children[full_id] = member

    def add(self, task: Member) -> Member:
        """Move a task here from wherever it is. As in Airflow, it keeps its id."""
        members = [task] if isinstance(task, TaskGroup) else task.roots
        for member in members:
            if isinstance(member, TaskGroup):
                raise DefinitionError(
                    f"The group {member.group_id!r} cannot be moved. Make it with parent_group= instead."
                )
            self.dag.add_task(member, self)
            if member.task_group is not None:
                del member.task_group.children[member.task_id]
            member.task_group = self
            self.children[member.task_id] = member
        return task

    def tl_inherited_args(self) -> dict[str, Any]:
        """The `default_args` of a task that is made in this group."""
        return self.dag.default_args | self.default_args if self.default_args else self.dag.default_args

    def __iter__(self) -> Iterator[BaseOperator]:
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                yield from child
            else:
                yield child

    def iter_tasks(self) -> Iterator[BaseOperator]:
        return iter(self)

    def has_task(self, task: BaseOperator) -> bool:
        return any(member.task_id == task.task_id for member in self)

    def get_child_by_label(self, label: str) -> BaseOperator | TaskGroup:
        return self.children[self.child_id(label)]

    def __getitem__(self, label: str) -> BaseOperator | TaskGroup:
        return self.get_child_by_label(label)

    def get_task_group_dict(self) -> dict[str | None, TaskGroup]:
        """This group and all within it, by id."""
        found: dict[str | None, TaskGroup] = {self.group_id: self}
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                found |= child.get_task_group_dict()
        return found

    def iter_mapped_task_groups(self) -> Iterator[TaskGroup]:
        """The mapped group that it is, or is in. There is at most one."""
        if self.tl_mapped_by is not None:
            yield self.dag.task_group_dict[self.tl_mapped_by]

    def iter_mapped_dependencies(self) -> Iterator[BaseOperator]:
        """The tasks whose results it is expanded over."""
        if self.tl_expansion is not None:
            yield from (output.operator for output in self.tl_expansion.outputs())

    def hierarchical_alphabetical_sort(self) -> list[BaseOperator | TaskGroup]:
        names = sorted(self.children, key=lambda name: (not isinstance(self.children[name], TaskGroup), name))
        return [self.children[name] for name in names]

    def topological_sort(self, *, group_dict: object = None) -> list[BaseOperator | TaskGroup]:
        """Its children, each after those that it waits for. `group_dict` only spares Airflow a search."""
        tasks = {
            name: list(child) if isinstance(child, TaskGroup) else [child]
            for name, child in self.children.items()
        }
        holder = {task.task_id: name for name in tasks for task in tasks[name]}
        sorter = TopologicalSorter[str](dict.fromkeys(tasks, ()))
        for name in tasks:
            parents = {holder.get(parent, name) for task in tasks[name] for parent in task.upstream_task_ids}
            sorter.add(name, *parents - {name})
        try:
            return [self.children[name] for name in sorter.static_order()]
        except CycleError as error:
            raise AirflowDagCycleException(
                f"The members of {self.group_id or self.dag_id!r} have no order: {' >> '.join(error.args[1])}."
            ) from None

    @computed
    def roots(self) -> list[BaseOperator]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return list(self.get_roots())

    @computed
    def leaves(self) -> list[BaseOperator]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return list(self.get_leaves())

    def get_roots(self) -> Iterator[BaseOperator]:
        members = {task.task_id: task for task in self}
        return (task for task in members.values() if members.keys().isdisjoint(task.upstream_task_ids))

    def get_leaves(self) -> Iterator[BaseOperator]:
        """Find the tasks that an edge out of the group leaves from.

        What follows a group does not wait for its last teardowns, but for the work before them.
        """
        members = {task.task_id: task for task in self}
        ends = [task for task in members.values() if members.keys().isdisjoint(task.downstream_task_ids)]
        visited: set[str] = set()
        for task in ends:
            if not task.is_teardown:
                yield task
                continue
            for parent in sorted(task.upstream_task_ids & members.keys() - visited):
                visited.add(parent)
                children = members[parent].downstream_task_ids & members.keys()
                is_last_work = all(members[child].is_teardown for child in children)
                if members[parent].is_teardown or (is_last_work and not members[parent].is_setup):
                    ends.append(members[parent])

    def tl_tails(self) -> list[BaseOperator]:
        """The tasks that `set_downstream` links from.

        An empty group passes on what is upstream of it, or else leaves that to the group around it.
        """
        if self.dag.tl_dialect.airflow == 2:  # which draws no edge from it
            return self.leaves
        tails = self.leaves or self.upstream_list
        parent = self.parent_group
        if not tails and parent is not None and not parent.is_root:
            return parent.tl_tails()
        return tails

    def update_relative(
        self, other: Linkable, upstream: bool = True, edge_modifier: EdgeModifier | None = None
    ) -> None:
        if isinstance(other, TaskGroup):
            (self.upstream_group_ids if upstream else self.downstream_group_ids).add(other.group_id)
        if upstream:
            self.upstream_task_ids.update(task.task_id for task in other.leaves)
        elif not isinstance(other, TaskGroup):
            self.downstream_task_ids.update(task.task_id for task in other.roots)

    def __enter__(self) -> Self:
        OPEN_GROUPS.set((*OPEN_GROUPS.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        OPEN_GROUPS.set(OPEN_GROUPS.get()[:-1])


class MappedTaskGroup(TaskGroup):
    """What `expand` makes of a `@task_group` function."""
