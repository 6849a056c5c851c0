"""Turning any value into JSON that is equal wherever the value means the same."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from enum import Enum
from typing import Any

UTC = timezone.utc  # noqa: UP017
NOTHING: tuple[Any, ...] = (None, [], {})
"""The ways of saying that something was not given."""
_DEEPEST = 12
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_DAG_MODULE = re.compile(r"\b(unusual_prefix_[0-9a-f]{40}|dag_[0-9a-f]{8})_")
_ASSET_JOINS = {"AssetAll": "all of", "DatasetAll": "all of", "AssetAny": "any of", "DatasetAny": "any of"}


def plain(value: Any, depth: int = 0) -> Any:
    """Describe a value. Classes go by their bare names, since their modules differ between the two sides."""
    kind: Any = value.__class__
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        value = value.replace(sys.executable, "<its own Python>")
        return _DAG_MODULE.sub("", _ADDRESS.sub("", value)).encode(errors="backslashreplace").decode()
    if isinstance(value, (int, float)):
        return value if abs(value) < 2**53 else repr(value)
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).isoformat()
    if isinstance(value, timedelta):
        return str(timedelta(seconds=value.total_seconds()))
    if isinstance(value, (date, time, tzinfo, bytes, range)):
        return str(getattr(value, "name", value))
    if depth > _DEEPEST:
        return f"<{kind.__name__}>"
    if issubclass(kind, Mapping) and kind.__name__ != "ParamsDict":
        return {str(plain(key)): plain(item, depth + 1) for key, item in value.items()}
    if issubclass(kind, (list, tuple)):
        return [plain(item, depth + 1) for item in value]
    if issubclass(kind, (set, frozenset)):
        return sorted((plain(item, depth + 1) for item in value), key=str)
    return _plain_object(value, depth + 1)


def _plain_object(value: Any, depth: int) -> Any:
    kind: Any = value.__class__
    names = {base.__name__ for base in kind.__mro__}
    if issubclass(kind, functools.partial):
        return {"call": plain(value.func), "with": plain([value.args, value.keywords], depth)}
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"<{value.__name__}>"
    if names & {"DAG", "TaskGroup", "BaseOperator", "MappedOperator"}:
        return f"<{getattr(value, 'node_id', None) or value.dag_id}>"
    if "ParamsDict" in names:
        return {name: plain(value.get_param(name), depth) for name in value}
    if "Param" in names:
        return plain({"default": value.dump()["value"], "schema": value.schema}, depth)
    if "DagParam" in names:
        return f"<the param {getattr(value, '_name', None) or value.name}>"
    if "LiteralValue" in names:
        return plain(value.value, depth)
    if hasattr(kind, "iter_references"):
        return label_of_output(value)
    if names & {"Asset", "Dataset"}:
        return f"<the asset {value.uri}>"
    if kind.__name__ in _ASSET_JOINS:
        members = [plain(each, depth) for each in value.objects]
        return members[0] if len(members) == 1 else {_ASSET_JOINS[kind.__name__]: sorted(members, key=str)}
    if names & {"AssetAlias", "DatasetAlias", "_DatasetAliasCondition", "AssetRef"}:
        return f"<the asset {getattr(value, 'name', None) or value.uri}>"
    if isinstance(value, os.PathLike) or names & {"Decimal", "UUID", "relativedelta", "Pattern", "UPath"}:
        return str(value)  # pyright: ignore[reportUnknownArgumentType]
    if "ArgNotSet" in names or repr(value) == "NOTSET":
        return None
    if callable(getattr(kind, "to_dict", None)) and kind.__module__.startswith("kubernetes"):
        return plain(value.to_dict(), depth)
    fields = {name: plain(each, depth) for name, each in _fields(value).items()}
    return {"class": kind.__name__, **{name: each for name, each in fields.items() if each not in NOTHING}}


def _fields(value: Any) -> dict[str, Any]:
    """Find what an object holds. Of Airflow's own classes, which Tideloop writes anew, only what is templated."""
    module: str = value.__class__.__module__
    is_rewritten = module.startswith(("tideloop.", "airflow.")) and not module.startswith(
        "airflow.providers."
    )
    names = getattr(value, "template_fields", ()) if is_rewritten else getattr(value, "__dict__", ())
    return {name: getattr(value, name, None) for name in names if not name.startswith(("_", "tl_"))}


def label_of_output(output: Any, *_: object, **__: object) -> str:
    """Name the XComs that a task's output stands for. This also takes the place of its `resolve`."""
    if type(output).__name__ in ("MappedArgument", "GroupArgument"):
        return "<an argument of its mapped group>"
    references = (f"{task.task_id}.{key}" for task, key in output.iter_references())
    return f"<the XCom {', '.join(references)}>"
