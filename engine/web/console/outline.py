"""A DAG's tasks as a tree of groups, each level in the order in which it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from ...model.specs import DagSpec, TaskSpec

OPEN_UP_TO = 300
"""In a DAG with more tasks than this, the groups start folded."""


@dataclass(eq=False)
class Item:
    """A task, or a group."""

    name: str
    label: str
    task: TaskSpec | None = None
    members: tuple[str, ...] = ()
    """The ids of all the tasks inside."""
    children: list[Item] = field(default_factory=list["Item"])
    """Empty for a folded group."""
    depth: int = 0
    is_mapped: bool = False

    def walk(self) -> Iterator[Item]:
        for child in self.children:
            yield child
            yield from child.walk()


def outline(spec: DagSpec, toggled: Collection[str], only: Collection[str] | None = None) -> Item:
    """Arrange a DAG's tasks as a tree.

    `toggled` names the groups that the reader has folded or unfolded. With `only`, the other tasks are left out.
    """
    # A group lies inside each that has its tasks and more. Of two with the same tasks, the outer's id is shorter.
    enclosing: dict[str, list[str]] = {}
    for name, members in sorted(spec.groups.items(), key=lambda each: (-len(each[1]), len(each[0]))):
        for member in members:
            enclosing.setdefault(member, []).append(name)
    root = Item("", "", depth=-1)
    starts_open = len(spec.tasks) <= OPEN_UP_TO or only is not None
    groups: dict[str, Item] = {}
    for task in _in_order(spec.tasks):
        if only is not None and task.task_id not in only:
            continue
        parent = root
        for name in enclosing.get(task.task_id, ()):
            if name not in groups:
                label = name.removeprefix(f"{parent.name}.")
                groups[name] = Item(
                    name,
                    label,
                    members=spec.groups[name],
                    depth=parent.depth + 1,
                    is_mapped=task.mapped_by == name,
                )
                parent.children.append(groups[name])
            parent = groups[name]
            if starts_open == (name in toggled):
                break
        else:
            label = task.display_name or task.task_id.removeprefix(f"{parent.name}.")
            is_mapped = task.mapped_by is not None
            item = Item(
                task.task_id,
                label,
                task,
                members=(task.task_id,),
                depth=parent.depth + 1,
                is_mapped=is_mapped,
            )
            parent.children.append(item)
    return root


def neighbourhood(spec: DagSpec, centre: str, count: int) -> set[str]:
    """Find the `count` tasks that are nearest to one."""
    near: dict[str, list[str]] = {task.task_id: list(task.upstream) for task in spec.tasks}
    for task in spec.tasks:
        for name in task.upstream:
            near[name].append(task.task_id)
    found = [centre if centre in near else next(iter(near))]
    seen = set(found)
    for name in found:
        new = [each for each in near[name] if each not in seen][: count - len(found)]
        found += new
        seen.update(new)
    return seen


def _in_order(tasks: tuple[TaskSpec, ...]) -> Iterator[TaskSpec]:
    """Yield each task after its upstream tasks, and otherwise in the order in which they were written."""
    place = {task.task_id: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter(
        {place[task.task_id]: [place[name] for name in task.upstream] for task in tasks}
    )
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        index = heappop(ready)
        sorter.done(index)
        yield tasks[index]
