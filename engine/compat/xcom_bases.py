"""What XCom backends are built on: each Airflow's `BaseXCom`, and the JSON classes that write any XCom value."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, ClassVar

from ..authoring.host import current_host
from ..execution.xcom_backend import NO_LIMIT
from ..model import values
from .xcoms import XCom


class BaseXCom(XCom):
    """Airflow 3's. Subclass it, and write `serialize_value`, `deserialize_value` and perhaps `purge`."""

    tl_stores_bytes: ClassVar[bool] = False

    @staticmethod
    def serialize_value(  # pyright: ignore[reportIncompatibleMethodOverride]
        value: Any,
        *,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        """Turn a value into JSON data."""
        return json.loads(_encode(value))

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        """Undo what either Airflow's `serialize_value` did."""
        stored = result.value
        if isinstance(result, XCom):
            return stored
        return values.decode(stored.decode() if isinstance(stored, bytes) else json.dumps(stored))

    @staticmethod
    def purge(xcom: Any, session: object = None, *args: object) -> None:
        """Called once a value is gone from the store, to delete what the backend keeps for it."""


class Airflow2BaseXCom(BaseXCom):
    """Airflow 2's, whose stored form is bytes."""

    tl_stores_bytes = True

    @staticmethod
    def serialize_value(
        value: Any,
        *,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        """Turn a value into JSON text, as bytes."""
        return _encode(value).encode()


class XComEncoder(json.JSONEncoder):
    """Writes any value that an XCom can hold, for `XComDecoder` to read."""

    def iterencode(self, o: Any, _one_shot: bool = False) -> Iterator[str]:
        return super().iterencode(json.loads(_encode(o)), _one_shot)


class XComDecoder(json.JSONDecoder):
    def decode(self, s: str, *_: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return values.decode(json.dumps(super().decode(s)))


def _encode(value: Any) -> str:
    """Encode a value with the conversions of the running task's Airflow."""
    context = current_host().context
    return values.encode(value, NO_LIMIT, context["dag"].tl_dialect.airflow if context is not None else None)
