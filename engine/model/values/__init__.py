"""XCom's encoding: JSON, with a tag on each value that JSON has no form for. Never pickle.

A value either comes back equal or is refused as it is encoded.
"""

from typing import Any, cast

import msgspec

from ..errors import XComError, describe
from .comparing import require_equal
from .packing import ValuePacker
from .secrets import Secret
from .showing import preview, readable, type_name
from .sizes import IntegerKeys, is_slight, measure
from .tags import TAG, TAG_TEXT, dumps, scan, tagged
from .unpacking import decode

__all__ = [
    "TAG_TEXT",
    "Secret",
    "decode",
    "encode",
    "encode_item",
    "encode_slight",
    "join",
    "measure",
    "preview",
    "readable",
    "split",
    "type_name",
    "within",
]

_PLAIN = frozenset[type]({int, bool, type(None), str, list, dict})
"""What the faster encoder writes as the other does. A float may be NaN, which it would turn into null."""
_PLAIN_FOR_AIRFLOW = _PLAIN | {IntegerKeys}
_JSON = _PLAIN | {float}
_encode_plain = msgspec.json.Encoder().encode


def encode(value: object, limit: int, airflow: int | None = None) -> str:
    """The text to store, of at most `limit` bytes.

    `airflow` is the major version whose conversions apply: both make a dict's keys text,
    and 2 makes a list of a tuple that lies in a list or a dict.
    """
    size, kinds = (0, _PLAIN) if is_slight(value) else measure(value, limit)
    if size > limit:
        raise _too_large(size, limit)
    if kinds is _PLAIN or kinds <= (_PLAIN if airflow is None else _PLAIN_FOR_AIRFLOW):
        try:
            if len(data := _encode_plain(value)) <= limit:
                return data.decode()
        except (TypeError, ValueError):  # such as a lone surrogate, which only the other encoder escapes
            pass
    try:
        return _encode_any(value, kinds, limit, airflow)
    except XComError:
        raise
    except Exception as error:  # the value's own methods run, and may raise anything
        raise XComError(
            f"XCom cannot hold this value: {describe(error)}. Return plain data instead."
        ) from error


def encode_slight(value: object, limit: int) -> str | None:
    """What `encode` gives for a few short and plain items, and None for any other value."""
    try:
        data = _encode_plain(value) if is_slight(value) else None
    except (TypeError, ValueError):
        return None
    return data.decode() if data is not None and len(data) <= limit else None


def _encode_any(value: object, kinds: frozenset[type], limit: int, airflow: int | None) -> str:
    if kinds <= _JSON:
        return within(limit, dumps(value))
    packer = ValuePacker.of(value, airflow)
    text = within(limit, packer.dump(value, kinds))
    for original, packed in packer.doubtful:
        require_equal(original, dumps(packed))
    return text


def within(limit: int, text: str) -> str:
    """Return an encoded value, or raise if it is too large to store."""
    if len(text) > limit:
        raise _too_large(len(text), limit)
    return text


def _too_large(size: int, limit: int) -> XComError:
    return XComError(
        f"The value takes {size:,} bytes or more, and XCom holds at most {limit:,}. "
        "Write it to a file and return the path, or raise the setting max_xcom_bytes."
    )


def split(text: str) -> list[Any]:
    """The items of an encoded list, tuple or dict, each for `encode_item`. None of their classes is imported."""
    value = scan(text)[0]
    if isinstance(value, list):
        return cast("list[Any]", value)
    if value.get(TAG) == "tuple":
        return value["value"]
    pairs = value["value"] if TAG in value else value.items()
    return [tagged("tuple", pair) for pair in pairs]


def join(texts: list[str]) -> str:
    """The list of these encoded values."""
    return f"[{','.join(texts)}]"


def encode_item(item: Any) -> str:
    return dumps(item)
