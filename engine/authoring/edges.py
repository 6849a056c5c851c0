"""Wiring tasks together: `>>`, `<<`, labels, `chain` and its relatives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from ..model.errors import DefinitionError
from ..model.refusals import refuses

if TYPE_CHECKING:
    from .dag import DAG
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

    def tl_tails(self) -> list[BaseOperator]:
        """The tasks that `set_downstream` links from."""
        return self.leaves

    def set_downstream(self, task_or_task_list: Linkables, edge_modifier: EdgeModifier | None = None) -> None:
        tails = self.tl_tails()
        for other in _flatten(task_or_task_list):
            _link(self, tails, other, edge_modifier)

    def set_upstream(self, task_or_task_list: Linkables, edge_modifier: EdgeModifier | None = None) -> None:
        for other in _flatten(task_or_task_list):
            _link(other, other.leaves, self, edge_modifier)

    def update_relative(
        self, other: Linkable, upstream: bool = True, edge_modifier: EdgeModifier | None = None
    ) -> None:
        """Record what is being linked to this, on one side or the other."""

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


@refuses("Label")
class EdgeModifier(Linkable):
    """A caption on the edges between what stands on its two sides."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self.tl_before: list[Linkable] = []
        self.tl_after: list[Linkable] = []

    @property
    def roots(self) -> list[BaseOperator]:
        return [task for each in self.tl_after for task in each.roots]

    @property
    def leaves(self) -> list[BaseOperator]:
        return [task for each in self.tl_before for task in each.leaves]

    def set_downstream(self, other: Linkables, edge_modifier: EdgeModifier | None = None) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().set_downstream(other)

    def set_upstream(self, other: Linkables, edge_modifier: EdgeModifier | None = None) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().set_upstream(other)

    def add_edge_info(self, dag: DAG, upstream_id: str, downstream_id: str) -> None:
        dag.set_edge_info(upstream_id, downstream_id, {"label": self.label or ""})


def Label(label: str) -> EdgeModifier:
    return EdgeModifier(label)


def _link(up: Linkable, parents: list[BaseOperator], down: Linkable, caption: EdgeModifier | None) -> None:
    """Link `parents`, which stand for `up`, to `down`."""
    if isinstance(down, EdgeModifier):
        down.tl_before.append(up)
        up.set_downstream(down.tl_after, down)
    elif isinstance(up, EdgeModifier):
        up.tl_after.append(down)
        for before in up.tl_before:
            before.set_downstream(down, up)
    else:
        children = down.roots
        up.update_relative(down, False, caption)
        down.update_relative(up, True, caption)
        for parent in parents:
            for child in children:
                parent.tl_add_edge(child)
                if caption is not None:
                    caption.add_edge_info(parent.dag, parent.task_id, child.task_id)


def _flatten(items: object) -> list[Linkable]:
    if isinstance(items, Linkable):
        return [items]
    if isinstance(items, Sequence | set) and not isinstance(items, str):
        return [found for item in cast("list[object]", items) for found in _flatten(item)]
    hint = " Call it first: `first() >> second()`." if callable(items) else ""
    raise DefinitionError(f"Only tasks, groups and labels can be linked, not {items!r}.{hint}")


def chain(*tasks: Linkables) -> None:
    """Link each to the next. Two lists side by side are linked pair by pair."""
    for up, down in pairwise(tasks):
        if isinstance(up, Linkable):
            up.set_downstream(down)
            continue
        if isinstance(down, Linkable):
            down.set_upstream(up)
            continue
        ups = _flatten(up)
        downs = _flatten(down)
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
