"""XCom's encoding: JSON, with a tag on each value that JSON has no form for. Never pickle."""

import base64
import json
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum
from importlib import import_module
from itertools import chain, compress
from operator import methodcaller
from pathlib import Path, PurePath
from typing import Any, cast

import msgspec

from .errors import XComError
from .instants import to_micros, to_pendulum, zone_of

# No real key starts with NUL, so a user's dict is never taken for a tagged value.
_TAG = "\0type"
_TAG_TEXT = json.dumps(_TAG)
_NESTS = (list, tuple, dict, set, frozenset)
_SLIGHT = {int, bool, type(None)}
_PLAIN, _NONE = frozenset({*_SLIGHT, str, list, dict}), frozenset[type]()
"""What the faster encoder writes as the other does. A float may be NaN, which it would turn into null."""
_encode_plain = msgspec.json.Encoder().encode
_DEEPEST, _SHORT = 100, 4096
_values_of = methodcaller("values")


def encode(value: object, limit: int, nested_tuples: bool = True) -> str:
    """Airflow 2 turns a tuple inside a list or dict into a list; `nested_tuples=False` does the same."""
    item: Any = value
    size, kinds = (0, _NONE) if _is_slight(item) else measure(item, limit)
    if size > limit:
        raise _too_large(size, limit)
    if kinds <= _PLAIN:
        try:
            if len(data := _encode_plain(item)) <= limit:
                return data.decode()
        except (TypeError, ValueError):  # such as a lone surrogate, which only the other encoder escapes
            pass
    has_tuples = any(issubclass(kind, tuple) for kind in kinds) if nested_tuples else isinstance(item, tuple)
    try:
        text = _dumps(_tag_tuples(item) if has_tuples else item)
    except XComError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise XComError(f"XCom cannot hold this value: {error}. Return plain data instead.") from None
    if len(text) > limit:
        raise _too_large(len(text), limit)
    return text


def measure(value: object, limit: int) -> tuple[int, frozenset[type]]:
    """A lower bound on the length of a value's JSON, and the classes in it. Counting stops past `limit`.

    So a value that is far too large is refused in a moment, though its text would fill the memory.
    """
    size, level, seen = 0, cast("list[Any]", [value]), _NONE
    for _ in range(_DEEPEST):
        seen |= (kinds := set(map(type, level)))
        size += sum(map(len, _among(level, kinds, (str, bytes))))
        nests = _among(level, kinds, _NESTS)
        size += 2 * sum(map(len, nests))
        if size > limit or not nests:
            return size, seen
        dicts = _among(level, kinds, (dict,))
        level = [*chain.from_iterable(nests), *chain.from_iterable(map(_values_of, dicts))]
    return size, seen | {tuple}  # anything may lie deeper; the encoder names a value that contains itself


def _is_slight(value: Any) -> bool:
    """Most results are a few short items, which need no measuring."""
    kind: Any = value.__class__
    if kind is not dict and kind is not list:
        return kind in _SLIGHT or (kind is str and len(value) <= _SHORT)
    if len(value) > 16:
        return False
    for key in value if kind is dict else ():
        if key.__class__ is not str:
            return False
    for item in value.values() if kind is dict else value:
        if item.__class__ not in _SLIGHT and (item.__class__ is not str or len(item) > _SHORT):
            return False
    return True


def _among(items: list[Any], kinds: set[Any], bases: tuple[type, ...]) -> list[Any]:
    """Those of the items that are of these classes, picked without a loop in Python. `kinds` are all their types."""
    wanted = {kind for kind in kinds if issubclass(kind, bases)}
    if len(wanted) in (0, len(kinds)):
        return items if wanted else []
    return list(compress(items, map(wanted.__contains__, map(type, items))))


def decode(text: str) -> Any:
    return _tagged.decode(text) if _TAG_TEXT in text else _scan(text, 0)[0]


def readable(text: str) -> Any:
    """An encoded value as plain JSON data, for showing. None of its classes is imported."""

    def untag(item: dict[str, Any]) -> Any:
        if item.get(_TAG) == "datetime":
            return _untag(item).isoformat()
        return item["value"][2] if item.get(_TAG) == "object" else item["value"] if _TAG in item else item

    return json.loads(text, object_hook=untag if _TAG_TEXT in text else None)


def split(text: str) -> list[Any]:
    """The items of an encoded list, tuple or dict, each for `encode_item`. None of their classes is imported."""
    value = _scan(text, 0)[0]
    if isinstance(value, list):
        return cast("list[Any]", value)
    return value["value"] if _TAG in value else [{_TAG: "tuple", "value": pair} for pair in value.items()]


def join(texts: list[str]) -> str:
    """The list of these encoded values."""
    return f"[{','.join(texts)}]"


def encode_item(item: Any) -> str:
    return _dumps(item)


def _too_large(size: int, limit: int) -> XComError:
    return XComError(
        f"The value takes {size:,} bytes or more, and XCom holds at most {limit:,}. "
        "Write it to a file and return the path, or raise the setting max_xcom_bytes."
    )


def _tag_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tag_tuples(item) for key, item in cast("dict[Any, Any]", value).items()}
    if isinstance(value, list | tuple):
        items = [_tag_tuples(item) for item in cast("list[Any]", value)]
        return items if isinstance(value, list) else {_TAG: "tuple", "value": items}
    return value


def _tag(value: Any) -> Any:
    """Give JSON a form for a value that it does not know."""
    kind: Any = value.__class__
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(cast("Mapping[Any, Any]", value))
    if kind.__module__ == "numpy" and hasattr(value, "item") and not value.shape:
        return value.item()
    name, content = _describe(value, kind)
    return {_TAG: name, "value": _tag_tuples(content)}


def _describe(value: Any, kind: Any) -> tuple[str, Any]:
    if isinstance(value, datetime):
        if value.tzinfo is None:
            return "naive", value.isoformat()
        return "datetime", [to_micros(value), zone_of(value.tzinfo)]
    if isinstance(value, date | time):
        return "date" if isinstance(value, date) else "time", value.isoformat()
    if isinstance(value, timedelta):
        return "timedelta", value.total_seconds()
    if isinstance(value, bytes | bytearray):
        return "bytes", base64.b64encode(value).decode()
    if isinstance(value, PurePath):
        return "path", str(value)
    if kind in (set, frozenset):
        return kind.__name__, list(value)
    if f"{kind.__module__}.{kind.__name__}" in ("decimal.Decimal", "uuid.UUID"):
        return kind.__module__, str(value)
    if hasattr(kind, "serialize") and hasattr(kind, "deserialize"):
        fields = value.serialize()
    elif hasattr(kind, "__dataclass_fields__"):
        fields = {
            f.name: getattr(value, f.name) for f in import_module("dataclasses").fields(value) if f.init
        }
    elif hasattr(kind, "__attrs_attrs__"):
        fields = {f.alias: getattr(value, f.name) for f in kind.__attrs_attrs__ if f.init}
    elif hasattr(kind, "model_validate"):
        fields = value.model_dump(by_alias=True)
    else:
        raise XComError(
            f"XCom cannot hold a value of type {kind.__qualname__}. "
            "Return JSON data, dates or a dataclass; or write it to a file and return the path."
        )
    if "<locals>" in kind.__qualname__:
        raise XComError(f"XCom cannot hold a {kind.__qualname__}. Define the class at the top of its module.")
    return "object", [kind.__module__, kind.__qualname__, fields]


def _rebuild(module: str, name: str, fields: Any) -> Any:
    try:
        kind: Any = sys.modules.get(module) or import_module(module)
        for part in name.split("."):
            kind = getattr(kind, part)
    except (ImportError, AttributeError):
        return fields  # the class lives in a DAG file that this process has not loaded
    if hasattr(kind, "deserialize"):
        return kind.deserialize(fields, getattr(kind, "__version__", 0))
    if hasattr(kind, "model_validate"):
        return kind.model_validate(fields)
    if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__"):
        return kind(**fields)
    raise XComError(f"{module}.{name} is no longer a class that XCom can hold.")


_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "naive": datetime.fromisoformat,
    "datetime": lambda parts: to_pendulum(parts[0]).in_timezone(import_module("pendulum").timezone(parts[1])),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
    "bytes": base64.b64decode,
    "path": Path,
    "decimal": lambda text: import_module("decimal").Decimal(text),
    "uuid": lambda text: import_module("uuid").UUID(text),
    "object": lambda parts: _rebuild(*parts),
}


def _untag(item: dict[str, Any]) -> Any:
    return _READERS[item[_TAG]](item["value"]) if _TAG in item else item


_dumps = json.JSONEncoder(default=_tag, separators=(",", ":"), check_circular=False).encode
_scan = json.JSONDecoder().raw_decode
_tagged = json.JSONDecoder(object_hook=_untag)
