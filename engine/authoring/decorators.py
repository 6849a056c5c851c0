"""TaskFlow: `@task`, `@dag`, `@task_group`, `@setup` and `@teardown`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Coroutine, Mapping
from functools import partial, update_wrapper, wraps
from typing import (
    TYPE_CHECKING,
    Any,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    cast,
    get_origin,
    get_type_hints,
    is_typeddict,
    overload,
)

from ..model.errors import AirflowSkipException, ArgumentError, DefinitionError
from ..model.lookup import by_name
from ..model.signatures import signature_of
from .arguments import NOTSET
from .dag import DAG, Airflow2DAG, Airflow3DAG
from .expansions import Expansion, GroupArgument, Product, Rows
from .operator import BaseOperator
from .placeholders import XComArg
from .scope import place
from .task_group import MappedTaskGroup, TaskGroup

if TYPE_CHECKING:
    from .task_types import SensorDecorator, Task, TaskArguments, TaskDecorator, decorator_like

Function = Callable[..., Any]
P = ParamSpec("P")
R = TypeVar("R")

_OPERATORS = {
    "python": "operators.python:DecoratedPythonOperator",
    "branch": "operators.branch:DecoratedBranchOperator",
    "short_circuit": "operators.branch:DecoratedShortCircuitOperator",
    "bash": "operators.bash:DecoratedBashOperator",
    "virtualenv": "operators.virtualenv:DecoratedVirtualenvOperator",
    "external_python": "operators.virtualenv:DecoratedExternalPythonOperator",
    "branch_virtualenv": "operators.virtualenv:DecoratedBranchVirtualenvOperator",
    "branch_external_python": "operators.virtualenv:DecoratedBranchExternalPythonOperator",
    "sensor": "sensors.python:DecoratedSensor",
}


class _Factory:
    """A decorated function: calling it adds to the open DAG."""

    def __init__(self, function: Function, options: dict[str, Any]) -> None:
        if not callable(function):
            raise ArgumentError(
                f"A decorator was given {function!r}. Pass its arguments by name: task_id=..."
            )
        update_wrapper(self, function, updated=())
        self.function = function
        self.kwargs = options
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.shared: dict[str, Any] = {}
        """The arguments given to `partial`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def override(self, **options: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, kwargs=self.kwargs | options)
        return twin

    def partial(self, **arguments: Any) -> Self:
        twin = self.override()
        twin.shared = self.shared | arguments
        return twin

    def expand(self, **arguments: Any) -> Any:
        return self._expand(Product(self._owner, arguments), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> Any:
        return self._expand(Rows(self._owner, kwargs), strict)

    @property
    def _owner(self) -> str:
        raise NotImplementedError

    def _expand(self, expansion: Expansion, strict: bool) -> Any:
        raise NotImplementedError


class TaskFactory(_Factory):
    decorator_name = "task"
    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    returns_dag_result = False

    def __init__(self, function: Function, options: dict[str, Any], kind: str | type) -> None:
        super().__init__(function, options)
        self.kwargs = dict[str, Any](task_id=self.name) | options
        self._kind = kind

    @property
    def operator_class(self) -> Any:
        return by_name(_OPERATORS[self._kind]) if isinstance(self._kind, str) else self._kind

    @property
    def function_signature(self) -> inspect.Signature:
        return signature_of(self.function)

    @property
    def multiple_outputs(self) -> bool:
        given = self.kwargs.get("multiple_outputs")
        return returns_mapping(self.function) if given is None else bool(given)

    def __call__(self, /, *args: Any, **kwargs: Any) -> XComArg:
        return self._make(op_args=args, op_kwargs=self.shared | kwargs)

    @property
    def _owner(self) -> str:
        return f"The task {self.kwargs['task_id']!r}"

    def _expand(self, expansion: Expansion, strict: bool) -> XComArg:
        return self._make(op_kwargs=self.shared, expansion=expansion, strict=strict)

    def _make(self, **arguments: Any) -> XComArg:
        options = dict(self.kwargs)
        fails_run = options.pop("on_failure_fail_dagrun", self.on_failure_fail_dagrun)
        if group := place(options.get("dag"), options.get("task_group")):
            options["task_id"] = group.tl_free_name(options["task_id"])
        task: BaseOperator = self.operator_class(python_callable=self.function, **arguments, **options)
        has_doc = task.doc or task.doc_md or task.doc_json or task.doc_rst or task.doc_yaml
        takes_docstring = task.tl_expansion is None or not group or group.dag.tl_dialect.airflow is None
        if self.function.__doc__ and takes_docstring and not has_doc:  # Airflow gives a mapped task none
            task.doc_md = self.function.__doc__
        if self.is_setup:
            task.as_setup()
        if self.is_teardown:
            task.as_teardown(on_failure_fail_dagrun=fails_run)
        if self.returns_dag_result:
            task.returns_dag_result = True
        return task.output


def returns_mapping(function: Function) -> bool:
    """Whether a function's annotation says that it returns a dict, which means several outputs."""
    annotation = signature_of(function).return_annotation if inspect.isfunction(function) else None
    if isinstance(annotation, str):
        try:
            annotation = get_type_hints(function)["return"]
        except Exception:  # it names something that exists only for type checkers
            return bool(re.fullmatch(r"(typing\.)?(dict|Dict|Mapping)(\[.*\])?", annotation))
    kind = get_origin(annotation) or annotation
    return is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, Mapping))


class TaskDecorators:
    """`@task`, and its other kinds as attributes: `@task.branch`, `@task.bash` and so on."""

    # `__getattr__` makes these too. They are declared for type checkers.
    branch: TaskDecorators
    sensor: SensorDecorator

    def __init__(self, kind: str = "python", **options: Any) -> None:
        self._kind = kind
        self._options = options

    @overload
    def __call__(
        self, python_callable: Callable[P, Coroutine[Any, Any, R]], **options: Unpack[TaskArguments]
    ) -> Task[Callable[P, Any], R]: ...
    @overload
    def __call__(
        self, python_callable: Callable[P, R], **options: Unpack[TaskArguments]
    ) -> Task[Callable[P, Any], R]: ...
    @overload
    def __call__(self, **options: Unpack[TaskArguments]) -> TaskDecorator: ...
    def __call__(self, python_callable: Function | None = None, **options: Any) -> Any:
        if python_callable is None:
            return partial(self, **options)
        return TaskFactory(python_callable, self._options | options, self._kind)

    def run_if(
        self, condition: Function, skip_message: str | None = None
    ) -> Callable[[TaskFactory], TaskFactory]:
        return partial(_guarded, condition, False, skip_message)

    def skip_if(
        self, condition: Function, skip_message: str | None = None
    ) -> Callable[[TaskFactory], TaskFactory]:
        return partial(_guarded, condition, True, skip_message)

    def __getattr__(self, kind: str) -> Any:
        if kind in _OPERATORS:
            return TaskDecorators(kind, **self._options)
        if kind.startswith("_"):
            raise AttributeError(kind)
        from ..imports.providers import task_decorator  # it is slow to import, and rarely needed

        return task_decorator(kind)


def _guarded(condition: Function, skip_when: bool, message: str | None, factory: TaskFactory) -> TaskFactory:
    if not isinstance(factory, TaskFactory):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise DefinitionError("@task.run_if and @task.skip_if must stand above a @task decorator.")
    earlier: Any = factory.kwargs.get("pre_execute")

    def guard(context: Any) -> Any:
        if bool(condition(context)) is skip_when:
            raise AirflowSkipException(message or "Its condition rules it out.")
        return earlier and earlier(context)

    return factory.override(pre_execute=guard)


task = TaskDecorators()


class _GroupFactory(_Factory):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fill(self._group(TaskGroup), args, kwargs)

    @property
    def _owner(self) -> str:
        return f"The group {self.kwargs.get('group_id', self.name)!r}"

    def _expand(self, expansion: Expansion, strict: bool) -> Any:
        expansion.refuse_shared(expansion.names, self.shared if strict else ())
        parameters = {
            p.name: p for p in signature_of(self.function).parameters.values() if p.kind not in _VARIADIC
        }
        arguments = {name: GroupArgument(expansion, name) for name in expansion.names}
        for name, parameter in parameters.items():
            if isinstance(expansion, Rows) and not (strict and name in self.shared):
                default = NOTSET if parameter.default is parameter.empty else parameter.default
                arguments[name] = GroupArgument(expansion, name, self.shared.get(name, default))
        group = self._group(MappedTaskGroup)
        expansion.refuse_nesting(group)
        group.tl_expansion = expansion
        group.tl_mapped_by = group.group_id
        returned = self._fill(group, (), arguments)
        expansion.link(group.roots)
        return returned

    def _group(self, kind: type[TaskGroup]) -> TaskGroup:
        defaults = {
            "group_id": self.name,
            "tooltip": self.function.__doc__ or "",
            "add_suffix_on_collision": True,
        }
        return kind(**defaults | self.kwargs)  # pyright: ignore[reportArgumentType]

    def _fill(self, group: TaskGroup, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with group:
            returned = self.function(*args, **self.shared | kwargs)
        return group if returned is None else returned


def task_group(group_id: str | Function | None = None, **options: Any) -> Any:
    if callable(group_id):
        return _GroupFactory(group_id, options)
    return partial(_GroupFactory, options=options | ({"group_id": group_id} if group_id else {}))


def _marked(function: Function, **marks: bool) -> TaskFactory:
    if isinstance(function, _GroupFactory):
        raise DefinitionError(f"The group {function.name!r} cannot be marked in this way. Mark its tasks.")
    factory: TaskFactory = function.override() if isinstance(function, TaskFactory) else task(function)
    vars(factory).update(marks)
    return factory


def setup(func: Function) -> TaskFactory:
    return _marked(func, is_setup=True)


def teardown(function: Function | None = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    mark = partial(_marked, is_teardown=True, on_failure_fail_dagrun=on_failure_fail_dagrun)
    return mark if function is None else mark(function)


def result(function: Function) -> TaskFactory:
    """Mark the task whose return value is that of its DAG."""
    return _marked(function, returns_dag_result=True)


def _dag_decorator(kind: type[DAG]) -> Function:
    def dag(dag_id: str | Function = "", *more: Any, **options: Any) -> Any:
        """Turn a function into a factory of DAGs. Its arguments become the DAG's params."""
        if callable(dag_id):
            return dag()(dag_id)

        def decorate(function: Function) -> Callable[..., DAG]:
            @wraps(function)
            def build(*args: Any, **kwargs: Any) -> DAG:
                bound = signature_of(function).bind(*args, **kwargs)
                bound.apply_defaults()
                arguments: dict[str, Any] = {"doc_md": function.__doc__} | options
                with kind(dag_id or function.__name__, *more, **arguments) as made:
                    for name, value in bound.arguments.items():
                        if bound.signature.parameters[name].kind not in _VARIADIC:
                            bound.arguments[name] = made.param(name, value)
                    returned = function(*bound.args, **bound.kwargs)
                    if isinstance(returned, XComArg):
                        made.add_result(cast("XComArg", returned))
                return made

            return build

        return decorate

    return dag


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
if TYPE_CHECKING:
    dag = decorator_like(DAG, DAG)
else:
    dag = _dag_decorator(DAG)
airflow2_dag = _dag_decorator(Airflow2DAG)
airflow3_dag = _dag_decorator(Airflow3DAG)
