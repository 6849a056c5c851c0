"""From stored text to plain data for people. No class is imported, and no secret is opened."""

import json
import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from ..instants import SECOND, to_datetime, to_tzinfo
from .constructed import without_class
from .models import public_fields
from .tags import TAG, TAG_TEXT

_PREVIEW = re.compile(rf'\{{{re.escape(TAG_TEXT)}:"[^"]+","preview":("(?:[^"\\]|\\.)*")')
_TAGGED = re.compile(rf'\{{{re.escape(TAG_TEXT)}:"([^"]+)"')
_JSON_TYPES = {'"': "str", "[": "list", "{": "dict", "t": "bool", "f": "bool", "n": "None"}
_TAG_TYPES = {
    "constructed": "object",
    "decimal": "Decimal",
    "duration": "timedelta",
    "microseconds": "timedelta",
    "model": "pydantic model",
    "moment": "datetime",
    "numpy": "numpy scalar",
    "object array": "array",
    "path": "Path",
    "pendulum": "datetime",
    "pendulum date": "date",
    "record": "object",
    "time of day": "time",
    "uuid": "UUID",
}
"""The tags that are not the names by which people know their types."""


def type_name(start: str) -> str:
    """Name the type of an encoded value, from only the start of its text."""
    if found := _TAGGED.match(start):
        return _TAG_TYPES.get(found[1], found[1])
    return _JSON_TYPES.get(start[:1]) or ("int" if start.removeprefix("-").isdecimal() else "float")


def readable(text: str) -> Any:
    """An encoded value as JSON data: a date is its ISO text, an object its fields, and a table its preview."""
    return json.loads(text, object_hook=_show if TAG_TEXT in text else None)


def preview(start: str) -> str | None:
    """What `readable` gives for a table or an array, from only the start of its text. None for other values."""
    found = _PREVIEW.match(start)
    return None if found is None else json.loads(found[1])


_FORMS: dict[str, Callable[[Any], Any]] = {
    "Timestamp": itemgetter(0),
    "constructed": lambda parts: without_class(parts[1]),
    "datetime": lambda parts: to_datetime(parts[0]).astimezone(to_tzinfo(parts[1])).isoformat(),
    "dict": lambda pairs: {str(key): item for key, item in pairs},
    "duration": lambda parts: parts[0] / SECOND,
    "microseconds": lambda count: count / SECOND,
    "model": public_fields,
    "moment": itemgetter(0),
    "numpy": itemgetter(0),
    "object": itemgetter(2),
    "object array": itemgetter(0),
    "pendulum": itemgetter(0),
    "record": itemgetter(1),
    "time of day": itemgetter(0),
}


def _show(item: dict[str, Any]) -> Any:
    if TAG not in item:
        return item
    if "preview" in item:
        return item["preview"]
    form = _FORMS.get(item[TAG])
    return item["value"] if form is None else form(item["value"])
