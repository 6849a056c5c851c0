"""Whether an attempt has left its process as it found it, so that the next needs no fresh one.

That is so when it has only run a command: none of the user's Python has run, and its templates changed nothing.
"""

from datetime import date, time, timedelta
from pathlib import PurePath
from typing import Any

from ..authoring.operator import BaseOperator
from ..authoring.placeholders import DagParam, XComArg

_INERT = (str, int, float, type(None), date, time, timedelta, PurePath, XComArg, DagParam)
_OWN_PACKAGES = ("builtins", "datetime", "pathlib", "pendulum", "tideloop")
_READING = frozenset({"get", "items", "keys", "values", "xcom_pull"})
_FUNCTIONS = frozenset(
    {
        *("builtins.dict", "datetime.datetime", "datetime.timedelta", "jinja2.sandbox.safe_range"),
        *(f"{__package__}.macros.{name}" for name in ("ds_add", "ds_format")),
    }
)


def runs_no_user_code(task: BaseOperator) -> bool:
    """For an attempt that succeeds. What its templates call is judged as they do, by `is_harmless`."""
    if not task.tl_only_runs_command:
        return False
    dag = task.dag
    hooks = (
        task.tl_pre_execute_hook,
        task.tl_post_execute_hook,
        task.on_execute_callback,
        task.on_success_callback,
    )
    if any((*hooks, dag.user_defined_filters, dag.jinja_environment_kwargs, dag.template_undefined)):
        return False
    fields = [getattr(task, name) for name in task.template_fields]
    return _is_data([fields, dag.user_defined_macros, dag.params.dump(), task.params.dump()])


def is_harmless(function: Any) -> bool:
    """Whether a template can call this without changing anything."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, str | date | time | timedelta) or getattr(function, "__name__", None) in _READING:
        return owner is not None and _is_ours(owner)
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}" in _FUNCTIONS


def _is_ours(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _OWN_PACKAGES


def _is_data(value: Any, depth: int = 10) -> bool:
    kind: Any = value.__class__
    if kind not in (dict, list, tuple):
        return isinstance(value, _INERT) and _is_ours(value)
    items = value.values() if kind is dict else value
    return depth > 0 and all(_is_data(item, depth - 1) for item in items)
