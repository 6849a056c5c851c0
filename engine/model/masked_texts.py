"""Showing a Variable or a connection with its secrets masked, and putting them back into an edited copy.

Both work on the text and not on its parsed value, so every byte outside a mask stays as it was.
A mask is put back only where it is certain which secret it stands for. Any other is refused.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from .errors import StrayMask
from .masking import (
    JSON_STRING,
    MASK,
    is_secret,
    is_sensitive,
    parse_container,
    replace_spans,
    secret_spans,
    secrets_in,
)

Entry = dict[str, Any]
_Replacements = Iterator[tuple[int, int, str]]
_TOKEN = re.compile(rf'{JSON_STRING}|[\[\]{{}}]|[^\s\ufeff,:"\[\]{{}}]+')
_DEEPEST = 100
_LONG = 1 << 16


class ShownEntry(Struct, frozen=True):
    """A Variable or a connection, with its secrets masked."""

    fields: Entry
    version: str
    """What an edit gives back, to show which stored value it started from."""


@dataclass
class _Node:
    """A value in a JSON text."""

    start: int
    end: int
    value: Any
    children: list[tuple[str | None, "_Node"]] = field(default_factory=list[Any])
    """The members of an object with their keys, or the items of an array."""


def shown_entry(key: str, entry: Mapping[str, Any]) -> Entry:
    """Mask the secrets in the fields of a Variable or a connection."""
    return {
        name: value if name == "port" or value is None else _shown_field(key, name, str(value))
        for name, value in entry.items()
    }


def restored_entry(key: str, new: Mapping[str, Any], old: Mapping[str, Any] | None) -> Entry:
    """Put the stored secrets back in place of the masks in these fields. It raises `StrayMask` if it cannot."""
    restored = dict(new)
    for name, text in new.items():
        if not (isinstance(text, str) and MASK in text):
            continue
        try:
            restored[name] = _restored_field(key, name, text, str((old or {}).get(name) or ""))
        except StrayMask:
            error = StrayMask(
                f"The {name} of {key!r} has a {MASK} that does not stand for one stored secret, so nothing was "
                f"saved. Write the secret itself in its place. A {MASK} keeps a secret only if it is left whole, "
                "under the same name, and in a list item that can be told from the others."
            )
            error.field = name
            raise error from None
    return restored


def _is_hidden_whole(key: str, name: str, text: str) -> bool:
    if name == "extra":  # One that is not JSON has no names to go by.
        return parse_container(text) is None
    return is_sensitive(key if name == "value" else name)


def _shown_field(key: str, name: str, text: str) -> str:
    if text and _is_hidden_whole(key, name, text):
        return MASK
    return _shown_text(text, key if name == "value" else "")


def _restored_field(key: str, name: str, new: str, old: str) -> str:
    if new in (old, _shown_field(key, name, old)):
        return old
    if name == "extra" or not _is_hidden_whole(key, name, new):
        return _restored_text(new, old, key if name == "value" else "")
    _refuse_mask(new, replaces_secret=bool(old))
    return _restored_text(new, "", "")


def _refuse_mask(secret: str, replaces_secret: bool) -> None:
    """Refuse a secret that is the mask, or that was typed next to the mask of the one which it replaces."""
    if secret == MASK or (replaces_secret and (secret.startswith(MASK) or secret.endswith(MASK))):
        raise StrayMask


def _shown_text(text: str, path: str) -> str:
    if len(text) > _LONG and not any(secrets_in(text, path)):  # which is the faster to find out
        return text
    if (root := _parse(text)) is not None:
        return replace_spans(text, _masks(root, path))
    return replace_spans(text, ((start, end, MASK) for _, start, end in secret_spans(text, True)))


def _masks(node: _Node, path: str) -> _Replacements:
    if is_secret(node.value, path):
        yield node.start, node.end, json.dumps(MASK)
    elif isinstance(node.value, str):
        if (shown := _shown_text(node.value, path)) != node.value:
            yield node.start, node.end, json.dumps(shown, ensure_ascii=False)
    else:
        for key, child in node.children:
            yield from _masks(child, _below(path, key))


def _below(path: str, key: str | None) -> str:
    return path if key is None else f"{path} {key}"


def _restored_text(new: str, old: str, path: str) -> str:
    if (root := _parse(new)) is not None:
        return replace_spans(new, _Restorer(old).secrets(root, _parse(old), path))
    # If a slip has broken the JSON that held the masks, none is matched.
    restored = replace_spans(new, _secrets_of_spans(new, "" if _parse(old) else old))
    if restored.count(MASK) > old.count(MASK) and _shown_text(old, path) != old:
        raise StrayMask
    return restored


def _secrets_of_spans(new: str, old: str) -> _Replacements:
    """Match each mask in a plain text with the secret that the same words led up to."""
    stored: dict[str, set[str]] = {}
    for lead, start, end in secret_spans(old, True):
        stored.setdefault(lead, set()).add(old[start:end])
    for lead, start, end in secret_spans(new, True):
        secrets = stored.get(lead, set())
        if new[start:end] == MASK and len(secrets) == 1:
            yield start, end, next(iter(secrets))
        else:
            _refuse_mask(new[start:end], bool(secrets))


class _Restorer:
    """Matches the values of an edited JSON text with those of the stored one."""

    def __init__(self, old_text: str) -> None:
        self._old_text = old_text
        self._had_masks = _shown_text(old_text, "") != old_text

    def secrets(self, new: _Node, old: _Node | None, path: str) -> _Replacements:
        """Yield the stored text for each span of the new one that is masked."""
        if MASK not in json.dumps(new.value):
            return
        if old is not None and new.value in (old.value, self._as_shown(old, path)) and not new.children:
            yield new.start, new.end, self._text(old)
        elif isinstance(new.value, str):
            yield from self._in_string(new, old, path)
        elif isinstance(new.value, dict):
            members = dict(old.children) if old else {}
            for key, child in new.children:
                yield from self.secrets(child, members.get(key), _below(path, key))
        else:
            items = [item for key, item in old.children if key is None] if old else []
            for child, before in self._paired_items([item for _, item in new.children], items, path):
                yield from self.secrets(child, before, path)

    def _in_string(self, new: _Node, old: _Node | None, path: str) -> _Replacements:
        if is_sensitive(path) or self._had_masks:
            _refuse_mask(new.value, replaces_secret=is_sensitive(path) and self._had_masks)
        old_text = old.value if old and isinstance(old.value, str) else ""
        if (restored := _restored_text(new.value, old_text, path)) != new.value:
            yield new.start, new.end, json.dumps(restored, ensure_ascii=False)

    def _paired_items(
        self, new: list[_Node], old: list[_Node], path: str
    ) -> list[tuple[_Node, _Node | None]]:
        """Pair each item with the stored one that looked the same. Places count only if no item has moved."""
        looks = [_look(self._as_shown(item, path)) for item in old]
        new_looks = [_look(item.value) for item in new]
        changed = [look for look, before in zip(new_looks, looks, strict=False) if look != before]
        is_one_edit = len(new) == len(old) and len(changed) == 1 and changed[0] not in looks
        if is_one_edit or (not changed and len(new) >= len(old)):
            return [(item, old[index] if index < len(old) else None) for index, item in enumerate(new)]
        by_look: dict[str, _Node | None] = {}
        for look, item in zip(looks, old, strict=True):
            first = by_look.setdefault(look, item)
            if first is None or first.value != item.value:
                by_look[look] = None
        return [(item, by_look.get(look)) for item, look in zip(new, new_looks, strict=True)]

    def _as_shown(self, old: _Node, path: str) -> object:
        masks = ((start - old.start, end - old.start, mask) for start, end, mask in _masks(old, path))
        return json.loads(replace_spans(self._text(old), masks))

    def _text(self, old: _Node) -> str:
        return self._old_text[old.start : old.end]


def _look(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _parse(text: str) -> _Node | None:
    """Find where each value of a JSON object or array stands. Return None for other text."""
    if parse_container(text) is None:
        return None
    tokens = _TOKEN.finditer(text)

    def read(first: re.Match[str], depth: int) -> _Node:
        if first[0] not in "[{":
            return _Node(*first.span(), json.loads(first[0]))
        if depth > _DEEPEST:
            raise RecursionError
        children: list[tuple[str | None, _Node]] = []
        while (token := next(tokens))[0] not in "]}":
            key = json.loads(token[0]) if first[0] == "{" else None
            children.append((key, read(token if key is None else next(tokens), depth + 1)))
        values = [(key, child.value) for key, child in children]
        value = dict(values) if first[0] == "{" else [item for _, item in values]
        return _Node(first.start(), token.end(), value, children)

    try:
        return read(next(tokens), 0)
    except RecursionError:
        return None
