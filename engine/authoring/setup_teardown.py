"""Setups and teardowns: which tasks lie between them, and the `with` blocks that put tasks there."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Self

from ..model.errors import DefinitionError
from ..model.states import TriggerRule
from .edges import Linkable, cross_downstream

if TYPE_CHECKING:
    from .operator import BaseOperator

_OPEN_BLOCK: ContextVar[Block | None] = ContextVar("open_block", default=None)


def far_setups(ordered: list[BaseOperator]) -> dict[str, tuple[str, ...]]:
    """For each task, the setups beyond its direct upstream whose scope it lies in."""
    found: dict[str, tuple[str, ...]] = {}
    for setup in ordered:
        if not setup.is_setup:
            continue
        scope = setup.get_flat_relative_ids() - setup.downstream_task_ids
        teardowns = [task for task in setup.downstream_list if task.is_teardown]
        if teardowns:
            scope &= set[str]().union(*(task.get_flat_relative_ids(upstream=True) for task in teardowns))
        for task in map(setup.dag.get_task, scope):
            if not task.is_teardown and task.trigger_rule != TriggerRule.ALWAYS:
                found[task.task_id] = (*found.get(task.task_id, ()), setup.task_id)
    return found


def teardown_scope(teardown: BaseOperator) -> tuple[str, ...]:
    """The tasks beyond a teardown's direct upstream that lie between it and its setups."""
    setups = [task for task in teardown.upstream_list if task.is_setup]
    after_setups = set[str]().union(*(setup.get_flat_relative_ids() for setup in setups))
    before = teardown.get_flat_relative_ids(upstream=True) - teardown.upstream_task_ids
    return tuple(sorted(before & after_setups))


class Block:
    """`with setup_or_teardown:`, which puts the tasks of its block between the two."""

    def __init__(self, ends: Iterable[Linkable]) -> None:
        tasks = [task for end in ends for task in end.roots]
        if not tasks or not all(task.is_setup or task.is_teardown for task in tasks):
            raise DefinitionError(f"Only setup and teardown tasks can open a `with` block, not {tasks!r}.")
        self._setups = _nearest(tasks, lambda task: task.is_setup, upstream=True)
        self._teardowns = _nearest(tasks, lambda task: task.is_teardown, upstream=False)
        self._dag = tasks[0].dag
        self._before = len(self._dag.task_dict)
        self._added: list[Linkable] = []
        self._inner_tasks: set[str] = set()
        self._outer = _OPEN_BLOCK.get()
        _OPEN_BLOCK.set(self)

    def add_task(self, task: Linkable) -> None:
        """Take in a task that was made outside the block."""
        self._added.append(task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _OPEN_BLOCK.set(self._outer)
        members = dict(islice(self._dag.task_dict.items(), self._before, None))
        members |= {task.task_id: task for added in self._added for task in added.roots}
        if self._dag.tl_dialect.airflow:
            self._link_as_airflow(members)
        else:
            self._link(members)

    def _link(self, members: dict[str, BaseOperator]) -> None:
        first = [task for task in members.values() if task.upstream_task_ids.isdisjoint(members)]
        last = [task for task in members.values() if task.downstream_task_ids.isdisjoint(members)]
        cross_downstream(self._setups, first)
        cross_downstream(last, self._teardowns)

    def _link_as_airflow(self, members: dict[str, BaseOperator]) -> None:
        """Link the block's own work that has no upstream or no downstream at all, or else its first or last task.

        An inner block goes between this one's ends as a whole.
        """
        work = [
            task
            for task_id, task in members.items()
            if not (task.is_setup or task.is_teardown or task_id in self._inner_tasks)
        ]
        first = [task for task in work if not task.upstream_task_ids]
        last = [task for task in work if not task.downstream_task_ids]
        cross_downstream(self._setups, first or work[:1])
        cross_downstream(last or work[-1:], self._teardowns)
        outer = self._outer
        if outer is not None and outer._dag is self._dag:
            outer._inner_tasks.update(members)
            cross_downstream(_without(outer._setups, self._setups), self._setups)
            cross_downstream(self._teardowns, _without(outer._teardowns, self._teardowns))


def _nearest(
    tasks: list[BaseOperator], is_wanted: Callable[[BaseOperator], bool], upstream: bool
) -> list[BaseOperator]:
    """The wanted ones among the tasks, or else among their closest relatives in that direction."""
    while tasks and not any(map(is_wanted, tasks)):
        relatives = {other.task_id: other for task in tasks for other in task.get_direct_relatives(upstream)}
        tasks = list(relatives.values())
    return [task for task in tasks if is_wanted(task)]


def _without(tasks: list[BaseOperator], others: list[BaseOperator]) -> list[BaseOperator]:
    return [task for task in tasks if task not in others]
