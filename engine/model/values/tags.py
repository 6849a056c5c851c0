"""The stored form of a value that JSON lacks: an object with a tag and a content."""

import json
from typing import Any, Protocol

TAG = "\0type"
TAG_TEXT = json.dumps(TAG)
SCALARS = frozenset[type]({type(None), bool, int, float, str})
SEPARATORS = (",", ":")

Packed = Any
"""Data that JSON can write, in which tagged objects stand for everything else."""

dumps = json.JSONEncoder(separators=SEPARATORS, check_circular=False).encode
scan = json.JSONDecoder().raw_decode


class Packer(Protocol):
    def __call__(self, value: Any, /) -> Packed:
        """Pack a part of a value, or raise `XComError`."""


def tagged(tag: str, content: Packed) -> Packed:
    return {TAG: tag, "value": content}


def previewed(tag: str, content: Packed, preview: str) -> Packed:
    """For a content that people cannot read. The preview comes first, since a long text is shown cut short."""
    return {TAG: tag, "preview": preview, "value": content}
