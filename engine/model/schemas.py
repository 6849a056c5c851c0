"""Checking params against their JSON schemas, both when a run is triggered and when a task starts."""

from collections.abc import Mapping
from datetime import datetime
from importlib import import_module
from typing import Any

from .errors import ParamValidationError
from .specs import ParamSpec


def check_param(name: str, value: object, schema: Mapping[str, Any]) -> None:
    if not schema:
        return
    jsonschema: Any = import_module("jsonschema")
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


def check_conf(params: Mapping[str, ParamSpec], conf: Mapping[str, Any]) -> None:
    for name, param in params.items():
        if name in conf:
            check_param(name, conf[name], param.schema)
        elif param.required:
            raise missing_param(name)
