"""Values on their way into and out of SQL."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

Statement = tuple[str, tuple[object, ...]]
"""SQL with its parameters."""
Read = Callable[..., list[Any]]
"""Takes a query and then its parameters, and returns the rows."""

LAST_RUN_KEY = "last_run_key"
"""Its name in the table `meta`."""
COUNTS_OWNER = "#"
"""In the state store, the owner of the engine's own counts about a run. No task has such a name."""

EACH = "(SELECT value FROM json_each(?1))"
"""The items of the first parameter, which is a list `as_json`. SQLite limits how many parameters there can be."""


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def convert(rows: list[Any], kind: type[T], json_column: int) -> list[T]:
    """Make records of rows, one of whose columns holds JSON or NULL."""

    def parsed(row: Any) -> Any:
        return (*row[:json_column], msgspec.json.decode(row[json_column]), *row[json_column + 1 :])

    rows = [row if row[json_column] is None else parsed(row) for row in rows]
    return msgspec.convert(rows, list[kind], strict=False)
