"""Tasks that call a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from types import FunctionType, GeneratorType
from typing import Any, ClassVar, cast

from ..engine.authoring.arguments import Checker, NoEffect
from ..engine.authoring.assets import Asset
from ..engine.authoring.computed import computed
from ..engine.authoring.decorators import returns_mapping
from ..engine.authoring.expansions import Arguments, Expansion, Rows
from ..engine.authoring.host import Context
from ..engine.authoring.keywords import CONTEXT_KEYS, Wants
from ..engine.authoring.operator import BaseOperator
from ..engine.execution.asset_events import drain
from ..engine.model.errors import ArgumentError
from ..engine.model.refusals import refuses
from .scripts import function_source

Function = Callable[..., Any]


def _is_coroutine_function(function: Any) -> bool:
    """Unlike inspect's, this also knows an object with an async `__call__`."""
    if type(function) is not FunctionType and inspect.iscoroutinefunction(type(function).__call__):
        return True
    return inspect.iscoroutinefunction(function)


class CallsFunction(BaseOperator):
    """What the Python operators and the Python sensor share."""

    template_fields = ("templates_dict", "op_args", "op_kwargs")
    _tl_wanted: Wants | None = None
    _tl_wanted_by: object = None
    _tl_wanted_is_async = False

    def __init__(
        self,
        *,
        python_callable: Function,
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Collection[str] | None = None,
        show_return_value_in_logs: NoEffect[bool] = True,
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
        self.show_return_value_in_logs = show_return_value_in_logs
        if templates_exts:
            self.template_ext = tuple(templates_exts)
        self._tl_wants()  # so that no fork has to

    def _tl_wants(self) -> Wants:
        """A subclass may change the function or its arguments at any time."""
        try:
            positional = len(self.op_args)
        except TypeError:  # It is a placeholder, which has not been rendered yet.
            positional = 0
        if (
            self._tl_wanted is None
            or self._tl_wanted_by is not self.python_callable
            or self._tl_wanted.given != positional
        ):
            self._tl_wanted = Wants.of(self.python_callable, positional)
            self._tl_wanted_by = self.python_callable
            self._tl_wanted_is_async = _is_coroutine_function(self.python_callable)
        return self._tl_wanted

    @computed
    def is_async(self) -> bool:
        return self.tl_calls_coroutine

    @property
    def tl_calls_coroutine(self) -> bool:
        if self._tl_wanted_by is self.python_callable:
            return self._tl_wanted_is_async
        return _is_coroutine_function(self.python_callable)

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """What the function is called with. By now the context has the `op_kwargs` too."""
        return self._tl_wants().pick(context)

    def tl_keyword_arguments(self, context: Context) -> dict[str, Any]:
        # As in Airflow, a key of op_kwargs that the function does not take is left out.
        if self.op_kwargs:
            context.update(self.op_kwargs)
        context["templates_dict"] = self.templates_dict
        return self.determine_kwargs(context)

    def tl_call_function(self, context: Context) -> Any:
        return self.python_callable(*self.op_args, **self.tl_keyword_arguments(context))


@refuses("PythonOperator")
class PythonOperator(CallsFunction):
    BLUE = "#ffefeb"
    ui_color = BLUE
    template_fields_renderers: ClassVar = {"templates_dict": "json", "op_args": "py", "op_kwargs": "py"}
    shallow_copy_attrs = ("python_callable", "op_kwargs")
    _tl_context: Context | None = None

    @property
    def tl_is_async(self) -> bool:
        if self.tl_is_overridden("execute"):
            return super().tl_is_async
        return self.tl_calls_coroutine and not self.tl_is_overridden("execute_callable")

    def execute(self, context: Context) -> Any:
        return self.tl_call_function(context)

    def tl_call_function(self, context: Context) -> Any:
        if type(self).aexecute is not PythonOperator.aexecute and self.tl_calls_coroutine:
            return self.tl_result_of(self.aexecute(context))
        self.op_kwargs = self.tl_keyword_arguments(context)
        if type(self).aexecute_callable is not PythonOperator.aexecute_callable and self.tl_calls_coroutine:
            return self.tl_result_of(self.aexecute_callable())
        self._tl_context = context
        try:
            return self.execute_callable()
        finally:
            self._tl_context = None  # The context holds this task, so only the collector could free the two.

    def execute_callable(self) -> Any:
        result = self.python_callable(*self.op_args, **self.op_kwargs)
        if isinstance(result, GeneratorType):
            return drain(result, self._tl_context or {})
        return self.tl_result_of(result)

    async def aexecute(self, context: Context) -> Any:
        self.op_kwargs = self.tl_keyword_arguments(context)
        return await self.aexecute_callable()

    async def aexecute_callable(self) -> Any:
        return await self.python_callable(*self.op_args, **self.op_kwargs)


class Decorated(CallsFunction):
    """What `@task` adds: its arguments are checked at once, and a dict return type means several outputs."""

    def __init__(
        self,
        *,
        multiple_outputs: bool | None = None,
        expansion: Expansion | None = None,
        strict: bool = True,
        kwargs_to_upstream: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(kwargs_to_upstream or {})
        several = returns_mapping(kwargs["python_callable"]) if multiple_outputs is None else multiple_outputs
        super().__init__(multiple_outputs=several, **kwargs)
        wants = self._tl_wants()
        signature = wants.signature
        if default_args and self.has_dag() and self.dag.tl_dialect.airflow:
            expanded = () if expansion is None else expansion.names
            names = [name for name in wants.names if name in default_args and name not in expanded]
            self.op_kwargs = {name: default_args[name] for name in names} | self.op_kwargs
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

    @computed
    def task_type(self) -> str:
        return vars(type(self)).get("tl_airflow_class", type(self).__name__)

    @computed
    def partial_kwargs(self) -> dict[str, Any]:
        return {"op_args": self.op_args, "op_kwargs": self.op_kwargs}

    @computed
    def op_kwargs_expand_input(self) -> Expansion | None:
        return self.tl_expansion

    def get_python_source(self) -> str:
        return function_source(self.python_callable)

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

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        given = super().determine_kwargs(context)
        return self._tl_absent | given if self._tl_absent else given


class DecoratedPythonOperator(Decorated, PythonOperator):
    custom_operator_name = "@task"
    tl_airflow_class = "_PythonDecoratedOperator"

    def tl_only_calls_function(self) -> bool:
        if self.__class__ is not DecoratedPythonOperator or self.op_args.__class__ is not tuple:
            return False
        wants = self._tl_wants()
        if wants.everything or self.templates_dict is not None or self.outlets:
            return False
        kwargs = self.op_kwargs
        if kwargs.__class__ is not dict or (kwargs and not all(map(wants.names.__contains__, kwargs))):
            return False
        return CONTEXT_KEYS.isdisjoint(wants.names)

    def tl_note_result(self, result: object) -> None:
        """As in Airflow, an asset that the function returns is one that it has updated."""
        if result.__class__ is list:
            self.add_outlets(item for item in cast("list[object]", result) if isinstance(item, Asset))
        elif isinstance(result, Asset):
            self.add_outlets([result])
