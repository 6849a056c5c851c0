"""What a task and a group share: a place in a DAG, and relatives there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .computed import computed
from .edges import Linkable
from .logs import LoggingMixin

if TYPE_CHECKING:
    from .dag import DAG
    from .operator import BaseOperator


class DAGNode(Linkable, LoggingMixin):
    upstream_task_ids: set[str]
    downstream_task_ids: set[str]

    def get_dag(self) -> DAG | None:
        raise NotImplementedError

    def has_dag(self) -> bool:
        return self.get_dag() is not None

    def _tl_tasks(self, task_ids: set[str]) -> list[BaseOperator]:
        dag = self.get_dag()
        return [] if dag is None else [dag.task_dict[task_id] for task_id in sorted(task_ids)]

    @computed
    def upstream_list(self) -> list[BaseOperator]:
        return self._tl_tasks(self.upstream_task_ids)

    @computed
    def downstream_list(self) -> list[BaseOperator]:
        return self._tl_tasks(self.downstream_task_ids)

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return self._tl_tasks(self.get_direct_relative_ids(upstream))

    def get_flat_relative_ids(self, upstream: bool = False, depth: int | None = None) -> set[str]:
        """Its ancestors or its descendants, up to `depth` edges away."""
        found: set[str] = set()
        dag = self.get_dag()
        level = self.get_direct_relative_ids(upstream)
        while level and dag is not None and depth != 0:
            found |= level
            beyond = (dag.task_dict[task_id].get_direct_relative_ids(upstream) for task_id in level)
            level = set[str]().union(*beyond) - found
            depth = depth and depth - 1
        return found

    def get_flat_relatives(self, upstream: bool = False, depth: int | None = None) -> list[BaseOperator]:
        return self._tl_tasks(self.get_flat_relative_ids(upstream=upstream, depth=depth))

    def get_upstreams_follow_setups(self, depth: int | None = None) -> Iterator[BaseOperator]:
        """Its ancestors, and the teardowns of the setups among them."""
        for task in self.get_flat_relatives(upstream=True, depth=depth):
            yield task
            if task.is_setup:
                yield from self._tl_other_teardowns(task)

    def get_upstreams_only_setups(self) -> Iterator[BaseOperator]:
        """The setups that it needs: those with no teardown, and those with a teardown that waits for it."""
        descendants = self.get_flat_relative_ids()
        for task in self.get_flat_relatives(upstream=True):
            if task.is_setup:
                teardowns = {child.task_id for child in task.downstream_list if child.is_teardown}
                if not teardowns or teardowns & descendants:
                    yield task

    def get_upstreams_only_setups_and_teardowns(self) -> Iterator[BaseOperator]:
        for setup in self.get_upstreams_only_setups():
            yield setup
            yield from self._tl_other_teardowns(setup)

    def _tl_other_teardowns(self, setup: BaseOperator) -> list[BaseOperator]:
        return [task for task in setup.downstream_list if task.is_teardown and task != self]
