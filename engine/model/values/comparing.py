"""Checking, for the writer, that a value is read back equal."""

from collections.abc import Callable
from datetime import datetime
from enum import Enum
from functools import lru_cache
from typing import Any

from ..errors import XComError, describe
from . import frames, models, objects
from .classes import entry_for
from .unpacking import decode

Parts = Callable[[Any], dict[Any, Any]]


def require_equal(value: object, text: str) -> None:
    name = type(value).__qualname__
    try:
        copy = decode(text)
    except Exception as error:  # the value's own class runs, and may raise anything
        raise XComError(
            f"XCom cannot hold this {name}, since reading it back fails with {describe(error)}. "
            "Fix the class, or return plain data."
        ) from error
    path = _difference(value, copy)
    if path is not None:
        place = f" in {'.'.join(path)}" if path else ""
        raise XComError(
            f"XCom cannot hold this {name}, since it would be read back with a difference{place}. "
            "Fix the class, or return plain data."
        )


def _difference(value: Any, copy: Any) -> list[str] | None:
    """The way to the first part that differs, or None.

    `==` alone would not do: NaN is not equal to itself, a table has no truth value,
    and a class is a new one once its file has been loaded again.
    """
    if value is copy:
        return None
    parts_of = _parts_function(value.__class__)
    if parts_of is None:
        return None if _is_equal(value, copy) else []
    if parts_of is not _parts_function(copy.__class__):
        return []
    parts = parts_of(value)
    copied_parts = parts_of(copy)
    if len(parts) != len(copied_parts):
        return []
    for name, part in parts.items():
        path = _difference(part, copied_parts[name]) if name in copied_parts else []
        if path is not None:
            return [str(name), *path]
    return None


def _is_equal(value: Any, copy: Any) -> bool:
    kind: Any = value.__class__
    is_namesake = kind.__qualname__ == copy.__class__.__qualname__
    if kind.__eq__ is object.__eq__:
        return is_namesake
    if value == copy or (value != value and copy != copy):
        return True
    return is_namesake and kind is not copy.__class__


def _item_parts(items: Any) -> dict[Any, Any]:
    return dict(enumerate[Any](items))


def _set_parts(members: Any) -> dict[Any, Any]:
    without_nan = {member: None for member in members if member == member}
    return {"size": len(members), "members": without_nan.keys()}


def _moment_parts(moment: datetime) -> dict[Any, Any]:
    """In a repeated hour, times of two zones are never equal to Python."""
    return {"time": moment.isoformat()}


class _Values:
    """An array or a column, compared as a whole."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __eq__(self, other: Any) -> bool:
        if hasattr(self.array, "equals"):
            return self.array.equals(other.array)
        return self.array.tobytes() == other.array.tobytes()


def _array_parts(array: Any) -> dict[Any, Any]:
    values = array.tolist() if array.dtype.kind == "O" else _Values(array)
    return {"dtype": str(array.dtype), "shape": array.shape, "values": values}


def _column_parts(column: Any) -> dict[Any, Any]:
    return {"cells": column.tolist()} if str(column.dtype) == "object" else {"values": _Values(column.array)}


def _series_parts(series: Any) -> dict[Any, Any]:
    return {"name": series.name, "index": series.index, **_column_parts(series)}


def _index_parts(index: Any) -> dict[Any, Any]:
    return {"names": list(index.names), "levels": list(map(_column_parts, frames.levels_of(index)))}


def _frame_parts(frame: Any) -> dict[Any, Any]:
    columns = list(map(_column_parts, frames.columns_of(frame)))
    return {"labels": frame.columns, "index": frame.index, "columns": columns}


_PARTS: dict[str, Parts] = {
    "builtins.dict": dict,
    "builtins.frozenset": _set_parts,
    "builtins.list": _item_parts,
    "builtins.set": _set_parts,
    "builtins.tuple": _item_parts,
    "collections.deque": _item_parts,
    "datetime.datetime": _moment_parts,
    "numpy.ndarray": _array_parts,
    "pandas.DataFrame": _frame_parts,
    "pandas.Index": _index_parts,
    "pandas.Series": _series_parts,
}


def _member_parts(member: Enum) -> dict[Any, Any]:
    return {"value": member.value}


@lru_cache(256)
def _parts_function(kind: type[object]) -> Parts | None:
    if issubclass(kind, Enum):
        return _member_parts
    if models.is_model(kind):
        return models.compared_fields
    if objects.fields_of(kind) is not None:
        return objects.compared_fields
    return entry_for(kind, _PARTS)
