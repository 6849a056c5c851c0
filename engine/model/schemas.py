"""Checking params against their JSON schemas, both when a run is triggered and when a task starts."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from .errors import ParamValidationError
from .specs import ParamSpec


def import_checker() -> Any:
    """Import it in a way that a load's watcher follows, unlike `import_module`, so that a parent can do so ahead."""
    return __import__("jsonschema")


def check_param(name: str, value: object, schema: Mapping[str, Any]) -> None:
    if not schema:
        return
    jsonschema = import_checker()
    validator = jsonschema.validators.validator_for(schema)(schema, format_checker=_formats(jsonschema))
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise ParamValidationError(f"Invalid input for param {name}: {error.message}.")


def _formats(jsonschema: Any) -> Any:
    """Airflow 2 takes any ISO 8601 time for a date-time, also one without a zone."""
    formats = jsonschema.FormatChecker()
    is_rfc_3339 = formats.checkers["date-time"][0]

    @formats.checks("date-time", ValueError)
    def _(value: object) -> bool:
        return (
            not isinstance(value, str)
            or is_rfc_3339(value)
            or bool("T" in value and datetime.fromisoformat(value))
        )

    return formats


def missing_param(name: str) -> ParamValidationError:
    return ParamValidationError(
        f"The param {name} has no default. Give it one, or pass it in the run's conf."
    )


def masked_param(name: str) -> ParamValidationError:
    return ParamValidationError(
        f"The param {name} was changed, and still has a mask. Write the secret in its place, or leave the default."
    )


def checked_conf(params: Mapping[str, ParamSpec], conf: Mapping[str, Any]) -> dict[str, Any]:
    """Check a conf against a DAG's params, and return it with an int wherever a schema asks for an integer."""
    checked = dict(conf)
    for name, param in params.items():
        if name in conf:
            check_param(name, conf[name], param.schema)
            checked[name] = _with_integers(conf[name], param.schema)
        elif param.required:
            raise missing_param(name)
    return checked


def types_of(schema: Mapping[str, Any]) -> list[str]:
    """List the types that a schema allows. It is empty if the schema does not say."""
    declared: str | list[str] = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _with_integers(value: Any, schema: Any) -> Any:
    """JSON Schema counts 5.0 as an integer, and `range` does not."""
    match value, schema:
        case float(), dict() if value.is_integer():
            types = types_of(cast("dict[str, Any]", schema))
            return int(value) if "integer" in types and "number" not in types else value
        case list(), {"items": items}:
            return [_with_integers(item, items) for item in cast("list[Any]", value)]
        case dict(), {"properties": properties}:
            members = cast("dict[str, Any]", value)
            return {key: _with_integers(item, properties.get(key)) for key, item in members.items()}
        case _:
            return value
