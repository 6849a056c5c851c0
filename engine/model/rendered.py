"""A task's rendered fields, from the task's own values to what is stored and shown.

`capture` runs beside the task and copies the start of each value as plain data. `conceal` runs where the
secrets are known: it masks the copy, and only then cuts it to its limit.
"""

import math
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .errors import describe, storable
from .masking import Masker, is_sensitive
from .views import Fields

LONGEST_PREVIEW = 1_000_000
"""A preview is not stored, so it may have this many characters of each field."""
_SPARE = 16_384
"""Characters that are captured beyond the limit, so that a secret which crosses it is whole, and is masked."""
_DEEPEST = 30
_PER_ITEM = 2
"""What an item adds to the text of its container."""
_SIMPLE = 2000
"""About how many characters the fields of a task may have in all, to count as simple."""
_PER_SIMPLE_ITEM = 10
_LARGEST_NUMBER = 2**63
_encode = msgspec.json.Encoder().encode
_type: Callable[[object], Any] = type  # A proxy lies about its `__class__`.


class Captured(Struct, array_like=True, gc=False):
    """A task's fields, not yet masked."""

    fields: bytes = b"{}"
    """As a JSON object."""
    is_simple: bool = False
    """They are short, and none of their names marks a secret."""
    partial: tuple[str, ...] = ()
    """The fields of which only the start was captured."""
    error: str | None = None
    """Why there are no fields."""


class RenderedFields(Struct, Fields, frozen=True, omit_defaults=True):
    """What a try ran with, or a preview of what a task would run with. Secrets are masked."""

    fields: dict[str, Any] = {}
    """By name, as JSON would hold them. Any other object is given as its text."""
    is_preview: bool = False
    """They were rendered just now, from today's code and Variables, and nothing has run with them."""
    try_number: int | None = None
    """The try that ran with them. None for a preview."""
    truncated: list[str] = []
    """The fields that were too long to keep whole. Each is the start of its text."""
    error: str | None = None
    """Why they could not be rendered."""
    is_kept: bool = True
    """False for a try of which there is no record, such as one that ran before fields were stored."""

    @property
    def texts(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.fields.items()}

    @property
    def origin(self) -> str:
        """A sentence that says where they come from."""
        if self.is_preview:
            return "This is a preview from today's code and Variables. Nothing has run with it."
        if not self.is_kept:
            return f"No fields are on record for try {self.try_number}."
        if self.error is not None:
            return f"The fields of try {self.try_number} could not be rendered."
        if not self.fields:
            return f"Try {self.try_number} had nothing to render."
        return f"This is what try {self.try_number} ran with."


def capture(values: dict[str, Any], limit: int) -> Captured:
    """Copy each value as plain data, up to somewhat over `limit` characters of it."""
    if _room_after(values, "", _SIMPLE) >= 0:
        try:
            return Captured(_encode(values), True)
        except UnicodeError:
            pass
    fields: dict[str, Any] = {}
    partial: list[str] = []
    for name, value in values.items():
        copier = _Copier(limit + _SPARE)
        try:
            fields[name] = copier.copy(value, _DEEPEST)
        except Exception as error:  # A `__str__` may raise, which must not fail the task.
            fields[name] = storable(f"<{type(value).__name__}: {type(error).__name__}>")
        if copier.room < 0:
            partial.append(name)
    return Captured(_encode(fields), partial=tuple(partial))


def _room_after(container: Any, path: str, room: int) -> int:
    """Take the size of a container from `room`. It comes out negative unless JSON holds all of it as it is.

    Most tasks have a few small arguments, which need neither the copier nor the redactor.
    """
    room -= _PER_SIMPLE_ITEM * len(container)
    is_dict = container.__class__ is dict
    name = path
    for key in container:
        if room < 0 or (is_dict and _type(key) is not str):
            return -1
        item: Any = container[key] if is_dict else key
        if item is None:
            continue
        if is_dict and is_sensitive(name := f"{path} {key}"):
            return -1
        kind = _type(item)
        if kind is str:
            room -= len(item)
        elif kind is dict or kind is tuple or kind is list:
            if item:
                room = _room_after(item, name, room)
        elif kind is int or kind is float:
            if not -_LARGEST_NUMBER < item < _LARGEST_NUMBER:
                return -1
        elif kind is not bool:
            return -1
    return room


def failed(error: Exception) -> Captured:
    """Stand in for the fields of a task whose rendering raised this error."""
    return Captured(error=storable(" ".join([describe(error), *getattr(error, "__notes__", ())])))


def conceal(captured: Captured, masker: Masker, limit: int) -> RenderedFields:
    """Mask the fields, and replace each that is longer than `limit` by the start of its text."""
    fields: dict[str, Any] = msgspec.json.decode(captured.fields)
    truncated: list[str] = []
    for name, value in fields.items():
        fields[name] = masker.redact(value, name)
        text = str(fields[name])
        # What was captured in part may end in half a secret, which the masker cannot know.
        end = min(limit, len(text) - masker.longest - _DEEPEST if name in captured.partial else len(text))
        if end < len(text):
            fields[name] = f"{text[: max(0, end)]}…"
            truncated.append(name)
    error = captured.error and masker.mask(captured.error)[:_SPARE]
    return RenderedFields(fields, truncated=truncated, error=error)


def as_stored(captured: Captured, masker: Masker, limit: int) -> str:
    """Return what `conceal` gives, as JSON. Simple fields in which it could find nothing are not decoded."""
    if captured.is_simple and 2 * len(captured.fields) <= limit:
        text = captured.fields.decode()
        if "://" not in text and "\\" not in text and masker.mask(text) == text:
            return f'{{"fields":{text}}}'
    return _encode(conceal(captured, masker, limit)).decode()


def as_preview(captured: Captured, masker: Masker) -> RenderedFields:
    return replace(conceal(captured, masker, LONGEST_PREVIEW), is_preview=True)


class _Copier:
    """Copies one value until it has no more room, so that a huge one costs no more than a long one."""

    def __init__(self, room: int) -> None:
        self.room = room

    def copy(self, value: Any, depth: int) -> Any:
        kind = _type(value)
        self.room -= _PER_ITEM
        if kind is str:
            return self._text(value)
        if value is None or kind is bool:
            return value
        if (kind is int and abs(value) < _LARGEST_NUMBER) or (kind is float and math.isfinite(value)):
            return value
        if issubclass(kind, dict | list | tuple | set | frozenset):
            return self._container(value, depth - 1) if depth else "…"
        if issubclass(kind, bytes | bytearray) and len(value) > self.room:
            value = value[: max(0, self.room)]
        if callable(value) and hasattr(value, "__qualname__"):
            return self._text(f"<callable {value.__qualname__}>")
        return self._text(str(value))

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            entries = self._while_room(cast("dict[Any, Any]", value).items())
            return {self._text(str(key)): self.copy(item, depth) for key, item in entries}
        items = [self.copy(item, depth) for item in self._while_room(value)]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items

    def _while_room(self, items: Iterable[Any]) -> Iterable[Any]:
        return takewhile(lambda _: self.room >= 0, items)

    def _text(self, text: str) -> str:
        kept = text if len(text) <= self.room else text[: max(0, self.room)]
        self.room -= len(text)
        return storable(kept)
