"""Params that are declared, and read, as a pydantic model or a dataclass."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from ..model.conf import as_json_text, is_model, plain_conf
from ..model.errors import DefinitionError, ParamValidationError
from .arguments import NOTSET

_EMPTY_WHEN_MADE = (list, dict, set)


def declared_fields(model: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return each field's default and JSON schema. An instance gives its own values as the defaults.

    A field whose default is made anew each time, such as an id, is left for the model to fill.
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
    fields: dict[str, Any] = getattr(kind, "model_fields", {})
    factories = {name: field.default_factory for name, field in fields.items()}
    return {name: factory() for name, factory in factories.items() if factory in _EMPTY_WHEN_MADE}
