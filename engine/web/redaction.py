"""Variables and connections as they may be shown, and edits of them that leave the masks in place."""

import json
from collections.abc import Mapping
from typing import Any, cast

from ..model.masking import MASK, redact


def shown_text(text: str | None, name: str = "", only_json: bool = False) -> str | None:
    """With `only_json`, text that has no names to go by is masked whole."""
    if not text or redact(text, name) == MASK:
        return text and MASK
    value = _parsed(text)
    if not isinstance(value, dict | list):
        return MASK if only_json else text
    hidden = redact(value)
    return text if hidden == value else json.dumps(hidden, ensure_ascii=False)


def shown_connection(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **fields,
        "password": fields["password"] and MASK,
        "extra": shown_text(fields["extra"], only_json=True),
    }


def restored_text(new: str | None, old: str | None) -> str | None:
    """What was sent back as a mask keeps its stored value."""
    if new is None or old is None or MASK not in new:
        return new
    if new == MASK:
        return old
    value = _parsed(new)
    merged = _restored(value, _parsed(old))
    return new if merged == value else json.dumps(merged, ensure_ascii=False)


def restored_connection(new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    fields = {**old, **new}
    return fields | {name: restored_text(fields[name], old[name]) for name in ("password", "extra")}


def _restored(new: Any, old: Any) -> Any:
    if isinstance(new, dict) and isinstance(old, dict):
        stored = cast("dict[str, Any]", old)
        return {
            key: _restored(item, stored.get(key, item)) for key, item in cast("dict[str, Any]", new).items()
        }
    if isinstance(new, list) and isinstance(old, list):
        items, before = cast("list[Any]", new), cast("list[Any]", old)
        return [*map(_restored, items, before), *items[len(before) :]]
    return cast("Any", old if new == MASK else new)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
