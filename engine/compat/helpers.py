"""The small functions of `airflow.utils` that providers and DAG files call."""

from __future__ import annotations

import os
import pkgutil
import random
import re
import signal
import string
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import filterfalse, tee
from types import ModuleType
from typing import Any, cast

from ..authoring.arguments import ArgNotSet
from ..authoring.host import mask_known_secrets
from ..execution.context import restore_environment, save_environment
from ..imports.dotted_paths import import_string
from ..model import masking
from ..model.errors import AirflowException, AirflowTaskTimeout

SET_DURING_EXECUTION = ArgNotSet()


def is_arg_set(value: object) -> bool:
    return not isinstance(value, ArgNotSet)


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    if chunk_size < 1:
        raise ValueError(f"chunk_size is {chunk_size}, which must be 1 or more.")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def as_flattened_list(iterable: Iterable[Iterable[Any]]) -> list[Any]:
    return [item for inner in iterable for item in inner]


def reduce_in_chunks(
    fn: Callable[[Any, Sequence[Any]], Any], iterable: Sequence[Any], initializer: Any, chunk_size: int = 0
) -> Any:
    return reduce(fn, chunks(iterable, chunk_size or len(iterable) or 1), initializer)


def partition(pred: Callable[[Any], object], iterable: Iterable[Any]) -> tuple[Iterable[Any], Iterable[Any]]:
    """The items that fail the test, and those that pass it."""
    failing, passing = tee(iterable)
    return filterfalse(pred, failing), filter(pred, passing)


def is_container(obj: object) -> bool:
    return isinstance(obj, Iterable) and not isinstance(obj, str)


def as_tuple(obj: Any) -> tuple[Any, ...]:
    return tuple(obj) if is_container(obj) else (obj,)


def exactly_one(*values: object) -> bool:
    if len(values) == 1 and is_container(values[0]):
        raise ValueError("exactly_one was given one collection. Unpack it with a star.")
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
    if not isinstance(k, str):
        raise TypeError(f"The key {k!r} must be a string.")
    if len(k) > max_length or not re.fullmatch(r"[\w.-]+", k):
        raise AirflowException(
            f"The key {k!r} must be up to {max_length} letters, digits, dashes, dots and underscores."
        )


def validate_group_key(k: str, max_length: int = 200) -> None:
    validate_key(k, max_length)
    if "." in k:
        raise AirflowException(f"The key {k!r} of a group must have no dots.")


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?!^)([A-Z]+)", r"_\1", camel_str).lower()


def to_boolean(astring: str | None) -> bool:
    return (astring or "").strip().lower() in ("true", "t", "yes", "y", "on", "1")


def get_random_string(length: int = 8, choices: str = string.ascii_letters + string.digits) -> str:
    return "".join(random.choices(choices, k=length))


def qualname(o: Any, use_qualname: bool = False, exclude_module: bool = False) -> str:
    """The dotted path of a function or class, or of an object's class."""
    if callable(o) and hasattr(o, "__name__"):
        module = o.__module__
        name = o.__qualname__ if use_qualname or exclude_module else o.__name__
    else:
        module = o.__class__.__module__
        name = o.__class__.__qualname__
    return name if exclude_module else f"{module}.{name}"


def is_valid_dotpath(path: object) -> bool:
    return isinstance(path, str) and all(part.isidentifier() for part in path.split("."))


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


def should_hide_value_for_key(name: object) -> bool:
    return isinstance(name, str) and masking.is_sensitive(name)


def redact(
    value: Any, name: str | None = None, max_depth: int | None = None, replacement: str = masking.MASK
) -> Any:
    """Copy a value without its secrets, however deep they lie."""
    return masking.redact(
        value, str(name or ""), mask_text=mask_known_secrets, only_strings=True, replacement=replacement
    )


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
