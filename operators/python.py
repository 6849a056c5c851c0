"""Tasks that call a Python function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple, get_origin, get_type_hints, is_typeddict
from weakref import WeakKeyDictionary

from ..engine.authoring.arguments import Checker
from ..engine.authoring.assets import Metadata
from ..engine.authoring.expansions import Arguments, Expansion, Rows
from ..engine.authoring.host import Context
from ..engine.authoring.operator import BaseOperator
from ..engine.execution.context import CONTEXT_KEYS
from ..engine.model.errors import AirflowException, ArgumentError

Function = Callable[..., Any]


class Wants(NamedTuple):
    """What a function takes from the context."""

    names: tuple[str, ...]
    """The parameters that its positional arguments leave open."""
    everything: bool
    taken: frozenset[str]
    signature: inspect.Signature
    given: int
    """How many positional arguments it is called with."""

    @classmethod
    def of(cls, function: Function, positional: int) -> Wants:
        known = _inspected.setdefault(function, {}) if type(function) is FunctionType else {}
        if positional not in known:
            known[positional] = cls._read(_signature(function), positional)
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
        if self.everything:
            return {name: context[name] for name in context if name not in self.taken}
        return {name: context[name] for name in self.names if name in context}


_inspected: WeakKeyDictionary[Function, dict[int, Wants]] = WeakKeyDictionary()


def _signature(function: Function) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in that does not say what it takes
        return inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])


def determine_kwargs(func: Function, args: Collection[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return Wants.of(func, len(args)).pick(kwargs)


class CallsFunction(BaseOperator):
    """What the Python operators and the Python sensor share."""

    template_fields = ("templates_dict", "op_args", "op_kwargs")
    tl_caller = "execute"
    """The method that calls the function."""
    _tl_wanted: Wants | None = None
    _tl_wanted_by: object = None

    def __init__(
        self,
        *,
        python_callable: Function,
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Collection[str] | None = None,
        show_return_value_in_logs: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(python_callable):
            wanted = "a function. Leave off the () after its name"
            raise Checker(f"The task {self.task_id!r}").error("python_callable", python_callable, wanted)
        self.python_callable = python_callable
        self.op_args: Any = op_args or ()
        self.op_kwargs: Any = op_kwargs or {}
        self.templates_dict = templates_dict
        if templates_exts:
            self.template_ext = tuple(templates_exts)
        self._tl_wants()  # so that no fork has to

    def _tl_wants(self) -> Wants:
        """A subclass may change the function or its arguments at any time."""
        positional = len(self.op_args) if hasattr(self.op_args, "__len__") else 0
        if (
            self._tl_wanted is None
            or self._tl_wanted_by is not self.python_callable
            or self._tl_wanted.given != positional
        ):
            self._tl_wanted, self._tl_wanted_by = (
                Wants.of(self.python_callable, positional),
                self.python_callable,
            )
        return self._tl_wanted

    @property
    def tl_is_async(self) -> bool:
        return super().tl_is_async if self.tl_is_overridden("execute") else self.tl_calls_coroutine

    @property
    def tl_calls_coroutine(self) -> bool:
        function: Any = self.python_callable
        if type(function) is not FunctionType and inspect.iscoroutinefunction(type(function).__call__):
            return True
        return inspect.iscoroutinefunction(function)

    def tl_keyword_arguments(self, context: Context) -> dict[str, Any]:
        wants = self._tl_wants()
        context["templates_dict"] = self.templates_dict
        if not (wants.names or wants.everything):
            return {}
        # As in Airflow, a key of op_kwargs that the function does not take is left out.
        return wants.pick(context) | wants.pick(self.op_kwargs)

    def tl_call_function(self, context: Context) -> Any:
        result = self.python_callable(*self.op_args, **self.tl_keyword_arguments(context))
        if isinstance(result, GeneratorType):
            result = _drain(result, context)
        is_ours = type(self) is DecoratedPythonOperator or not self.tl_is_overridden(self.tl_caller)
        return result if is_ours else self.tl_result_of(result)


class PythonOperator(CallsFunction):
    ui_color = "#ffefeb"

    def execute(self, context: Context) -> Any:
        return self.tl_call_function(context)


class Decorated(CallsFunction):
    """What `@task` adds: its arguments are checked at once, and a dict return type means several outputs."""

    def __init__(
        self,
        *,
        multiple_outputs: bool | None = None,
        expansion: Expansion | None = None,
        strict: bool = True,
        **kwargs: Any,
    ) -> None:
        function = kwargs["python_callable"]
        several = _returns_mapping(function) if multiple_outputs is None else multiple_outputs
        super().__init__(multiple_outputs=several, **kwargs)
        wants = self._tl_wants()
        signature = wants.signature
        # A context value that this run lacks, such as `ds` with no logical date, arrives as None.
        self._tl_absent = {
            name: None
            for name in wants.names
            if name in CONTEXT_KEYS and signature.parameters[name].default is inspect.Parameter.empty
        }
        self._tl_strict = strict
        if expansion is not None:
            self.tl_expand_over(expansion)
            expansion.refuse_shared(expansion.names, self.op_kwargs if strict else ())
        self._tl_fit(
            () if expansion is None else expansion.names, is_complete=not isinstance(expansion, Rows)
        )

    def tl_with_arguments(self, arguments: Arguments) -> BaseOperator:
        if isinstance(self.tl_expansion, Rows):
            self.tl_expansion.refuse_shared(arguments, self.op_kwargs if self._tl_strict else ())
            self._tl_fit(arguments, is_complete=True)
        self.op_kwargs = self.op_kwargs | arguments
        return self

    def _tl_fit(self, expanded: Collection[str], is_complete: bool) -> None:
        signature = self._tl_wants().signature
        try:
            bind = signature.bind if is_complete else signature.bind_partial
            bind(*self.op_args, **self._tl_absent | self.op_kwargs | dict.fromkeys(expanded))
        except TypeError as error:
            raise ArgumentError(
                f"The call of the task {self.task_id!r} does not fit its function: {error}."
            ) from None

    def tl_keyword_arguments(self, context: Context) -> dict[str, Any]:
        given = super().tl_keyword_arguments(context)
        return self._tl_absent | given if self._tl_absent else given


class DecoratedPythonOperator(Decorated, PythonOperator):
    custom_operator_name = "@task"


def _drain(steps: Any, context: Context) -> Any:
    """A function may yield Metadata about its outlets before it returns."""
    while True:
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value
        if not isinstance(step, Metadata):
            raise AirflowException(
                f"A task's function can yield only Metadata, not {step!r:.80}. Return a list instead."
            )
        context["outlet_events"].take(step)


def _returns_mapping(function: Function) -> bool:
    annotation = getattr(function, "__annotations__", {}).get("return")
    if isinstance(annotation, str):
        try:
            annotation = get_type_hints(function)["return"]
        except Exception:  # it names something that exists only for type checkers
            return bool(re.fullmatch(r"(typing\.)?(dict|Dict|Mapping)(\[.*\])?", annotation))
    kind = get_origin(annotation) or annotation
    return is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, Mapping))
