"""A task's rendered fields, from the task's own values to what is stored and shown.

`capture` runs beside the task and copies the start of each value as plain data. `conceal` runs where the
secrets are known: it masks the copy, and only then cuts it to its limit.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from .errors import describe, storable
from .masking import Masker
from .views import Fields

LONGEST_PREVIEW = 1_000_000
"""A preview is not stored, so it may have this many characters of each field."""
_SPARE = 16_384
"""Characters that are captured beyond the limit, so that a secret which crosses it is whole, and is masked."""
_DEEPEST = 30
_PER_ITEM = 2
"""What an item adds to the text of its container."""
_LARGEST_INTEGER = 2**63


class Captured(Struct, array_like=True, gc=False):
    """A task's fields as plain data, not yet masked."""

    fields: dict[str, Any]
    partial: list[str] = []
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


def capture(values: Mapping[str, object], limit: float) -> Captured:
    """Copy each value as plain data, up to somewhat over `limit` characters of it."""
    captured = Captured({})
    for name, value in values.items():
        copier = _Copier(limit + _SPARE)
        try:
            captured.fields[name] = copier.copy(value, _DEEPEST)
        except Exception as error:  # A `__str__` may raise, which must not fail the task.
            captured.fields[name] = storable(f"<{type(value).__name__}: {type(error).__name__}>")
        if copier.room < 0:
            captured.partial.append(name)
    return captured


def failed(error: Exception) -> Captured:
    """Stand in for the fields of a task whose rendering raised this error."""
    return Captured({}, error=storable(" ".join([describe(error), *getattr(error, "__notes__", ())])))


def conceal(captured: Captured, masker: Masker, limit: float) -> RenderedFields:
    """Mask the fields, and replace each that is longer than `limit` by the start of its text."""
    fields: dict[str, Any] = {}
    truncated: list[str] = []
    for name, value in captured.fields.items():
        fields[name] = masker.redact(value, name)
        text = str(fields[name])
        # What was captured in part may end in half a secret, which the masker cannot know.
        end = len(text) - masker.longest - _DEEPEST if name in captured.partial else len(text)
        if min(end, limit) < len(text):
            fields[name] = f"{text[: max(0, int(min(end, limit)))]}…"
            truncated.append(name)
    error = captured.error and masker.mask(captured.error)[:_SPARE]
    return RenderedFields(fields, truncated=truncated, error=error)


def as_preview(captured: Captured, masker: Masker) -> RenderedFields:
    return replace(conceal(captured, masker, LONGEST_PREVIEW), is_preview=True)


class _Copier:
    """Copies one value until it has no more room, so that a huge one costs no more than a long one."""

    def __init__(self, room: float) -> None:
        self.room = room

    def copy(self, value: Any, depth: int) -> Any:
        kind = cast("Any", type(value))  # A proxy lies about its `__class__`.
        self.room -= _PER_ITEM
        if kind is str:
            return self._text(value)
        if value is None or kind is bool:
            return value
        if (kind is int and abs(value) < _LARGEST_INTEGER) or (kind is float and math.isfinite(value)):
            return value
        if issubclass(kind, dict | list | tuple | set | frozenset):
            return self._container(value, depth - 1) if depth else "…"
        if issubclass(kind, bytes | bytearray) and len(value) > self.room:
            value = value[: max(0, int(self.room))]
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
        kept = text if len(text) <= self.room else text[: max(0, int(self.room))]
        self.room -= len(text)
        return storable(kept)
