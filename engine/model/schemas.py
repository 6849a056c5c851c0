"""Checking params against their JSON schemas, both when a run is triggered and when a task starts."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from .errors import ParamValidationError
from .specs import ParamSpec


def check_param(name: str, value: object, schema: Mapping[str, Any]) -> None:
    if not schema:
        return
    jsonschema: Any = import_module("jsonschema")
    validator = jsonschema.validators.validator_for(schema)(schema, format_checker=jsonschema.FormatChecker())
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise ParamValidationError(f"Invalid input for param {name}: {error.message}.")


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
