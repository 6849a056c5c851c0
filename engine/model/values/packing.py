"""From a value to data that JSON can write: which form each class takes."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any, Self

from ..errors import XComError
from . import arrays, constructed, frames, lakes, models, objects, secrets, times
from .classes import entry_for
from .sizes import IntegerKeys, Irregular
from .tags import SCALARS, SEPARATORS, TAG, Packed, Packer, dumps, tagged

Form = Callable[[Any, Packer], Packed]


def pack_exactly(value: Any) -> Packed:
    """Keep every class and key. This is how the insides of objects, sets and tables are packed."""
    kind: Any = value.__class__
    return value if kind in SCALARS else _form_of(kind)(value, pack_exactly)


def _pack_list(items: Any, pack: Packer) -> Packed:
    return list(items) if SCALARS.issuperset(map(type, items)) else list(map(pack, items))


def _pack_dict(entries: Any, pack: Packer) -> Packed:
    if TAG not in entries and {str}.issuperset(map(type, entries)):
        return {key: pack(item) for key, item in entries.items()}
    pairs = zip(_pack_list(entries, pack), _pack_list(entries.values(), pack), strict=True)
    return tagged("dict", list(pairs))


def _pack_mapping(mapping: Any, pack: Packer) -> Packed:
    entries = dict(mapping)
    if len(entries) != len(mapping):
        raise XComError(f"XCom cannot hold a {type(mapping).__name__} that repeats a key. Return its items.")
    return pack(entries)


def _pack_tuple(items: Any, pack: Packer) -> Packed:
    """A named tuple keeps its class if a reader could find that."""
    if hasattr(items, "_fields"):
        with suppress(XComError):
            return constructed.pack_constructed(items, pack)
    return tagged("tuple", _pack_list(items, pack))


def _pack_bytes(data: bytes, _: Packer) -> Packed:
    return tagged("bytes", base64.b64encode(data).decode())


def _refuse(value: object, _: Packer) -> Packed:
    raise XComError(
        f"XCom cannot hold a value of type {type(value).__qualname__}. Return plain data, a dataclass, "
        "a pydantic model or a DataFrame; or write it to a file and return the path."
    )


_CERTAIN: dict[str, Form] = {
    "builtins.bytearray": _pack_bytes,
    "builtins.bytes": _pack_bytes,
    "decimal.Decimal": lambda number, _: tagged("decimal", str(number)),
    "numpy.generic": arrays.pack_scalar,
    "pathlib.PurePosixPath": lambda path, _: tagged("path", str(path)),
    "uuid.UUID": lambda identifier, _: tagged("uuid", str(identifier)),
    **times.PACKERS,
    **lakes.PACKERS,
}
"""The forms that lose nothing, whatever the value."""
_CERTAIN_FORMS = frozenset(_CERTAIN.values())

_FORMS: dict[str, Form] = {
    **dict.fromkeys(constructed.ARGUMENTS, constructed.pack_constructed),
    **_CERTAIN,
    **frames.PACKERS,
    "builtins.dict": _pack_dict,
    "builtins.float": lambda number, _: float.__float__(number),
    "builtins.frozenset": lambda items, pack: tagged("frozenset", _pack_list(items, pack)),
    "builtins.int": lambda number, _: int.__int__(number),
    "builtins.list": _pack_list,
    "builtins.set": lambda items, pack: tagged("set", _pack_list(items, pack)),
    "builtins.str": lambda text, _: str.__str__(text),
    "builtins.tuple": _pack_tuple,
    "numpy.ndarray": arrays.pack_array,
    "tideloop.Secret": secrets.pack_secret,
}


def _is_json(kind: type) -> bool:
    return issubclass(kind, str | int | float | list | tuple | dict)


@lru_cache(256)
def _form_of(kind: type[object]) -> Form:
    if issubclass(kind, Enum):
        return constructed.pack_constructed
    if table_form := entry_for(kind, lakes.PACKERS):  # a DeltaTable is also a dataclass, with no fields
        return table_form
    if not _is_json(kind):
        if models.is_model(kind):
            return models.pack_model
        if objects.serializes_itself(kind):
            return objects.pack_serialized
        if objects.fields_of(kind) is not None:
            return objects.pack_record
    return entry_for(kind, _FORMS) or (_pack_mapping if issubclass(kind, Mapping) else _refuse)


class ValuePacker:
    """Packs the lists, tuples and dicts of a whole value as one dialect does, and all else exactly.

    A subclass of one of JSON's classes, such as a `StrEnum` or a named tuple, becomes that class, as in Airflow.
    """

    def __init__(self, airflow: int | None) -> None:
        self._airflow = airflow
        self.doubtful: list[tuple[Any, Packed]] = []
        """The parts that only reading them again can show to be equal, each with its packed form."""

    @classmethod
    def of(cls, value: object, airflow: int | None) -> Self:
        """Airflow 2 treats a value that is itself a tuple as 3 treats every value."""
        return cls(3 if airflow == 2 and isinstance(value, tuple) else airflow)

    def dump(self, value: object, kinds: frozenset[type]) -> str:
        """`kinds` are the classes in the value. Unless one needs it, no Python code walks the lists and dicts."""
        if any(map(self._needs_walk, kinds)):
            return dumps(self.pack(value))
        return json.dumps(value, default=self.pack, separators=SEPARATORS, check_circular=False)

    def _needs_walk(self, kind: type) -> bool:
        if kind is IntegerKeys:
            return self._airflow is None
        if issubclass(kind, tuple):
            return self._airflow != 2
        return kind is Irregular or (kind.__module__ == "numpy" and issubclass(kind, float))

    def pack(self, value: Any) -> Packed:
        kind: Any = value.__class__
        if kind in SCALARS:
            return value
        if issubclass(kind, dict):
            return _pack_dict(value if self._airflow is None else self._with_text_keys(value), self.pack)
        if issubclass(kind, list | tuple):
            items = _pack_list(value, self.pack)
            return items if issubclass(kind, list) or self._airflow == 2 else tagged("tuple", items)
        form = _form_of(kind)
        if form is arrays.pack_scalar and self._is_plain_number(value):
            return value.item()
        if _is_json(kind) and form is not arrays.pack_scalar:
            return value
        if form is _pack_mapping:
            return form(value, self.pack)
        packed = form(value, pack_exactly)
        if form not in _CERTAIN_FORMS:
            self.doubtful.append((value, packed))
        return packed

    def _is_plain_number(self, scalar: Any) -> bool:
        """Whether a numpy scalar arrives as Python's own number."""
        if self._airflow is None:
            return arrays.is_number(scalar)
        return self._airflow == 2 and isinstance(scalar, float)

    def _with_text_keys(self, entries: dict[Any, Any]) -> dict[str, Any]:
        converted = {self._key_text(key): item for key, item in entries.items()}
        if len(converted) < len(entries):
            texts = Counter(map(self._key_text, entries))
            raise XComError(
                f"XCom makes a dict's keys text, as Airflow does, and two keys would become "
                f"{texts.most_common(1)[0][0]!r:.80}. Give the dict keys of one type."
            )
        return converted

    def _key_text(self, key: object) -> str:
        if isinstance(key, str):
            return str.__str__(key)
        if self._airflow != 2:
            return str(key)
        if key is None or isinstance(key, int | float):
            return dumps(key)
        raise XComError(
            f"XCom cannot hold a dict with the key {key!r:.80} under Airflow 2. Make the key text."
        )
