"""Params: values that a run's conf may override, with JSON schemas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from ..model.schemas import check_param, missing_param
from .arguments import NOTSET


class Param:
    def __init__(self, default: Any = NOTSET, description: str | None = None, **schema: Any) -> None:
        self.value = default
        self.description = description
        self.schema: dict[str, Any] = schema.get("schema", schema)

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    def resolve(self, value: Any = NOTSET, name: str = "") -> Any:
        """The given value, or else a copy of the default, once it has been checked."""
        if value is NOTSET:
            if self.value is NOTSET:
                raise missing_param(name)
            value = self.value if isinstance(self.value, str | int | float) else _copied(self.value)
        check_param(name, value, self.schema)
        return value


def _copied(value: Any) -> Any:
    try:
        return deepcopy(value)
    except TypeError:  # a client or a lock: Airflow 1.10 let params hold anything
        return value


class ParamsDict(MutableMapping[str, Any]):
    """Holds `Param`s, and reads as their default values."""

    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        self.declared: dict[str, Param] = {}
        self.merge(params)

    def merge(self, params: Mapping[str, Any] | None) -> None:
        if params:
            for name, value in (params.declared if isinstance(params, ParamsDict) else params).items():
                self[name] = value

    def get_param(self, key: str) -> Param:
        return self.declared[key]

    def resolve(self, conf: Mapping[str, Any]) -> dict[str, Any]:
        """What a task sees as `params`. Conf overrides every default, and its other keys come along."""
        known = {name: param.resolve(conf.get(name, NOTSET), name) for name, param in self.declared.items()}
        return {**known, **conf}

    def dump(self) -> dict[str, Any]:
        return {name: param.value if param.has_value else None for name, param in self.declared.items()}

    def __getitem__(self, key: str) -> Any:
        return self.declared[key].resolve(name=key)

    def __setitem__(self, key: str, value: Any) -> None:
        self.declared[key] = value if isinstance(value, Param) else Param(value)

    def __delitem__(self, key: str) -> None:
        del self.declared[key]

    def __contains__(self, key: object) -> bool:
        return key in self.declared

    def __iter__(self) -> Iterator[str]:
        return iter(self.declared)

    def __len__(self) -> int:
        return len(self.declared)

    def __repr__(self) -> str:
        return repr(self.dump())
