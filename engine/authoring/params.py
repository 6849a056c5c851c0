"""Params: values that a run's conf may override, with JSON schemas."""

from __future__ import annotations

import json
from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from copy import deepcopy
from typing import Any, ClassVar

from ..model.conf import Conf, is_model
from ..model.errors import DefinitionError, ParamValidationError, storable
from ..model.refusals import refuses
from ..model.schemas import check_param, missing_param
from ..model.specs import ParamSpec
from .arguments import NOTSET
from .param_models import declared_fields

Params = Conf | type
"""Values and `Param`s by name; or a pydantic model or a dataclass, as a class or as an instance."""


class Param:
    __version__: ClassVar[int] = 1
    CLASS_IDENTIFIER = "__class"

    def __init__(
        self, default: Any = NOTSET, description: str | None = None, source: str | None = None, **schema: Any
    ) -> None:
        self.value = default
        self.description = description
        self.source = source
        self.schema: dict[str, Any] = schema.get("schema", schema)

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    def resolve(self, value: Any = NOTSET, suppress_exception: bool = False, *, name: str = "") -> Any:
        """The given value, or else a copy of the default, once it has been checked."""
        try:
            if value is NOTSET:
                if self.value is NOTSET:
                    raise missing_param(name)
                value = self.value if isinstance(self.value, str | int | float) else _copied(self.value)
            check_param(name, value, self.schema)
        except ParamValidationError:
            if suppress_exception:
                return None
            raise
        return value

    @property
    def tl_is_required(self) -> bool:
        """Whether it lacks a default that fits its schema."""
        try:
            self.resolve()
        except ParamValidationError:
            return True
        return False

    def tl_spec(self, name: str, owner: str = "") -> ParamSpec:
        """Turn it into the plain data from which a form is made and checked."""
        try:
            schema = json.loads(json.dumps(self.schema))
        except TypeError as error:
            raise DefinitionError(f"The param {name}{owner} must have a JSON schema: {error}.") from None
        try:
            default = json.dumps(self.value, allow_nan=False)
        except (TypeError, ValueError):  # it has no default, or one that no conf could hold
            default = "null"
        description = storable(str(self.description)) if self.description else None
        return ParamSpec(
            self.tl_is_required, schema, default, description, default == "null" and self.has_value
        )

    def serialize(self) -> dict[str, Any]:
        value = {} if self.value is NOTSET else {"value": self.value}
        return {**value, "description": self.description, "schema": self.schema}

    def dump(self) -> dict[str, Any]:
        path = f"{self.__module__}.{type(self).__name__}"
        return {self.CLASS_IDENTIFIER: path, "value": None, **self.serialize()}

    @staticmethod
    def deserialize(data: Mapping[str, Any], version: int) -> Param:
        return Param(data.get("value", NOTSET), data["description"], schema=data["schema"])


def _copied(value: Any) -> Any:
    try:
        return deepcopy(value)
    except TypeError:  # a client or a lock: Airflow 1.10 let params hold anything
        return value


def _by_name(params: Any) -> Mapping[str, Any]:
    if not params or not (is_model(params) or is_model(params.__class__)):
        return params or {}
    return {
        name: Param(default, schema.get("description"), schema=schema)
        for name, (default, schema) in declared_fields(params).items()
    }


@refuses("ParamsDict")
class ParamsDict(MutableMapping[str, Any]):
    """Holds `Param`s, and reads as their default values. As in Airflow, `items` and `values` give the `Param`s."""

    __version__: ClassVar[int] = 1

    def __init__(self, dict_obj: Params | None = None, suppress_exception: bool = False) -> None:
        self.declared: dict[str, Param] = {}
        self.suppress_exception = suppress_exception
        self.merge(dict_obj)

    def merge(self, params: Params | None) -> None:
        """Take in other params, each in the place of one of its name."""
        for name, value in _by_name(params).items():
            self.declared[name] = value if isinstance(value, Param) else Param(value)

    def update(self, other: Any = (), /, **more: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().update(other.declared if isinstance(other, ParamsDict) else other, **more)

    def get_param(self, key: str) -> Param:
        return self.declared[key]

    def items(self) -> ItemsView[str, Any]:
        return self.declared.items()

    def values(self) -> ValuesView[Any]:
        return self.declared.values()

    def resolve(self, conf: Mapping[str, Any]) -> dict[str, Any]:
        """What a task sees as `params`. Conf overrides every default, and its other keys come along."""
        known = {name: param.resolve(conf.get(name, NOTSET), name=name) for name, param in self.items()}
        return {**known, **conf}

    def validate(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    def dump(self) -> dict[str, Any]:
        return {name: param.value if param.has_value else None for name, param in self.items()}

    serialize = dump

    @staticmethod
    def deserialize(data: Mapping[str, Any], version: int) -> ParamsDict:
        return ParamsDict(data)

    def __getitem__(self, key: str) -> Any:
        return self.declared[key].resolve(suppress_exception=self.suppress_exception, name=key)

    def __setitem__(self, key: str, value: Any) -> None:
        """Set a param. A plain value keeps the schema and description of the `Param` that it replaces."""
        if not isinstance(value, Param):
            old = self.declared.get(key) or Param()
            old.resolve(value, self.suppress_exception, name=key)
            value = Param(value, old.description, schema=old.schema)
        self.declared[key] = value

    def __eq__(self, other: object) -> bool:
        return self.dump() == (other.dump() if isinstance(other, ParamsDict) else other)

    def __copy__(self) -> ParamsDict:
        return ParamsDict(self, self.suppress_exception)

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
