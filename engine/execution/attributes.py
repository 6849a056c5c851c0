"""How `ti` and `dag_run` get their attributes: from a row, unless code has assigned another value."""

from __future__ import annotations

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any, ClassVar, TypeVar, overload

from ..authoring.computed import computed
from ..model.dialects import NATIVE, Dialect
from ..model.instants import Micros, maybe_datetime, maybe_pendulum
from ..model.refusals import Refused
from .columns import Column

T = TypeVar("T")


class derived(computed[T]):
    """An attribute that code may assign over, and that is a `Column` when it is read from its class."""

    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, kind: type | None = None) -> Column: ...

    @overload
    def __get__(self, instance: object, kind: type | None = None) -> T: ...

    def __get__(self, instance: object, kind: type | None = None) -> T | Column:  # pyright: ignore[reportIncompatibleMethodOverride]
        return Column(self.name, kind) if instance is None else self._compute(instance)


def always(value: T) -> derived[T]:
    """For what Airflow keeps about machinery that does not exist here, and so has one value."""
    return derived(lambda _: value)


def as_date(at: Micros | None, dialect: Dialect) -> datetime | None:
    """Airflow's rows hold plain datetimes, whose differences print as timedeltas. Pendulum's do not."""
    return maybe_pendulum(at) if dialect is NATIVE else maybe_datetime(at)


class Record:
    """What `ti` and `dag_run` share."""

    dumped_fields: ClassVar[tuple[str, ...]]
    """The fields of Airflow 3's model."""

    def _assigned(self) -> dict[str, Any]:
        kind = type(self)
        own = self.__dict__
        return {name: own[name] for name in own if isinstance(getattr(kind, name, None), Column)}

    def _forget_assigned(self) -> None:
        for name in self._assigned():
            del self.__dict__[name]

    def _take_assigned(self, storable: Collection[str]) -> dict[str, Any]:
        """What code has assigned, in order that it be stored. Only the `storable` attributes can be."""
        assigned = self._assigned()
        for name in assigned:
            del self.__dict__[name]
        for name, value in assigned.items():
            if name not in storable and value != getattr(self, name, None):
                raise Refused(
                    f"Tideloop does not support storing {type(self).__name__}.{name}. "
                    f"A session can store only these: {', '.join(storable)}."
                )
        return assigned

    def model_dump(
        self,
        *,
        mode: str = "python",
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        exclude_none: bool = False,
        **_: object,
    ) -> dict[str, Any]:
        """As pydantic's. Its other options have no effect on fields that are all set and have no aliases."""
        names = [name for name in self.dumped_fields if include is None or name in include]
        fields = {name: getattr(self, name, None) for name in names if name not in (exclude or ())}
        if exclude_none:
            fields = {name: value for name, value in fields.items() if value is not None}
        return json.loads(json.dumps(fields, default=_as_text)) if mode == "json" else fields

    def model_dump_json(
        self, *, indent: int | None = None, ensure_ascii: bool = False, **options: Any
    ) -> str:
        fields = self.model_dump(mode="json", **options)
        separators = (",", ":") if indent is None else None
        return json.dumps(fields, indent=indent, ensure_ascii=ensure_ascii, separators=separators)


def _as_text(value: object) -> str:
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)
