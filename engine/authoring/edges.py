"""Wiring tasks together: `>>`, `<<`, labels, `chain` and its relatives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from ..model.errors import DefinitionError

if TYPE_CHECKING:
    from .operator import BaseOperator

T = TypeVar("T")


class Linkable:
    """A task, a task's output, a group or a label."""

    @property
    def roots(self) -> list[BaseOperator]:
        """The tasks that an edge into this reaches."""
        raise NotImplementedError

    @property
    def leaves(self) -> list[BaseOperator]:
        """The tasks that an edge out of this leaves from."""
        return self.roots

    def set_downstream(self, task_or_task_list: Linkables, edge_modifier: EdgeModifier | None = None) -> None:
        for other in _flatten(task_or_task_list):
            _link(self, other, edge_modifier)

    def set_upstream(self, task_or_task_list: Linkables, edge_modifier: EdgeModifier | None = None) -> None:
        for other in _flatten(task_or_task_list):
            _link(other, self, edge_modifier)

    def tl_linked_from(self, tasks: list[BaseOperator]) -> None:
        """Told of the tasks that were just put upstream of this."""

    def __rshift__(self, other: T) -> T:
        self.set_downstream(cast("Any", other))
        return other

    def __lshift__(self, other: T) -> T:
        self.set_upstream(cast("Any", other))
        return other

    def __rrshift__(self, other: Linkables) -> Self:
        self.set_upstream(other)
        return self

    def __rlshift__(self, other: Linkables) -> Self:
        self.set_downstream(other)
        return self


Linkables = Linkable | Sequence[Linkable]


class EdgeModifier(Linkable):
    """A caption on the edges between what stands on its two sides."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self.before: list[Linkable] = []
        self.after: list[Linkable] = []


def Label(label: str) -> EdgeModifier:
    return EdgeModifier(label)


def _link(up: Linkable, down: Linkable, caption: EdgeModifier | None) -> None:
    if isinstance(down, EdgeModifier):
        down.before.append(up)
        up.set_downstream(down.after, down)
    elif isinstance(up, EdgeModifier):
        up.after.append(down)
        down.set_upstream(up.before, up)
    else:
        parents, children = up.leaves, down.roots
        down.tl_linked_from(parents)
        for parent in parents:
            for child in children:
                parent.tl_add_edge(child, caption and caption.label)


def _flatten(items: object) -> list[Linkable]:
    if isinstance(items, Linkable):
        return [items]
    if isinstance(items, list | tuple | set):
        return [found for item in cast("list[object]", items) for found in _flatten(item)]
    hint = " Call it first: `first() >> second()`." if callable(items) else ""
    raise DefinitionError(f"Only tasks, groups and labels can be linked, not {items!r}.{hint}")


def chain(*tasks: Linkables) -> None:
    """Link each to the next. Two lists side by side are linked pair by pair."""
    for up, down in pairwise(tasks):
        if isinstance(up, Linkable) or isinstance(down, Linkable):
            cross_downstream(up, down)
            continue
        ups, downs = _flatten(up), _flatten(down)
        if len(ups) != len(downs):
            raise DefinitionError(
                f"chain() cannot pair a list of {len(ups)} tasks with one of {len(downs)}. "
                "Use chain_linear() to link each to all."
            )
        for first, second in zip(ups, downs, strict=True):
            first.set_downstream(second)


def chain_linear(*elements: Linkables) -> None:
    for up, down in pairwise(elements):
        cross_downstream(up, down)


def cross_downstream(from_tasks: Linkables, to_tasks: Linkables) -> None:
    for task in _flatten(from_tasks):
        task.set_downstream(to_tasks)
