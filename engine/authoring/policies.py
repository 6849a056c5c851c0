"""Cluster policies: the functions with which a team changes or rejects every DAG, task and pod."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from types import ModuleType
from typing import Any, Self

from ..model.errors import DefinitionError

_ARGUMENTS = {
    "dag_policy": ("dag",),
    "task_policy": ("task",),
    "task_instance_mutation_hook": ("task_instance", "dag_run"),
    "pod_mutation_hook": ("pod",),
    "get_airflow_context_vars": ("context",),
}
_REFUSED = {
    "get_dagbag_import_timeout": "Remove it, and give every file the time with the setting load_timeout."
}


class Policies:
    """The policies of installed packages and of `airflow_local_settings.py`."""

    def __init__(self, packages: Sequence[object] = (), local: ModuleType | None = None) -> None:
        self._functions: dict[str, list[Callable[..., Any]]] = {}
        # Airflow calls the one that it registered last first, which is the local one.
        if local is not None:
            self._add_local(local)
        if packages:
            self._add_packages(packages)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Policies], tuple[()]]:
        """A DAG that is pickled leaves its policies behind, since their module may not import elsewhere."""
        return Policies, ()

    def has(self, name: str) -> bool:
        return name in self._functions

    def call(self, name: str, *arguments: Any) -> Any:
        """Call every policy of this name, and return the first answer."""
        answers = [function(*arguments) for function in self._functions.get(name, ())]
        return next((answer for answer in answers if answer is not None), None)

    def _add_local(self, module: ModuleType) -> None:
        """Take a module's functions. They get their arguments by position, so may name them freely."""
        for name in getattr(module, "__all__", vars(module)):
            function = getattr(module, name)
            if function and name in _REFUSED:
                raise _refusal(name, module.__file__)
            if function and name in _ARGUMENTS:
                self._functions[name] = [_by_position(function)]

    def _add_packages(self, packages: Sequence[object]) -> None:
        import pluggy  # Most homes have no such package.

        manager = pluggy.PluginManager("airflow.policy")
        for package in packages:
            manager.register(package)
        for name, hook in vars(manager.hook).items():
            if name in _REFUSED:
                raise _refusal(name, hook.get_hookimpls()[0].plugin_name)
            if name in _ARGUMENTS:
                self._functions.setdefault(name, []).append(_by_name(hook, _ARGUMENTS[name]))


def _refusal(name: str, place: str | None) -> DefinitionError:
    return DefinitionError(f"Tideloop does not support the policy {name}, in {place}. {_REFUSED[name]}")


def _by_position(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = signature(function).parameters.values()
    count = sum(each.kind not in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD) for each in parameters)
    return lambda *arguments: function(*arguments[:count])


def _by_name(hook: Callable[..., list[Any]], names: Sequence[str]) -> Callable[..., Any]:
    return lambda *arguments: next(iter(hook(**dict(zip(names, arguments, strict=True)))), None)


in_force = Policies()
"""Those of the latest load in this process. `airflow.settings` offers them as the functions below."""


def dag_policy(dag: Any) -> None:
    in_force.call("dag_policy", dag)


def task_policy(task: Any) -> None:
    in_force.call("task_policy", task)


def task_instance_mutation_hook(task_instance: Any, dag_run: Any = None) -> None:
    in_force.call("task_instance_mutation_hook", task_instance, dag_run)


def pod_mutation_hook(pod: Any) -> None:
    in_force.call("pod_mutation_hook", pod)


def get_airflow_context_vars(context: Any) -> dict[str, str]:
    return in_force.call("get_airflow_context_vars", context) or {}


def hookimpl(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Mark a function of a package as a policy."""
    from pluggy import HookimplMarker

    marker = HookimplMarker("airflow.policy")(None, **options)
    return marker if function is None else marker(function)
