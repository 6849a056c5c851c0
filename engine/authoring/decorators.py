"""TaskFlow: `@task`, `@dag`, `@task_group`, `@setup` and `@teardown`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from typing import Any, Self, overload

from ..model.errors import AirflowSkipException, ArgumentError, DefinitionError
from ..model.lookup import by_name
from .arguments import NOTSET
from .dag import DAG, Airflow2DAG, Airflow3DAG
from .expansions import Expansion, GroupArgument, Product, Rows
from .placeholders import XComArg
from .scope import place
from .task_group import TaskGroup

Function = Callable[..., Any]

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
        self.function, self.options = function, options
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.shared: dict[str, Any] = {}
        """The arguments given to `partial`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def override(self, **options: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, options=self.options | options)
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
    def __init__(self, function: Function, options: dict[str, Any], kind: str | type) -> None:
        super().__init__(function, options)
        self.kind = kind
        self.finish: Callable[[XComArg], XComArg] = lambda output: output

    def __call__(self, /, *args: Any, **kwargs: Any) -> XComArg:
        return self._make(op_args=args, op_kwargs=self.shared | kwargs)

    @property
    def _owner(self) -> str:
        return f"The task {self.options.get('task_id', self.name)!r}"

    def _expand(self, expansion: Expansion, strict: bool) -> XComArg:
        return self._make(op_kwargs=self.shared, expansion=expansion, strict=strict)

    def _make(self, **arguments: Any) -> XComArg:
        options: dict[str, Any] = {"task_id": self.name, "doc_md": self.function.__doc__} | self.options
        if group := place(options.get("dag"), options.get("task_group")):
            options["task_id"] = group.free_name(options["task_id"])
        operator = by_name(_OPERATORS[self.kind]) if isinstance(self.kind, str) else self.kind
        return self.finish(operator(python_callable=self.function, **arguments, **options).output)


class TaskDecorators:
    """`@task`, and its other kinds as attributes: `@task.branch`, `@task.bash` and so on."""

    def __init__(self, kind: str = "python", **options: Any) -> None:
        self._kind, self._options = kind, options

    @overload
    def __call__(self, python_callable: Function, **options: Any) -> TaskFactory: ...
    @overload
    def __call__(self, **options: Any) -> Callable[[Function], TaskFactory]: ...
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
        return by_name("engine.compat.registry:task_decorator")(kind)


def _guarded(condition: Function, skip_when: bool, message: str | None, factory: TaskFactory) -> TaskFactory:
    if not isinstance(factory, TaskFactory):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise DefinitionError("@task.run_if and @task.skip_if must stand above a @task decorator.")
    earlier = factory.options.get("pre_execute")

    def guard(context: Any) -> Any:
        if bool(condition(context)) is skip_when:
            raise AirflowSkipException(message or "Its condition rules it out.")
        return earlier and earlier(context)

    return factory.override(pre_execute=guard)


task = TaskDecorators()


class _GroupFactory(_Factory):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fill(self._group(), args, kwargs)

    @property
    def _owner(self) -> str:
        return f"The group {self.options.get('group_id', self.name)!r}"

    def _expand(self, expansion: Expansion, strict: bool) -> Any:
        expansion.refuse_shared(expansion.names, self.shared if strict else ())
        parameters = {
            p.name: p for p in inspect.signature(self.function).parameters.values() if p.kind not in _VARIADIC
        }
        arguments = {name: GroupArgument(expansion, name) for name in expansion.names}
        for name, parameter in parameters.items() if isinstance(expansion, Rows) else ():
            if not (strict and name in self.shared):
                default = NOTSET if parameter.default is parameter.empty else parameter.default
                arguments[name] = GroupArgument(expansion, name, self.shared.get(name, default))
        group = self._group()
        expansion.refuse_nesting(group)
        group.tl_expansion, group.tl_mapped_by = expansion, group.group_id
        result = self._fill(group, (), arguments)
        expansion.link(group.roots)
        return result

    def _group(self) -> TaskGroup:
        defaults = {
            "group_id": self.name,
            "tooltip": self.function.__doc__ or "",
            "add_suffix_on_collision": True,
        }
        return TaskGroup(**defaults | self.options)  # pyright: ignore[reportArgumentType]

    def _fill(self, group: TaskGroup, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with group:
            result = self.function(*args, **self.shared | kwargs)
        return group if result is None else result


def task_group(group_id: str | Function | None = None, **options: Any) -> Any:
    if callable(group_id):
        return _GroupFactory(group_id, options)
    return partial(_GroupFactory, options=options | ({"group_id": group_id} if group_id else {}))


def _marked(function: Function, mark: Callable[[XComArg], XComArg]) -> TaskFactory:
    if isinstance(function, _GroupFactory):
        raise DefinitionError(f"The group {function.name!r} cannot be a setup or teardown. Mark its tasks.")
    factory: TaskFactory = function.override() if isinstance(function, TaskFactory) else task(function)
    factory.finish = mark
    return factory


def setup(function: Function) -> TaskFactory:
    return _marked(function, XComArg.as_setup)


def teardown(function: Function | None = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    mark = partial(XComArg.as_teardown, on_failure_fail_dagrun=on_failure_fail_dagrun)
    return partial(_marked, mark=mark) if function is None else _marked(function, mark)


def _dag_decorator(kind: type[DAG]) -> Function:
    def dag(dag_id: str | Function = "", *more: Any, **options: Any) -> Any:
        """Turn a function into a factory of DAGs. Its arguments become the DAG's params."""
        if callable(dag_id):
            return dag()(dag_id)

        def decorate(function: Function) -> Callable[..., DAG]:
            @wraps(function)
            def build(*args: Any, **kwargs: Any) -> DAG:
                bound = inspect.signature(function).bind(*args, **kwargs)
                bound.apply_defaults()
                with kind(
                    dag_id or function.__name__, *more, **{"doc_md": function.__doc__} | options
                ) as made:
                    for name, value in bound.arguments.items():
                        if bound.signature.parameters[name].kind not in _VARIADIC:
                            bound.arguments[name] = made.param(name, value)
                    function(*bound.args, **bound.kwargs)
                return made

            return build

        return decorate

    return dag


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
dag = _dag_decorator(DAG)
airflow2_dag = _dag_decorator(Airflow2DAG)
airflow3_dag = _dag_decorator(Airflow3DAG)
