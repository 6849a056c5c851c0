"""From stored text back to the value. This imports and calls the value's classes, so it is for tasks."""

import base64
import json
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from . import arrays, constructed, frames, lakes, models, objects, secrets, times
from .tags import TAG, TAG_TEXT, scan


def decode(text: str) -> Any:
    return _decode_tagged(text) if TAG_TEXT in text else scan(text)[0]


_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "compressed": lambda text: decode(arrays.decompress(text).decode()),
    "constructed": constructed.read_constructed,
    "decimal": lambda text: import_module("decimal").Decimal(text),
    "dict": dict,
    "frozenset": frozenset,
    "model": models.read_model,
    "object": objects.read_object,
    "path": Path,
    "record": objects.read_record,
    "secret": lambda parts: secrets.masked(decode(secrets.decrypt(*parts))),
    "set": set,
    "tuple": tuple,
    "uuid": lambda text: import_module("uuid").UUID(text),
    **arrays.READERS,
    **frames.READERS,
    **lakes.READERS,
    **times.READERS,
}


def _unpack(item: dict[str, Any]) -> Any:
    return _READERS[item[TAG]](item["value"]) if TAG in item else item


_decode_tagged = json.JSONDecoder(object_hook=_unpack).decode
