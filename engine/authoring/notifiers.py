"""Callbacks with templated fields."""

from __future__ import annotations

from collections.abc import Generator
from copy import copy
from typing import Any, Self

from . import jinja
from .dag import DAG
from .host import Context, current_host, wait_for
from .logs import LoggingMixin
from .templater import Templater

_SLA_ARGUMENTS: tuple[str, ...] = ("dag", "task_list", "blocking_task_list", "slas", "blocking_tis")


class BaseNotifier(LoggingMixin, Templater):
    """Subclass this and write `notify(self, context)`, `async def async_notify(self, context)`, or both."""

    context: Context | None = None
    """What `await notifier` renders with."""

    def __init__(self, context: Context | None = None) -> None:
        self.context = context or {}

    def notify(self, context: Context) -> Any:
        return self.async_notify(context)

    async def async_notify(self, context: Context) -> Any:
        if type(self).notify is BaseNotifier.notify:
            raise NotImplementedError(f"{type(self).__name__} must define notify(self, context).")
        return await current_host().call(self.notify, context)

    def __call__(self, *arguments: Any) -> None:
        context = arguments[0] if len(arguments) == 1 else dict(zip(_SLA_ARGUMENTS, arguments, strict=True))
        wait_for(self._tl_rendered(context).notify(context))

    def __await__(self) -> Generator[Any, None, Any]:
        context = self.context or current_host().context or {}
        return self._tl_rendered(context).async_notify(context).__await__()

    def _tl_rendered(self, context: Context) -> Self:
        """Render a copy of the notifier, since one notifier serves many tasks."""
        twin = copy(self)
        context.update({name: getattr(self, name) for name in self.template_fields})
        twin.resolve_template_files()
        twin.render_template_fields(context)
        return twin

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        super().render_template_fields(context, jinja_env or self.get_template_env(context.get("dag")))

    def get_template_env(self, dag: DAG | None = None) -> Any:
        """The DAG's Jinja environment, without its native rendering."""
        return jinja.new_environment(dag, False)
