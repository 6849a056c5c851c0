"""Values on their way into and out of SQL."""

from typing import Any

import msgspec

EACH = "(SELECT value FROM json_each(?1))"
"""The items of the first parameter, which is a list `as_json`. SQLite limits how many parameters there can be."""


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def convert(rows: list[Any], kind: Any, json_column: int) -> Any:
    def parsed(row: Any) -> Any:
        return (*row[:json_column], msgspec.json.decode(row[json_column]), *row[json_column + 1 :])

    rows = [row if row[json_column] is None else parsed(row) for row in rows]
    return msgspec.convert(rows, list[kind], strict=False)
