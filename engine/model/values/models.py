"""pydantic models. Their fields are stored as they are, so aliases, serializers and validators change nothing."""

from contextlib import suppress
from functools import partial
from typing import Any

from ..errors import XComError
from .classes import find_class, name_of, no_longer_held
from .tags import Packed, Packer, tagged


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_construct")


def compared_fields(model: Any) -> dict[str, Any]:
    return {**_fields(model), **(model.__pydantic_extra__ or {}), **_private(model)}


def _fields(model: Any) -> dict[str, Any]:
    declared = model.__class__.model_fields
    return {name: value for name, value in model.__dict__.items() if name in declared}


def _private(model: Any) -> dict[str, Any]:
    return model.__pydantic_private__ or {}


def pack_model(model: Any, pack: Packer) -> Packed:
    kind: Any = model.__class__
    declared = kind.model_fields
    content: dict[str, Any] = {"class": name_of(kind)}
    for name, value in _fields(model).items():
        try:
            part = "excluded" if declared[name].exclude else "fields"
            packed = pack(value)
        except XComError as error:
            part = "dumped"
            packed = pack(_dump_field(model, name, error))
        content.setdefault(part, {})[name] = packed
    for name, value in _private(model).items():
        with suppress(XComError):  # such as a lock, which the model makes again
            packed = pack(value)
            content.setdefault("private", {})[name] = packed
    if model.__pydantic_extra__:
        content["extra"] = pack(model.__pydantic_extra__)
    if unset := declared.keys() - model.model_fields_set:
        content["unset"] = sorted(unset)
    return tagged("model", content)


def _dump_field(model: Any, name: str, refusal: XComError) -> Any:
    """pydantic's JSON for a field of a type that only the model knows."""
    dump = partial(model.model_dump, mode="json", by_alias=False, round_trip=True)
    try:
        return dump() if model.__pydantic_root_model__ else dump(include={name})[name]
    except (ValueError, TypeError, KeyError):
        raise XComError(f"{refusal} It is in the field {name!r} of a {type(model).__name__}.") from None


def read_model(content: dict[str, Any]) -> Any:
    kind = find_class(content["class"])
    if kind is None:
        return public_fields(content)
    if not is_model(kind):
        raise no_longer_held(content["class"])
    fields = {**content.get("fields", {}), **content.get("excluded", {})}
    extra = content.get("extra", {})
    if "dumped" in content:
        fields = _validated(kind, {**extra, **fields, **content["dumped"]}) | fields
    given = {*fields, *extra}.difference(content.get("unset", ()))
    model = kind.model_construct(_fields_set=given, **fields)
    model.__dict__.update(fields)  # a field's name may be another's alias
    if model.__pydantic_extra__ is not None:
        object.__setattr__(model, "__pydantic_extra__", extra)
    for name, value in content.get("private", {}).items():
        setattr(model, name, value)
    return model


def _validated(kind: Any, fields: dict[str, Any]) -> dict[str, Any]:
    data = fields["root"] if kind.__pydantic_root_model__ else fields
    return _fields(kind.model_validate(data, strict=False, by_alias=False, by_name=True))


def public_fields(content: dict[str, Any]) -> dict[str, Any]:
    return {**content.get("fields", {}), **content.get("dumped", {}), **content.get("extra", {})}
