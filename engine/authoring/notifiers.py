"""Callbacks with templated fields."""

from __future__ import annotations

from collections.abc import Collection, Generator
from copy import copy
from typing import Any, Self

from ..model.lookup import by_name
from .host import Context, current_host, drive
from .operator import BaseOperator, LoggingMixin

_SLA_ARGUMENTS: tuple[str, ...] = ("dag", "task_list", "blocking_task_list", "slas", "blocking_tis")


class BaseNotifier(LoggingMixin):
    """Subclass this and write `notify(self, context)`, `async def async_notify(self, context)`, or both."""

    template_fields: Collection[str] = ()
    template_ext: Collection[str] = ()
    context: Context | None = None
    """What `await notifier` renders with."""

    def __init__(self, context: Context | None = None) -> None:
        self.context = context

    def notify(self, context: Context) -> Any:
        return self.async_notify(context)

    async def async_notify(self, context: Context) -> Any:
        if type(self).notify is BaseNotifier.notify:
            raise NotImplementedError(f"{type(self).__name__} must define notify(self, context).")
        return await current_host().call(self.notify, context)

    def __call__(self, *arguments: Any) -> None:
        context = arguments[0] if len(arguments) == 1 else dict(zip(_SLA_ARGUMENTS, arguments, strict=True))
        drive(current_host().resolve(self._rendered(context).notify(context)))

    def __await__(self) -> Generator[Any, None, Any]:
        context = self.context or current_host().context or {}
        return self._rendered(context).async_notify(context).__await__()

    def _rendered(self, context: Context) -> Self:
        """One notifier serves many tasks, so each call renders a copy."""
        twin = copy(self)
        context.update({name: getattr(self, name) for name in self.template_fields})
        twin.render_template_fields(context)
        return twin

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        self._do_render_template_fields(self, self.template_fields, context, jinja_env, set())

    def get_template_env(self, dag: Any = None) -> Any:
        return by_name("engine.execution.templates:environment")(dag, False)

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Collection[str],
        context: Context,
        jinja_env: Any,
        seen_oids: set[int],
    ) -> None:
        # The templates are the DAG's, but the task's own extensions and native rendering do not apply.
        stand_in, dag = object.__new__(BaseOperator), context.get("dag")
        stand_in.task_id = getattr(context.get("ti"), "task_id", type(self).__name__)
        stand_in.task_group = dag and dag.task_group
        stand_in.template_ext, stand_in.render_template_as_native_obj = tuple(self.template_ext), False
        renderer = by_name("engine.execution.provider_templates:ProviderRenderer")(
            stand_in, context, jinja_env
        )
        renderer.render_named(parent, template_fields)
