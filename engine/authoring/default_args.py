"""Filling in the arguments of an operator's constructor, from `default_args` and from where it is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..model.errors import ArgumentError
from ..model.signatures import signature_of
from .params import ParamsDict
from .scope import place

if TYPE_CHECKING:
    from .task_group import TaskGroup

Init = TypeVar("Init", bound=Callable[..., None])
OUR_PACKAGES = ("tideloop.engine.", "tideloop.operators.", "tideloop.sensors.")
_NO_DEFAULTS: dict[str, Any] = {}


def with_default_args(init: Init) -> Init:
    """Wrap an operator's `__init__`, so that `default_args` fill the parameters that it names."""
    signature = signature_of(init)
    parameters = list(signature.parameters.values())[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = [p.name for p in named]
    required = [p.name for p in named if p.default is p.empty]
    fillable = frozenset(names) - {"params"}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    is_users = not init.__module__.startswith(OUR_PACKAGES)

    @wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        outer: dict[str, Any] | None = self.tl_given_defaults
        own = outer or _NO_DEFAULTS
        if given := kwargs.pop("default_args", None):
            own = own | given
        self.tl_given_defaults = own
        group = place(kwargs.get("dag"), kwargs.get("task_group"))
        defaults = own
        if group is not None:
            defaults = group.tl_inherited_args() | own if own else group.tl_inherited_args()
        positional = names[: len(args)]
        if defaults:
            for name in fillable.intersection(defaults).difference(positional):
                kwargs.setdefault(name, defaults[name])
            if "default_args" in fillable:
                kwargs["default_args"] = defaults
        if is_users and takes_any:
            _add_surroundings(kwargs, group, defaults)
        for name in required:
            if name not in kwargs and name not in positional:
                task = f" {kwargs['task_id']!r}" if "task_id" in kwargs else ""
                raise ArgumentError(
                    f"The {type(self).__name__}{task} lacks the argument {name!r}. Pass it by name."
                )
        init(self, *args, **kwargs)
        if outer is None:
            self.tl_given_defaults = None
            self.tl_finish_construction()

    wrapper.__signature__ = signature  # pyright: ignore[reportAttributeAccessIssue]
    return cast("Init", wrapper)


def _add_surroundings(kwargs: dict[str, Any], group: TaskGroup | None, defaults: Mapping[str, Any]) -> None:
    """Add what the task gets from its DAG and group to a constructor's arguments.

    Airflow hands these to every constructor, and subclasses read them from their `**kwargs`.
    """
    airflow = group and group.dag.tl_dialect.airflow
    if group is None or airflow is None:
        return
    kwargs["default_args"] = dict(defaults)
    if group.dag.params:
        params = ParamsDict(group.dag.params)
        params.merge(kwargs.get("params"))
        kwargs["params"] = params
    if airflow == 3:
        kwargs["dag"] = group.dag
        kwargs["task_group"] = group
