"""`SomeOperator.partial(...).expand(...)`: a task whose operator is made afresh for each index."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from ..model.errors import ArgumentError
from ..model.signatures import signature_of
from .arguments import Checker
from .computed import computed
from .expansions import Arguments, Expansion, Product, Rows
from .operator import BaseOperator
from .options import ATTRIBUTES, PER_INDEX
from .placeholders import outputs_in
from .scope import place

_PLACING = ("task_id", "dag", "task_group", "default_args")
_SHARED = {*ATTRIBUTES.values(), "is_setup", "is_teardown", "on_failure_fail_dagrun"} - PER_INDEX
"""What scheduling has read from the mapped task, and an index's constructor therefore cannot change."""


class Partial:
    def __init__(self, kind: type[BaseOperator], given: dict[str, Any]) -> None:
        if "task_id" not in given:
            raise ArgumentError(f"{kind.__name__}.partial() lacks the argument 'task_id'. Pass it by name.")
        self.operator_class = kind
        self.kwargs = given
        self._owner = f"The task {given['task_id']!r}"
        self._group = place(given.get("dag"), given.get("task_group"))

    def expand(self, **arguments: Any) -> MappedOperator:
        return self._make(Product(self._owner, arguments), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        return self._make(Rows(self._owner, kwargs), strict)

    def _make(self, expansion: Expansion, strict: bool) -> MappedOperator:
        given: dict[str, Any] = self.kwargs | {"task_group": self._group}
        common = [name for name in given if name in ATTRIBUTES or name in (*_PLACING, "params")]
        options = {name: given.pop(name) for name in common}
        return MappedOperator(
            operator_class=self.operator_class, given=given, expansion=expansion, strict=strict, **options
        )


class _AnyMappedTask(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """Count an expanded `@task` as a MappedOperator, as it is in Airflow."""
        return isinstance(instance, BaseOperator) and instance.tl_expansion is not None


def _of_its_class(name: str) -> Any:
    return computed(lambda task: getattr(task.operator_class, name))


class MappedOperator(BaseOperator, metaclass=_AnyMappedTask):
    operator_extra_links = _of_its_class("operator_extra_links")
    template_ext = _of_its_class("template_ext")
    template_fields = _of_its_class("template_fields")
    template_fields_renderers = _of_its_class("template_fields_renderers")
    ui_color = _of_its_class("ui_color")
    ui_fgcolor = _of_its_class("ui_fgcolor")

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
        default_args = dict(default_args or {})
        group = place(options.get("dag"), options.get("task_group"))
        if group is not None and group.dag.tl_dialect.airflow == 3:
            default_args = _option_defaults(operator_class) | default_args
        super().__init__(default_args=default_args, **options)
        self.operator_class = operator_class  # pyright: ignore[reportAttributeAccessIssue]
        self.tl_shared_arguments = given
        self._tl_strict = strict
        self._tl_defaults = {name: value for name, value in default_args.items() if name not in ATTRIBUTES}
        unknown = {*given, *expansion.names} - _parameters(operator_class) - ATTRIBUTES.keys()
        Checker(expansion.owner).refuse_unknown(sorted(unknown), operator_class)
        self.tl_expand_over(expansion)
        self._tl_check(expansion.names)
        for output in outputs_in(given):
            output.operator.tl_add_edge(self)

    @computed
    def partial_kwargs(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ATTRIBUTES if hasattr(self, name)
        } | self.tl_shared_arguments

    def tl_with_arguments(self, arguments: Arguments) -> BaseOperator:
        self._tl_check(arguments)
        own = self.__dict__
        options = {name: own[attribute] for name, attribute in ATTRIBUTES.items() if attribute in own}
        given: dict[str, Any] = options | {"params": self.params} | self.tl_shared_arguments | arguments
        task = object.__new__(self.operator_class)
        task.tl_stands_for = self
        task.__init__(
            task_id=self.task_id,
            dag=self.get_dag(),
            task_group=self.task_group,
            default_args=self._tl_defaults,
            **given,
        )
        task.__dict__.update({name: own[name] for name in _SHARED & own.keys()})
        return task

    def _tl_check(self, names: Collection[str]) -> None:
        expansion = self.tl_expansion
        assert expansion is not None
        expansion.refuse_shared(names, self.tl_shared_arguments if self._tl_strict else ())
        for name in names:
            if name in _PLACING or (name in ATTRIBUTES and name not in PER_INDEX):
                raise ArgumentError(
                    f"{expansion.owner} expands over {name!r}, which its instances share. Pass it to partial()."
                )

    def resolve_template_files(self) -> None:
        """Do nothing: the operator of each index reads its own files."""

    def __getattr__(self, name: str) -> Any:
        shared = self.__dict__.get("tl_shared_arguments", {})
        if name in shared:
            return shared[name]
        return object.__getattribute__(self, name)  # which raises, with the reason if the name is refused

    def _tl_ask(self, name: str) -> bool:
        """Put a question about its kind to an operator that has the common arguments, but was never constructed."""
        sample = object.__new__(self.operator_class)
        sample.__dict__.update(self.tl_shared_arguments)
        try:
            return getattr(sample, name)
        except AttributeError:  # the answer hangs on an argument that is expanded
            return False

    @property
    def tl_is_async(self) -> bool:
        return self._tl_ask("tl_is_async")

    @property
    def tl_is_resumable(self) -> bool:
        return self._tl_ask("tl_is_resumable")

    @computed
    def task_type(self) -> str:
        return self.operator_class.__name__

    @computed
    def operator_name(self) -> str:
        return getattr(self.operator_class, "custom_operator_name", None) or self.task_type


@cache
def _parameters(kind: type[BaseOperator]) -> frozenset[str]:
    return frozenset(name for base in kind.__mro__ for name in signature_of(base.__init__).parameters)


@cache
def _option_defaults(kind: type[BaseOperator]) -> dict[str, Any]:
    """The defaults that a class's constructors give to common options, such as `retries=3`."""
    bases = kind.__mro__[: kind.__mro__.index(BaseOperator)]
    constructors = [vars(base)["__init__"] for base in reversed(bases) if "__init__" in vars(base)]
    parameters = [each for init in constructors for each in signature_of(init).parameters.values()]
    return {p.name: p.default for p in parameters if p.name in ATTRIBUTES and p.default is not p.empty}
