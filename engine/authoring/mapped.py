"""`SomeOperator.partial(...).expand(...)`: a task whose operator is made afresh for each index."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from contextvars import Context as Scope
from functools import cache
from typing import Any

from ..model.errors import ArgumentError
from .arguments import Checker
from .expansions import Arguments, Expansion, Product, Rows
from .host import HOST, current_host
from .operator import BaseOperator
from .options import ATTRIBUTES, PER_INDEX
from .placeholders import outputs_in
from .scope import place

_PLACING = ("task_id", "dag", "task_group", "default_args")
_CARRIED_OVER = {
    *ATTRIBUTES.values(),
    *("task_id", "task_group", "upstream_task_ids", "downstream_task_ids", "params", "tl_mapped_by"),
    *("is_setup", "is_teardown", "on_failure_fail_dagrun"),
}


class Partial:
    def __init__(self, kind: type[BaseOperator], given: dict[str, Any]) -> None:
        if "task_id" not in given:
            raise ArgumentError(f"{kind.__name__}.partial() lacks the argument 'task_id'. Pass it by name.")
        self._kind, self._given, self._owner = kind, given, f"The task {given['task_id']!r}"
        self._group = place(given.get("dag"), given.get("task_group"))

    def expand(self, **arguments: Any) -> MappedOperator:
        return self._make(Product(self._owner, arguments), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        return self._make(Rows(self._owner, kwargs), strict)

    def _make(self, expansion: Expansion, strict: bool) -> MappedOperator:
        given: dict[str, Any] = self._given | {"task_group": self._group}
        options = {
            name: given.pop(name)
            for name in list(given)
            if name in ATTRIBUTES or name in (*_PLACING, "params")
        }
        return MappedOperator(
            operator_class=self._kind, given=given, expansion=expansion, strict=strict, **options
        )


class MappedOperator(BaseOperator):
    def __init__(
        self,
        *,
        operator_class: type[BaseOperator],
        given: dict[str, Any],
        expansion: Expansion,
        strict: bool,
        default_args: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(default_args=default_args, **options)
        self.operator_class, self.partial_kwargs, self._strict = operator_class, given, strict
        self._defaults = {
            name: value for name, value in (default_args or {}).items() if name not in ATTRIBUTES
        }
        unknown = {*given, *expansion.names} - _parameters(operator_class) - ATTRIBUTES.keys()
        Checker(expansion.owner).refuse_unknown(sorted(unknown), operator_class)
        self.tl_expand_over(expansion)
        self._check(expansion.names)
        for output in outputs_in(given):
            output.operator.tl_add_edge(self)

    def tl_with_arguments(self, arguments: Arguments) -> BaseOperator:
        self._check(arguments)
        options = {
            name: getattr(self, attribute) for name, attribute in ATTRIBUTES.items() if name in self.__dict__
        }
        scope = Scope()  # so that it joins no DAG that happens to be open
        scope.run(HOST.set, current_host())
        given = options | self.partial_kwargs | arguments
        task = scope.run(self.operator_class, task_id=self.task_id, default_args=self._defaults, **given)
        own = task.__dict__.get("params")
        task.__dict__.update(
            {name: self.__dict__[name] for name in _CARRIED_OVER & self.__dict__.keys() - PER_INDEX}
        )
        if own:
            task.params = type(own)(self.params)
            task.params.merge(own)
        return task

    def _check(self, names: Collection[str]) -> None:
        assert self.tl_expansion is not None
        self.tl_expansion.refuse_shared(names, self.partial_kwargs if self._strict else ())
        for name in names:
            if name in _PLACING or (name in ATTRIBUTES and name not in PER_INDEX):
                raise ArgumentError(
                    f"{self.tl_expansion.owner} expands over {name!r}, which its instances share. Pass it to partial()."
                )

    def set_xcomargs_dependencies(self) -> None:
        """Its arguments are not yet fields."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["partial_kwargs"][name]
        except KeyError:
            raise AttributeError(
                f"The mapped task {self.__dict__.get('task_id')!r} has no {name!r}."
            ) from None

    def _ask(self, name: str) -> bool:
        """Put a question about its kind to an operator that has the common arguments, but was never constructed."""
        sample = object.__new__(self.operator_class)
        sample.__dict__.update(self.partial_kwargs)
        try:
            return getattr(sample, name)
        except AttributeError:  # the answer hangs on an argument that is expanded
            return False

    @property
    def tl_is_async(self) -> bool:
        return self._ask("tl_is_async")

    @property
    def tl_is_resumable(self) -> bool:
        return self._ask("tl_is_resumable")

    @property
    def task_type(self) -> str:
        return self.operator_class.__name__

    @property
    def operator_name(self) -> str:
        return getattr(self.operator_class, "custom_operator_name", None) or self.task_type


@cache
def _parameters(kind: type[BaseOperator]) -> frozenset[str]:
    return frozenset(name for base in kind.__mro__ for name in inspect.signature(base.__init__).parameters)
