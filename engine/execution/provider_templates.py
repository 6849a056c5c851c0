"""Rendering for the operators that take part in it, such as a pod's, whose Kubernetes objects hold templates."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from copy import copy
from types import SimpleNamespace
from typing import Any

from ..authoring.internals import OperatorInternals
from ..authoring.operator import BaseOperator
from ..authoring.placeholders import Placeholder, template_fields_of
from .templates import Renderer

_NESTED = "_render_nested_template_fields"
_KNOWN = (str, int, float, dict, list, tuple, set, type(None), Placeholder)


class ProviderRenderer(Renderer):
    def render_named(self, owner: Any, names: Collection[str]) -> None:
        fields = SimpleNamespace(template_fields=names, **{name: getattr(owner, name) for name in names})
        self.render_fields(fields)
        for name in names:
            if (rendered := getattr(fields, name)) is not getattr(owner, name):
                setattr(owner, name, rendered)

    def render(self, value: Any) -> Any:
        render_nested = getattr(type(self._task), _NESTED)
        if render_nested is getattr(OperatorInternals, _NESTED) or issubclass(value.__class__, _KNOWN):
            return super().render(value)
        if template_fields_of(value) or id(value) in (self._task.tl_given_data or ()):
            return super().render(value)
        render_nested(self._task, twin := copy(value), self._context, self._env, set())
        return twin


def read_template_files(task: BaseOperator) -> None:
    def text_of(value: Any) -> Any:
        if id(value) in (task.tl_given_data or ()):
            return value
        if value.__class__ is list:
            return [text_of(item) for item in value]
        if isinstance(value, str) and value.endswith(tuple(task.template_ext)):
            env = task.get_template_env()
            with suppress(OSError, UnicodeError):  # rendering will say what is wrong with it
                return env.loader.get_source(env, value)[0]
        return value

    for name in task.template_fields if task.has_dag() else ():
        value: Any = getattr(task, name, None)
        if (text := text_of(value)) is not value:
            setattr(task, name, text)
