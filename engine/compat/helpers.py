"""The small functions of `airflow.utils` that providers and DAG files call."""

from __future__ import annotations

import os
import pkgutil
import re
import signal
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, cast

from ..authoring.arguments import ArgNotSet
from ..authoring.configuration import import_string
from ..execution import context, email
from ..execution.context import restore_environment, save_environment
from ..model.errors import AirflowException, AirflowTaskTimeout
from ..model.lookup import by_name
from ..model.masking import MASK, secrets_in

SET_DURING_EXECUTION = ArgNotSet()


def is_arg_set(value: object) -> bool:
    return not isinstance(value, ArgNotSet)


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    if chunk_size < 1:
        raise ValueError(f"chunk_size is {chunk_size}, which must be 1 or more.")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def as_flattened_list(iterable: Iterable[Iterable[Any]]) -> list[Any]:
    return [item for inner in iterable for item in inner]


def exactly_one(*values: object) -> bool:
    return sum(map(bool, values)) == 1


def at_most_one(*values: object) -> bool:
    return sum(is_arg_set(value) and bool(value) for value in values) <= 1


def merge_dicts(dict1: Mapping[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    """The second wins, at every depth."""
    deeper = (key for key in dict2 if key in dict1 and isinstance(dict2[key], dict))
    return {**dict1, **dict2, **{key: merge_dicts(dict1[key], dict2[key]) for key in deeper}}


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Drop each None, or with `mode="truthy"` each false value, and the containers that this empties."""
    if mode not in ("strict", "truthy"):
        raise ValueError(f"mode is {mode!r}, which must be 'strict' or 'truthy'.")

    def kept(pairs: Any) -> Iterator[tuple[Any, Any]]:
        for key, item in pairs:
            pruned = prune_dict(item, mode)
            if pruned is not None if mode == "strict" else pruned:
                yield key, pruned

    if isinstance(val, dict):
        return dict(kept(cast("Any", val).items()))
    return [item for _, item in kept(enumerate(cast("Any", val)))] if isinstance(val, list) else val


def validate_key(k: object, max_length: int = 250) -> None:
    if not (isinstance(k, str) and len(k) <= max_length and re.fullmatch(r"[\w.-]+", k)):
        raise AirflowException(
            f"The key {k!r} must be up to {max_length} letters, digits, dashes, dots and underscores."
        )


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?!^)([A-Z]+)", r"_\1", camel_str).lower()


def to_boolean(astring: str | None) -> bool:
    return (astring or "").strip().lower() in ("true", "t", "yes", "y", "on", "1")


def qualname(o: Any) -> str:
    named = o if hasattr(o, "__qualname__") else o.__class__
    return (
        named.__qualname__ if named.__module__ == "builtins" else f"{named.__module__}.{named.__qualname__}"
    )


def iter_namespace(ns: ModuleType) -> Iterator[pkgutil.ModuleInfo]:
    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


def add_deprecated_classes(module_imports: Mapping[str, Mapping[str, str]], package: str, **_: Any) -> None:
    """Give a package the modules that it once had. Each of their names leads to its new place."""

    def look_up(homes: Mapping[str, str], name: str) -> Any:
        if name not in homes:
            raise AttributeError(name)
        return import_string(homes[name])

    for old, homes in module_imports.items():
        module = sys.modules.setdefault(f"{package}.{old}", ModuleType(f"{package}.{old}"))
        vars(module).setdefault("__getattr__", partial(look_up, homes))


def context_merge(context: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


def context_to_airflow_vars(given: Mapping[str, Any], in_env_var_format: bool = False) -> dict[str, str]:
    found = context.TaskContext(given["ti"]).environment()
    if in_env_var_format:
        return found
    return {name.lower().replace("_", ".", 2): value for name, value in found.items()}


DEFAULT_FORMAT_PREFIX = "airflow.ctx."
AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{name}": {
        "default": f"airflow.ctx.{name.lower()}",
        "env_var_format": f"AIRFLOW_CTX_{name}",
    }
    for name in ("DAG_ID", "TASK_ID", "LOGICAL_DATE", "TRY_NUMBER", "DAG_RUN_ID", "DAG_OWNER", "DAG_EMAIL")
}


class KeywordParameters(NamedTuple):
    """The part of a context that a function takes."""

    kwargs: dict[str, Any]

    @classmethod
    def determine(cls, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> KeywordParameters:
        return cls(by_name("operators.python:determine_kwargs")(func, args, kwargs))

    def unpacking(self) -> dict[str, Any]:
        return self.kwargs

    serializing = unpacking


def redact(value: Any, name: str | None = None, **_: Any) -> Any:
    if isinstance(value, str):
        return MASK if name and any(secrets_in(value, name)) else email.redact(value)
    if isinstance(value, dict):
        return {key: redact(item, f"{name or ''} {key}") for key, item in cast("Any", value).items()}
    if isinstance(value, list | tuple):
        return [redact(item, name) for item in cast("Any", value)]
    return value


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Generator[None]:
    before = save_environment(new_env_variables)
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        restore_environment(before)


@contextmanager
def timeout(seconds: float = 1, error_message: str = "Timeout") -> Generator[None]:
    """In a task's process this interrupts the block. On a thread or the loop it can only fail it at its end."""
    # A task's process already turns SIGALRM into AirflowTaskTimeout, at a moment when that is safe.
    can_interrupt = threading.current_thread() is threading.main_thread() and callable(
        signal.getsignal(signal.SIGALRM)
    )
    started = time.monotonic()
    outer = signal.setitimer(signal.ITIMER_REAL, seconds)[0] if can_interrupt else 0
    try:
        yield
    except AirflowTaskTimeout:
        if time.monotonic() - started < seconds:
            raise
    finally:
        if can_interrupt:
            signal.setitimer(signal.ITIMER_REAL, outer and max(outer - (time.monotonic() - started), 1e-3))
    if time.monotonic() - started >= seconds > 0:
        raise AirflowTaskTimeout(error_message)
