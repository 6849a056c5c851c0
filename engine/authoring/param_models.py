"""Params that are declared, and read, as a pydantic model or a dataclass."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from ..model.conf import as_json_text, conf_text, is_model, plain_conf
from ..model.errors import DefinitionError, ParamValidationError
from .arguments import NOTSET

_EMPTY_WHEN_MADE = (list, dict, set)


def declared_fields(model: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return each field's default and JSON schema. An instance gives its own values as the defaults.

    A field whose default is made anew each time, such as an id, is left to `with_made_defaults`.
    """
    kind: Any = model if isinstance(model, type) else type(model)
    schema = _schema_of(kind)
    definitions = schema.get("$defs", {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    defaults = _empty_defaults(kind) if model is kind else plain_conf(model)
    fields: dict[str, tuple[Any, dict[str, Any]]] = {}
    for name, given in schema.get("properties", {}).items():
        own = dict(given)
        default = defaults.get(name, own.pop("default", NOTSET))
        if "$ref" in json.dumps(own):
            own["$defs"] = definitions
        if default is not NOTSET or name in schema.get("required", ()):
            fields[name] = json.loads(as_json_text(default)) if default is not NOTSET else default, own
    return fields


def wanted_model(function: Callable[..., Any], signature: inspect.Signature) -> Any:
    """Return the model that a function's argument `params` is annotated with, if any."""
    parameter = signature.parameters.get("params")
    annotation: Any = parameter and parameter.annotation
    if isinstance(annotation, str):
        alone: Any = SimpleNamespace(__annotations__={"params": annotation})  # Its others may not resolve.
        with suppress(Exception):  # It names something that exists only for type checkers.
            annotation = get_type_hints(alone, inspect.unwrap(function).__globals__)["params"]
    return annotation if is_model(annotation) else None


def as_model(kind: Any, params: Mapping[str, Any]) -> Any:
    text = as_json_text(dict(params))
    try:
        if not hasattr(kind, "model_fields"):
            return msgspec.json.decode(text, type=kind)
        return kind.model_validate_json(text, by_alias=False, by_name=True)
    except (ValueError, msgspec.ValidationError) as error:
        raise ParamValidationError(f"The run's params do not fit {kind.__qualname__}: {error}") from None


def with_made_defaults(kind: Any, resolve: Callable[[Any], Mapping[str, Any]], conf: str) -> str:
    """Add to a run's conf what it leaves to the model's factories, so that all its tasks see the same values.

    `resolve` makes params of a conf. A conf that does not fit stays as it is, and the task that reads it says why.
    """
    with suppress(Exception):
        if _has_factories(kind):
            given = json.loads(conf)
            text = conf_text(_filled(given, as_model(kind, resolve(given))))
            as_model(kind, resolve(json.loads(text)))  # A model does not check what its factories make.
            return text
    return conf


@lru_cache(256)
def _has_factories(kind: Any) -> bool:
    """Whether the model, or one within it, has a field that is not required and shows no default."""
    whole = _schema_of(kind)
    return any(
        "default" not in field and name not in schema.get("required", ())
        for schema in (whole, *whole.get("$defs", {}).values())
        for name, field in schema.get("properties", {}).items()
    )


def _filled(given: Any, made: Any) -> Any:
    """Add to JSON data what the factories have put into the value that was made of it."""
    kind: Any = made.__class__
    if given.__class__ is list and kind in (list, tuple) and len(given) == len(made):
        return list(map(_filled, given, made))
    if given.__class__ is dict and kind is dict:
        return {name: _filled(item, made.get(name)) for name, item in given.items()}
    if given.__class__ is dict and is_model(kind):
        factories = _factories(kind).items()
        added = {name: getattr(made, name) for name, factory in factories if factory not in _EMPTY_WHEN_MADE}
        return added | {name: _filled(item, getattr(made, name, None)) for name, item in given.items()}
    return given


def _factories(kind: Any) -> dict[str, Any]:
    fields: dict[str, Any] = (
        {field.name: field for field in dataclasses.fields(kind)}
        if dataclasses.is_dataclass(kind)
        else kind.model_fields
    )
    return {name: field.default_factory for name, field in fields.items() if callable(field.default_factory)}


def _schema_of(kind: Any) -> dict[str, Any]:
    try:
        if not hasattr(kind, "model_fields"):
            return msgspec.json.schema(kind)
        return kind.model_json_schema(by_alias=False)
    except (TypeError, NameError, RuntimeError) as error:
        raise DefinitionError(
            f"{kind.__name__} cannot be params, which need a JSON schema: {error}"
        ) from None


def _empty_defaults(kind: Any) -> dict[str, Any]:
    """Pydantic's schema leaves out a default that comes from a factory."""
    return {name: factory() for name, factory in _factories(kind).items() if factory in _EMPTY_WHEN_MADE}
