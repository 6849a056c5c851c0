"""What Airflow's operators tell about themselves. The engine reads none of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ..imports.plugins import plugin_links
from ..model.states import WeightRule
from .computed import computed
from .links import all_links

if TYPE_CHECKING:
    from .operator import BaseOperator
    from .task_group import TaskGroup


def _has(option: str) -> computed[bool]:
    return computed(lambda task: bool(getattr(task, option)))


class OperatorFacts:
    ui_color = "#fff"
    ui_fgcolor = "#000"
    template_fields_renderers: ClassVar[Mapping[str, str]] = {}
    operator_extra_links: Collection[Any] = ()
    deserialization_allowed_class_fields: Collection[str] = ()
    default_args: Mapping[str, Any] | None = None
    supports_lineage = False
    overwrite_rtif_after_execution = False
    returns_dag_result = False
    inherits_from_empty_operator = False
    inherits_from_skipmixin = False

    has_on_execute_callback = _has("on_execute_callback")
    has_on_failure_callback = _has("on_failure_callback")
    has_on_retry_callback = _has("on_retry_callback")
    has_on_skipped_callback = _has("on_skipped_callback")
    has_on_success_callback = _has("on_success_callback")
    has_retry_policy = _has("retry_policy")

    @property
    def _tl_task(self) -> BaseOperator:
        return cast("BaseOperator", self)

    @computed
    def node_id(self) -> str:
        return self._tl_task.task_id

    @computed
    def task_display_name(self) -> str:
        return self.node_id

    @computed
    def label(self) -> str:
        """Its display name if it has one, or else its id without that of its group."""
        group = self._tl_task.task_group
        if self.task_display_name != self.node_id or group is None:
            return self.task_display_name
        return self.node_id.removeprefix(group.child_id(""))

    @computed
    def operator_class(self) -> type[BaseOperator]:
        return type(self._tl_task)

    @computed
    def task_concurrency(self) -> int | None:
        return self._tl_task.max_active_tis_per_dag

    @computed
    def is_async(self) -> bool:
        """Whether the user's code for it is `async def`."""
        return False

    @computed
    def is_mapped(self) -> bool:
        return self._tl_task.tl_expansion is not None

    @computed
    def expand_input(self) -> Any:
        """The input of a mapped task. Its `value` is what `expand` or `expand_kwargs` was given."""
        return self._tl_task.tl_expansion

    @computed
    def priority_weight_total(self) -> int:
        task = self._tl_task
        if task.weight_rule not in (WeightRule.DOWNSTREAM, WeightRule.UPSTREAM):
            return task.priority_weight
        relatives = task.get_flat_relatives(upstream=task.weight_rule == WeightRule.UPSTREAM)
        return task.priority_weight + sum(each.priority_weight for each in relatives)

    @computed
    def operator_extra_link_dict(self) -> dict[str, Any]:
        return all_links(self._tl_task, plugin_links()._replace(for_all=()))

    @computed
    def global_operator_extra_link_dict(self) -> dict[str, Any]:
        return {link.name: link for link in plugin_links().for_all}

    @computed
    def extra_links(self) -> list[str]:
        return sorted(all_links(self._tl_task))

    def get_extra_links(self, ti: Any, link_name: str) -> str | None:
        link = all_links(self._tl_task).get(link_name)
        return link and link.get_link(self, ti_key=ti.key)

    def get_inlet_defs(self) -> list[Any]:
        return self._tl_task.inlets

    def get_outlet_defs(self) -> list[Any]:
        return self._tl_task.outlets

    def get_needs_expansion(self) -> bool:
        return self._tl_task.tl_mapped_by is not None

    def iter_mapped_task_groups(self) -> Iterator[TaskGroup]:
        group = self._tl_task.task_group
        return iter(()) if group is None else group.iter_mapped_task_groups()

    def get_closest_mapped_task_group(self) -> TaskGroup | None:
        return next(self.iter_mapped_task_groups(), None)

    def iter_mapped_dependencies(self) -> Iterator[BaseOperator]:
        """The tasks whose results it is expanded over."""
        expansion = self._tl_task.tl_expansion
        if expansion is not None:
            yield from (output.operator for output in expansion.outputs())

    def iter_mapped_dependants(self) -> Iterator[BaseOperator | TaskGroup]:
        """The tasks and groups that are expanded over its result."""
        dag = self._tl_task.dag
        for node in (*dag.tasks, *dag.task_group_dict.values()):
            if self._tl_task in node.iter_mapped_dependencies():
                yield node
