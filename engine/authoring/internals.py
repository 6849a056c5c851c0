"""The parts of Airflow's BaseOperator that only provider packages use."""

from collections.abc import Collection, Sequence
from typing import Any

from ..model.lookup import by_name
from .host import Context


class OperatorInternals:
    operator_extra_links: Collection[Any] = ()
    shallow_copy_attrs: Sequence[str] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Only a class that steps into rendering pays for the steps."""
        super().__init_subclass__(**kwargs)
        kind: Any = cls
        steps_in = vars(cls).keys() & {"prepare_template", "_render_nested_template_fields"}
        if steps_in and kind.render_template_fields.__module__ == f"{__package__}.operator":
            kind.render_template_fields = _render_in_steps

    def prepare_template(self) -> None:
        """Called when template files have been read into their fields, and before those are rendered."""

    def resolve_template_files(self) -> None:
        by_name("engine.execution.provider_templates:read_template_files")(self)
        self.prepare_template()

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Collection[str],
        context: Context,
        jinja_env: Any,
        seen_oids: set[int],
    ) -> None:
        renderer = by_name("engine.execution.provider_templates:ProviderRenderer")(self, context, jinja_env)
        renderer.render_named(parent, template_fields)

    def _render_nested_template_fields(
        self, content: Any, context: Context, jinja_env: Any, seen_oids: set[int]
    ) -> None:
        """Offered each object in a templated field that does not name templated fields of its own."""


def _render_in_steps(self: Any, context: Context, jinja_env: Any = None) -> None:
    self.resolve_template_files()
    self._do_render_template_fields(self, self.template_fields, context, jinja_env, set())
