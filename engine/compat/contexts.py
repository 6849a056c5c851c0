"""The functions of `airflow.utils` that work on a task's context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

from ..authoring.keywords import determine_kwargs
from ..execution.context import TaskContext

Context = dict
"""Tests make a context by calling this."""


class ParsingContext(NamedTuple):
    """The task for which a file is being loaded. It names none, since one load serves many tasks."""

    dag_id: str | None = None
    task_id: str | None = None


def context_merge(context: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


def context_to_airflow_vars(context: Mapping[str, Any], in_env_var_format: bool = False) -> dict[str, str]:
    found = TaskContext(context["ti"]).environment()
    if in_env_var_format:
        return found
    return {name.lower().replace("_", ".", 2): value for name, value in found.items()}


DEFAULT_FORMAT_PREFIX = "airflow.ctx."
ENV_VAR_FORMAT_PREFIX = "AIRFLOW_CTX_"
_VARIABLES = (
    "DAG_ID",
    "TASK_ID",
    "DAG_RUN_ID",
    "LOGICAL_DATE",
    "EXECUTION_DATE",
    "TRY_NUMBER",
    "DAG_OWNER",
    "DAG_EMAIL",
)
AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{name}": {
        "default": f"airflow.ctx.{name.lower()}",
        "env_var_format": f"AIRFLOW_CTX_{name}",
    }
    for name in _VARIABLES
}


class KeywordParameters(NamedTuple):
    """The part of a context that a function takes."""

    kwargs: dict[str, Any]

    @classmethod
    def determine(cls, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> KeywordParameters:
        return cls(determine_kwargs(func, args, kwargs))

    def unpacking(self) -> dict[str, Any]:
        return self.kwargs

    serializing = unpacking


def make_kwargs_callable(func: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to accept any keyword and to ignore those that it does not take."""

    @wraps(func)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **KeywordParameters.determine(func, args, kwargs).unpacking())

    return lenient


def parse_template_string(template_string: str) -> tuple[str | None, Any]:
    """The text if it is plain, or else its template, and None for the other."""
    from jinja2 import Template

    return (None, Template(template_string)) if "{{" in template_string else (template_string, None)


def render_template(template: Any, context: Mapping[str, Any], *, native: bool) -> Any:
    from jinja2.nativetypes import native_concat

    parts = template.generate(context)
    return native_concat(parts) if native else "".join(map(str, parts))


def render_template_to_string(template: Any, context: Mapping[str, Any]) -> str:
    return render_template(template, context, native=False)


def render_template_as_native(template: Any, context: Mapping[str, Any]) -> Any:
    return render_template(template, context, native=True)
