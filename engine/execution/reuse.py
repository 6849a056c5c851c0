"""Whether an attempt has left its process as it found it, so that the next needs no fresh one.

That is so when it has only run a command: none of the user's Python has run, and its templates changed nothing.
"""

from datetime import date, time, timedelta
from pathlib import PurePath
from typing import Any

from ..authoring.jinja import is_well_known
from ..authoring.operator import BaseOperator
from ..authoring.params import ParamsDict
from ..authoring.placeholders import DagParam, XComArg

_INERT = (str, int, float, type(None), date, time, timedelta, PurePath, XComArg, DagParam)


def runs_no_user_code(task: BaseOperator) -> bool:
    """For an attempt that succeeds. What its templates call is judged by their sandbox, as they run."""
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
    if dag.tl_makes_own_env or dag.tl_policies:
        return False
    fields = [getattr(task, name) for name in task.template_fields]
    return _is_data([fields, dag.user_defined_macros, dag.params.dump(), ParamsDict(task.params).dump()])


def _is_data(value: Any, depth: int = 10) -> bool:
    kind: Any = value.__class__
    if kind not in (dict, list, tuple):
        return issubclass(kind, _INERT) and is_well_known(value)
    items = value.values() if kind is dict else value
    return depth > 0 and all(_is_data(item, depth - 1) for item in items)
