"""Naming a class in a stored value, and finding it again."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from ..errors import XComError

T = TypeVar("T")
ClassName = list[Any]
"""The module and the qualified name; after them, the arguments of a generic class."""


def entry_for(kind: type, table: Mapping[str, T]) -> T | None:
    """The entry of the class or its nearest base. Keys are such as `pandas.Series`, so no library is imported."""
    for name in _lineage(kind):
        if name in table:
            return table[name]
    return None


@lru_cache(256)
def _lineage(kind: type) -> list[str]:
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


@lru_cache(256)
def name_of(kind: Any) -> ClassName:
    """The name under which a reader will find the class."""
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        return _generic_name(generic["origin"], generic["args"])
    name = [kind.__module__, kind.__qualname__]
    if getattr(find_class(name), "__name__", None) != kind.__name__:
        raise XComError(
            f"XCom cannot hold a {kind.__qualname__}, since no reader could find that class. "
            "Define the class at the top of its module, under its own name."
        )
    return name


def _generic_name(origin: Any, arguments: tuple[Any, ...]) -> ClassName:
    """Arguments that have no name are left out, since pydantic does not compare them."""
    name = name_of(origin)
    try:
        return [*name, *map(_argument_name, arguments)]
    except XComError:
        return name


def _argument_name(argument: Any) -> ClassName | None:
    origin = get_origin(argument)
    if argument is type(None):
        return None
    if origin in (Union, UnionType):
        return ["typing", "Union", *map(_argument_name, get_args(argument))]
    if isinstance(origin, type):
        return [*name_of(origin), *map(_argument_name, get_args(argument))]
    if not isinstance(argument, type):
        raise XComError(f"{argument!r} is not a class.")
    return name_of(argument)


def find_class(name: ClassName) -> Any:
    """The class, or None if this process lacks it, as when it lives in another DAG file."""
    module, qualified_name, *arguments = name
    try:
        kind: Any = sys.modules.get(module) or import_module(module)
        for part in qualified_name.split("."):
            kind = getattr(kind, part)
    except (ImportError, AttributeError):
        return None
    if not arguments:
        return kind
    return kind[tuple(argument and (find_class(argument) or Any) for argument in arguments)]


def no_longer_held(name: ClassName) -> XComError:
    return XComError(f"{name[0]}.{name[1]} is no longer a class that XCom can hold.")
