"""The keys of a task's context, and which of them a user's function takes as keyword arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..model.signatures import signature_of
from .param_models import as_model, wanted_model

Function = Callable[..., Any]

CONTEXT_KEYS = frozenset(
    {
        # Every task has these.
        "dag",
        "dag_run",
        "task",
        "ti",
        "task_instance",
        "run_id",
        "try_number",
        "params",
        "task_instance_key_str",
        "inlets",
        "outlets",
        "outlet_events",
        "inlet_events",
        "triggering_asset_events",
        "task_state_store",
        "asset_state_store",
        "macros",
        "var",
        "conn",
        "prev_start_date_success",
        "prev_end_date_success",
        "expanded_ti_count",
        "map_index_template",
        # A run with a logical date has these.
        "logical_date",
        "data_interval_start",
        "data_interval_end",
        "ds",
        "ds_nodash",
        "ts",
        "ts_nodash",
        "ts_nodash_with_tz",
        "prev_data_interval_start_success",
        "prev_data_interval_end_success",
        # Airflow 3 has added these.
        "task_reschedule_count",
        "partition_key",
        "partition_date",
        # Airflow 3 has dropped these.
        "execution_date",
        "prev_execution_date",
        "next_execution_date",
        "prev_execution_date_success",
        "prev_ds",
        "prev_ds_nodash",
        "next_ds",
        "next_ds_nodash",
        "yesterday_ds",
        "yesterday_ds_nodash",
        "tomorrow_ds",
        "tomorrow_ds_nodash",
        "triggering_dataset_events",
        "conf",
        "test_mode",
        # These are added while the task runs, or when it has ended.
        "resources",
        "templates_dict",
        "exception",
        "reason",
    }
)
"""Every key that a context can have. `execution.context` gives them their values."""


class Wants(NamedTuple):
    """What a function takes from the context."""

    names: tuple[str, ...]
    """The parameters that its positional arguments leave open."""
    everything: bool
    taken: frozenset[str]
    signature: inspect.Signature
    given: int
    """How many positional arguments it is called with."""
    model: Any = None
    """The class that it wants its `params` as."""

    @classmethod
    def of(cls, function: Function, positional: int) -> Wants:
        """Inspect a function that is called with this many positional arguments. The answer is cached."""
        known = _inspected.setdefault(function, {}) if type(function) is FunctionType else {}
        if positional not in known:
            wants = cls._read(_signature(function), positional)
            known[positional] = wants._replace(model=wanted_model(function, wants.signature))
        return known[positional]

    @classmethod
    def _read(cls, signature: inspect.Signature, positional: int) -> Wants:
        parameters = list(signature.parameters.values())
        ordered = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        taken = frozenset(ordered[:positional])
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        everything = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return cls(
            tuple(name for name in named if name not in taken), everything, taken, signature, positional
        )

    def pick(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments to call the function with."""
        if self.everything:
            picked = {name: context[name] for name in context if name not in self.taken}
        elif self.names:
            picked = {name: context[name] for name in self.names if name in context}
        else:
            return {}
        if self.model is not None and isinstance(picked.get("params"), Mapping):
            picked["params"] = as_model(self.model, picked["params"])
        return picked


_inspected: WeakKeyDictionary[Function, dict[int, Wants]] = WeakKeyDictionary()


def _signature(function: Function) -> inspect.Signature:
    try:
        return signature_of(function)
    except ValueError:  # a built-in that does not say what it takes
        return inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])


def determine_kwargs(func: Function, args: Collection[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `kwargs` that the function takes, when it is also given `args`."""
    return Wants.of(func, len(args)).pick(kwargs)
