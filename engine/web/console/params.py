"""A DAG's params as the controls of a form, and what each control sends back as a value."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from enum import StrEnum, auto
from functools import cached_property
from math import isfinite
from typing import Any, cast

from msgspec.structs import replace

from ...model.errors import AirflowBadRequest
from ...model.files import without_bom
from ...model.masking import MASK
from ...model.schemas import types_of
from ...model.specs import ParamSpec
from .forms import as_sent, edited
from .wording import Times

_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "string",
}


class Control(StrEnum):
    """Those that are an HTML `input` are named for its type."""

    FIXED = auto()
    """A `const`, which cannot be changed."""
    CHOICE = auto()
    CHOICES = auto()
    CHECKBOX = auto()
    NUMBER = auto()
    TEXT = auto()
    PASSWORD = auto()
    AREA = auto()
    DATE = auto()
    MOMENT = "datetime-local"
    TIME = auto()
    LINES = auto()
    JSON = auto()


_FORMATS = {
    "date": Control.DATE,
    "date-time": Control.MOMENT,
    "time": Control.TIME,
    "multiline": Control.AREA,
    "password": Control.PASSWORD,
}
_PICKERS = {Control.DATE: date, Control.MOMENT: datetime, Control.TIME: time}


@dataclass
class Field:
    """One param in the form. `default` is the value that the form shows, which a reload may since have changed."""

    name: str
    param: ParamSpec
    default: Any
    when: Times

    @property
    def schema(self) -> dict[str, Any]:
        return self.param.schema

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.name)

    @property
    def section(self) -> str:
        return str(self.schema.get("section") or "")

    @cached_property
    def types(self) -> list[str]:
        """The types that its schema allows beside null, or else that of its default."""
        declared = types_of(self.schema) or [_TYPES[type(cast("object", self.default))]]
        return [each for each in declared if each != "null"]

    @property
    def is_nullable(self) -> bool:
        declared = types_of(self.schema)
        return "null" in declared if declared else self.default is None and not self.param.required

    @cached_property
    def control(self) -> Control:
        """Choose the fitting control. One that could not show the default gives way to one that can."""
        if "const" in self.schema:
            return Control.FIXED
        if self.schema.get("enum"):
            return Control.CHOICE
        if self.default == MASK:
            return Control.PASSWORD
        match self.types:
            case ["boolean"]:
                return Control.CHOICE if self.is_nullable else Control.CHECKBOX
            case ["integer" | "number"] | ["integer" | "number", "integer" | "number"]:
                return Control.NUMBER
            case ["string"]:
                return self._text_control()
            case ["array"]:
                return self._list_control()
            case _:
                return Control.JSON

    def _text_control(self) -> Control:
        text = "" if self.default is None else str(self.default)
        if "\n" in as_sent(text):
            return Control.AREA
        control = _FORMATS.get(str(self.schema.get("format")), Control.TEXT)
        try:
            if text and control in _PICKERS:
                _PICKERS[control].fromisoformat(text)
        except ValueError:
            return Control.TEXT
        return control

    def _list_control(self) -> Control:
        if self._offered:
            return Control.CHOICES
        fits_a_line = all(str(item).strip() and "\n" not in as_sent(str(item)) for item in self._items)
        return (
            Control.LINES
            if self._item_type in ("string", "integer", "number") and fits_a_line
            else Control.JSON
        )

    @property
    def _items(self) -> list[Any]:
        default: Any = self.default
        return cast("list[Any]", default) if isinstance(default, list) else []

    @property
    def _item_schema(self) -> dict[str, Any]:
        items: Any = self.schema.get("items")
        return cast("dict[str, Any]", items) if isinstance(items, dict) else {}

    @property
    def _item_type(self) -> str | None:
        types = set(types_of(self._item_schema)) or {_TYPES[type(item)] for item in self._items} or {"string"}
        return types.pop() if len(types) == 1 and None not in self._items else None

    @property
    def _offered(self) -> list[Any]:
        """What a list's items are picked from. An example that is itself a list is one of the whole value."""
        offered = self._item_schema.get("enum") or self.schema.get("examples", [])
        return [each for each in offered if not isinstance(each, list)]

    @cached_property
    def choices(self) -> dict[str, str]:
        """The words for each value that can be chosen, by its JSON."""
        if self.control is Control.CHOICES:
            values = [*self._offered, *self._items]
        else:
            values = [*self.schema.get("enum", (True, False))]
            if not self.param.required:
                values += [self.default]
            if self.is_nullable and "enum" not in self.schema:
                values.insert(0, None)
        words = {"null": "None", "true": "True", "false": "False"}
        named = self.schema.get("values_display", {})
        texts = {json.dumps(each): each if isinstance(each, str) else json.dumps(each) for each in values}
        return {key: str(named.get(text, words.get(key, text))) for key, text in texts.items()}

    @cached_property
    def shown(self) -> list[str]:
        """What its control holds at first, and so sends if it is left alone."""
        default = self.default
        match self.control:
            case Control.FIXED:
                return [json.dumps(self.schema["const"], ensure_ascii=False)]
            case Control.CHOICE:
                return [""] if self.param.required else [json.dumps(default)]
            case Control.CHOICES:
                return [each for each in self.choices if each in map(json.dumps, self._items)]
            case Control.CHECKBOX:
                return ["true"] if default is True else []
            case _:
                return ["" if default is None else self._as_text(default)]

    def _as_text(self, value: Any) -> str:
        match self.control:
            case Control.PASSWORD:
                return ""
            case Control.LINES:
                return "\n".join(map(str, self._items))
            case Control.JSON:
                return json.dumps(value, indent=2, ensure_ascii=False)
            case Control.MOMENT if value:
                moment = datetime.fromisoformat(value)
                local = self.when.local(moment) if moment.tzinfo else moment
                return local.replace(tzinfo=None).isoformat(timespec="seconds")
            case Control.TIME if value:
                return f"{time.fromisoformat(value):%H:%M:%S}"
            case Control.DATE if value:
                return date.fromisoformat(value).isoformat()
            case _:
                return str(value)

    def fill(self, value: Any) -> None:
        """Have its control start with this value, as if it had been typed over the default."""
        filled = Field(self.name, replace(self.param, required=False), value, self.when)
        filled.control = self.control
        self.shown = filled.shown

    def is_untouched(self, sent: Sequence[str]) -> bool:
        """Tell whether the control sent what it showed. A picker leaves out seconds that are zero."""
        shown = [as_sent(text) for text in self.shown]
        if self.control in (Control.MOMENT, Control.TIME) and [f"{text}:00" for text in sent] == shown:
            return True
        return [as_sent(text) for text in sent] == shown

    def value(self, sent: Sequence[str]) -> Any:
        """Read what the control sent. A default that was left alone is exact, though a control may round it."""
        if self.control is Control.FIXED:
            return self.schema["const"]
        if self.is_untouched(sent) and not self.param.required:
            return self.default
        if self.control is Control.CHECKBOX:
            return bool(sent)
        if self.control is Control.CHOICES:
            return [read_json("choice", text) for text in sent] or (None if self.is_nullable else [])
        text = "".join(sent[:1])
        if not text and self.is_nullable:
            return None
        if not text and (
            self.param.required or self.control not in (Control.TEXT, Control.AREA, Control.LINES)
        ):
            raise AirflowBadRequest("Give a value.")
        return self._from_text(text)

    def _from_text(self, text: str) -> Any:
        match self.control:
            case Control.NUMBER:
                return _number(text, keeps_float=isinstance(self.default, float))
            case Control.LINES:
                lines = [line for line in as_sent(text).split("\n") if line.strip()]
                return lines if self._item_type == "string" else [_number(line) for line in lines]
            case Control.CHOICE | Control.JSON:
                return read_json("value", text)
            case Control.PASSWORD if self.types != ["string"]:
                return read_json("value", text)
            case Control.MOMENT:
                return self.when.local(cast("datetime", self.when.read("value", text))).isoformat()
            case Control.TIME:
                return f"{text}:00" if text.count(":") == 1 else text
            case _:
                return edited(self.shown[0], text)


def form_fields(
    params: Mapping[str, ParamSpec], when: Times, shown: Mapping[str, str] | None = None
) -> list[Field]:
    """Make a field of each param. A form that was sent back tells which defaults it has `shown`."""
    defaults = {name: (shown or {}).get(f"shown.{name}", param.default) for name, param in params.items()}
    return [Field(name, param, read_json("default", defaults[name]), when) for name, param in params.items()]


def read_object(name: str, text: str) -> dict[str, Any]:
    """Parse a box that takes a JSON object, and may be left empty."""
    value = read_json(name, text.strip() or "{}")
    if not isinstance(value, dict):
        raise AirflowBadRequest(f'The {name} must be a JSON object, such as {{"n": 3}}.')
    return cast("dict[str, Any]", value)


def read_json(name: str, text: str) -> object:
    try:
        return json.loads(without_bom(text))
    except (ValueError, RecursionError) as error:
        raise AirflowBadRequest(f"The {name} is not valid JSON: {error}.") from None


def _number(text: str, keeps_float: bool = False) -> float:
    """Read a number as it was typed, which may be ".5" or "007". A whole one is an int."""
    with suppress(ValueError):
        return float(text) if keeps_float else int(text)
    with suppress(ValueError):
        if isfinite(number := float(text)):
            return int(number) if number.is_integer() else number
    raise AirflowBadRequest(f"{text.strip()!r:.40} is not a number.")
