"""A DAG's params as the fields of a form, and that form back as a conf."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from ...model.errors import AirflowBadRequest
from ...model.files import without_bom
from ...model.specs import ParamSpec
from .view import Fields

_SCHEMA_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


class Field(NamedTuple):
    name: str
    param: ParamSpec
    kind: str
    """choice, boolean, integer, number, string, or json for anything else."""
    text: str
    """The default as the field shows it."""
    choices: list[tuple[str, str]]
    is_nullable: bool


def form_fields(params: Mapping[str, ParamSpec]) -> list[Field]:
    return [_field(name, param) for name, param in params.items()]


def read_conf(params: Mapping[str, ParamSpec], form: Fields) -> dict[str, Any]:
    """Build a run's conf from the trigger form.

    A field that is left at its default stays out of the conf. What the JSON box has overrides the fields.
    """
    conf: dict[str, Any] = {}
    for field in form_fields(params):
        if_absent = "false" if field.kind == "boolean" else field.text  # An empty checkbox sends nothing.
        text = form.get(f"param.{field.name}", if_absent).replace("\r\n", "\n")
        if text != field.text or (field.param.required and text):
            conf[field.name] = _value(field, text)
    return conf | read_object("conf", form.get("conf", ""))


def read_object(name: str, text: str) -> dict[str, Any]:
    """Parse a box that takes a JSON object, and may be left empty."""
    value = _json(name, without_bom(text.strip()) or "{}")
    if not isinstance(value, dict):
        raise AirflowBadRequest(f'The {name} must be a JSON object, such as {{"n": 3}}.')
    return cast("dict[str, Any]", value)


def _field(name: str, param: ParamSpec) -> Field:
    """Choose the control for a param from its schema, or else from the type of its default."""
    schema = param.schema
    default = json.loads(param.default)
    declared: Any = schema.get("type") or _SCHEMA_TYPES.get(default.__class__, "json")
    types: list[str] = [declared] if isinstance(declared, str) else declared
    kinds = [each for each in types if each != "null"]
    kind = kinds[0] if len(kinds) == 1 and kinds[0] in _SCHEMA_TYPES.values() else "json"
    if options := schema.get("enum"):
        shown = schema.get("values_display", {})
        if not param.required and default not in options:
            options = [default, *options]
        choices = [(json.dumps(each), str(shown.get(str(each), each))) for each in options]
        return Field(name, param, "choice", "" if param.required else json.dumps(default), choices, False)
    if default is None:
        text = "false" if kind == "boolean" else ""
    elif kind == "string":
        text = str(default)
    else:
        text = json.dumps(default, ensure_ascii=False)
    return Field(name, param, kind, text, [], "null" in types)


def _value(field: Field, text: str) -> object:
    if field.kind == "string":
        return None if field.is_nullable and not text else text
    if field.kind in ("integer", "number") and text.strip():
        for kind in (int, float):  # as typed, which may be ".5" or "007"
            try:
                return kind(text)
            except ValueError:
                continue
    return _json(f"param {field.name}", text.strip() or "null")


def _json(name: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AirflowBadRequest(f"The {name} is not valid JSON: {error}.") from None
