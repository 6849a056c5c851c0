"""Instances of users' classes: dataclasses, attrs, Kubernetes models, and those that serialize themselves."""

from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from ..errors import XComError
from .classes import find_class, name_of, no_longer_held
from .tags import Packed, Packer, tagged

_UNSET = object()


class Field(NamedTuple):
    name: str
    argument: str | None
    """The constructor's name for it. None if the constructor works it out."""
    is_compared: bool = True


@lru_cache(256)
def fields_of(kind: Any) -> list[Field] | None:
    """None if the class declares no fields."""
    if hasattr(kind, "__dataclass_fields__"):
        declared = import_module("dataclasses").fields(kind)
        return [Field(each.name, each.name if each.init else None, each.compare) for each in declared]
    if hasattr(kind, "__attrs_attrs__"):
        return [Field(each.name, each.alias if each.init else None, each.eq) for each in kind.__attrs_attrs__]
    if hasattr(kind, "openapi_types"):
        return [Field(name, name) for name in kind.openapi_types]
    return None


def compared_fields(record: Any) -> dict[str, Any]:
    fields = fields_of(record.__class__) or []
    return {field.name: getattr(record, field.name, _UNSET) for field in fields if field.is_compared}


def pack_record(record: Any, pack: Packer) -> Packed:
    kind: Any = record.__class__
    content: dict[str, Packed] = {}
    for field in fields_of(kind) or []:
        if field.argument is not None:
            content[field.name] = pack(getattr(record, field.name))
        else:
            with suppress(XComError, AttributeError):  # such as a lock, which the constructor makes again
                content[field.name] = pack(getattr(record, field.name))
    return tagged("record", [name_of(kind), content])


def read_record(parts: list[Any]) -> Any:
    """Construct it, and then set each field, since a converter or `__post_init__` would be applied twice."""
    name, content = parts
    kind = find_class(name)
    if kind is None:
        return content
    fields = fields_of(kind)
    if fields is None:
        raise no_longer_held(name)
    stored = [field for field in fields if field.name in content]
    record = kind(**{field.argument: content[field.name] for field in stored if field.argument})
    for field in stored:
        if getattr(record, field.name, _UNSET) is not content[field.name]:
            object.__setattr__(record, field.name, content[field.name])
    return record


def serializes_itself(kind: type) -> bool:
    return hasattr(kind, "serialize") and hasattr(kind, "deserialize")


def pack_serialized(value: Any, pack: Packer) -> Packed:
    kind: Any = value.__class__
    return tagged("object", [*name_of(kind), pack(value.serialize()), getattr(kind, "__version__", 0)])


def read_object(parts: list[Any]) -> Any:
    """Stores of release 0.1 have no version here, and use this form for models and records too."""
    name = parts[:2]
    content = parts[2]
    kind = find_class(name)
    if kind is None:
        return content
    if hasattr(kind, "deserialize"):
        version = parts[3] if len(parts) > 3 else getattr(kind, "__version__", 0)
        return kind.deserialize(content, version)
    if hasattr(kind, "model_validate"):
        return kind.model_validate(content)
    if fields_of(kind) is None:
        raise no_longer_held(name)
    return kind(**content)
