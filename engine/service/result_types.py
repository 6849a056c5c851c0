"""Sending the type of a command's result along with the result.

The type is written once, as the return annotation of the service's method. The CLI cannot afford to import
the services to read it, so the leader describes it in JSON and the caller rebuilds it. A description is a list:
a name, and then the descriptions of the type's arguments. `list[int]` is `["list", ["int"]]`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

_STANDARD: dict[str, Any] = {
    "Any": Any,
    "None": NoneType,
    "...": Ellipsis,
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "bytes": bytes,
    "datetime": datetime,
    "timedelta": timedelta,
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "Sequence": Sequence,
    "Mapping": Mapping,
    "Union": Union,
}
_NAMES = {kind: name for name, kind in _STANDARD.items()} | {UnionType: "Union", None: "None"}
_OUR_PACKAGE = "tideloop.engine."


@cache
def describe_result(function: Callable[..., Any]) -> msgspec.Raw:
    """Describe the type that a function returns or, for an async generator, the type that it yields."""
    kind = get_type_hints(function)["return"]
    if inspect.isasyncgenfunction(function):
        kind = get_args(kind)[0]
    return msgspec.Raw(msgspec.json.encode(_describe(kind)))


@cache
def decoder_for(description: bytes) -> msgspec.json.Decoder[Any]:
    """Return a decoder for values of the described type."""
    return msgspec.json.Decoder(_rebuild(msgspec.json.decode(description)))


def _describe(kind: Any) -> list[Any]:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return ["Literal", *get_args(kind)]
    name = _NAMES.get(origin) or f"{origin.__module__}:{origin.__name__}"
    return [name, *map(_describe, get_args(kind))]


def _rebuild(description: list[Any]) -> Any:
    name, *arguments = description
    if name == "Literal":
        return Literal[tuple(arguments)]
    origin = _STANDARD[name] if name in _STANDARD else _our_class(name)
    if not arguments:
        return origin
    return origin[tuple(map(_rebuild, arguments))]


def _our_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module.startswith(_OUR_PACKAGE):
        raise TypeError(
            f"A command cannot return {name}, which is neither a standard type nor one of Tideloop's."
        )
    return getattr(import_module(module), attribute)
