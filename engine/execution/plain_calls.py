"""A short way for an attempt that only calls a function, with constants and other tasks' results as arguments.

Such a function seldom looks at its context. So the context, and the copy of the operator in it, are made only if
something asks for them, and they are then as the long way would have left them.
"""

from typing import Any

import msgspec
from msgspec import Struct

from ..authoring.operator import BaseOperator
from ..authoring.placeholders import XComArg
from ..authoring.templater import has_marks
from ..model.records import Order
from ..model.values import TAG_TEXT

_HARMLESS = frozenset(
    {
        # Every decorated task has these. Where a value matters, it is looked at.
        *("task_id", "task_group", "upstream_task_ids", "downstream_task_ids", "inlets", "outlets"),
        *("python_callable", "op_args", "op_kwargs", "templates_dict", "multiple_outputs"),
        *("show_return_value_in_logs", "tl_given_defaults", "tl_is_expanded_over"),
        *("_tl_wanted", "_tl_wanted_by", "_tl_wanted_is_async", "_tl_absent", "_tl_strict"),
        # Only the scheduler reads these, or only a failure does.
        *("retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay", "execution_timeout"),
        *(
            "pool",
            "pool_slots",
            "priority_weight",
            "trigger_rule",
            "depends_on_past",
            "owner",
            "doc_md",
            "start_date",
            "end_date",
        ),
        *("on_failure_callback", "on_retry_callback", "on_skipped_callback"),
    }
)
"""An operator has an attribute of its own only for an argument that was given. Any other takes the long way."""
_CONSTANTS = frozenset({int, float, bool, type(None)})
_NOT_PLAIN = object()
_decode = msgspec.json.Decoder().decode


class PlainCall(Struct, gc=False):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def plain_call(task: BaseOperator, order: Order) -> PlainCall | None:
    """Work out the arguments of the task's function, or return None if the attempt has more to do than call it."""
    own = task.__dict__
    if not (own.keys() <= _HARMLESS and task.tl_only_calls_function()) or order.deferral is not None:
        return None
    args: list[Any] = []
    for given in own["op_args"]:
        value = given if given.__class__ in _CONSTANTS else _resolve(given, task, order)
        if value is _NOT_PLAIN:
            return None
        args.append(value)
    kwargs: dict[str, Any] = {}
    for name, given in own["op_kwargs"].items():
        value = given if given.__class__ in _CONSTANTS else _resolve(given, task, order)
        if value is _NOT_PLAIN:
            return None
        kwargs[name] = value
    return PlainCall(tuple(args), kwargs)


def _resolve(given: Any, task: BaseOperator, order: Order) -> Any:
    if given.__class__ is XComArg:
        source = given.operator
        text = order.inputs.get((source.task_id, given.key)) if order.inputs else None
        # To read a tagged value may run the user's code.
        if text and source.tl_mapped_by is None and TAG_TEXT not in text:
            try:
                return _decode(text)
            except msgspec.DecodeError:  # It holds NaN, or half of a surrogate pair.
                pass
    elif (
        given.__class__ is str
        and not (has_marks(given) or given.endswith("\n"))
        and task.tl_keeps_plain_text()
    ):
        return given
    return _NOT_PLAIN
