"""What a program may give as a run's conf, and the JSON that it becomes."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any, ClassVar, Protocol, cast

import msgspec

from .errors import AirflowBadRequest
from .values import measure

LARGEST_CONF = 16 << 20
_WRITTEN_AS_TEXT = ("uuid", "decimal", "pathlib", "ipaddress", "pydantic", "pydantic_core")
"""The libraries whose values are what `str` makes of them."""


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class PydanticModel(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


Conf = Mapping[str, Any] | Dataclass | PydanticModel


def is_model(kind: object) -> bool:
    """Whether this is the class of a pydantic model or of a dataclass."""
    return isinstance(kind, type) and (hasattr(kind, "model_fields") or dataclasses.is_dataclass(kind))


def conf_fields(conf: object) -> dict[Any, Any]:
    """Return the keys and values of a mapping, or the fields of a model under their own names."""
    if isinstance(conf, Mapping | None):
        return dict(cast("Mapping[Any, Any]", conf or {}))
    if not is_model(type(conf)):
        raise AirflowBadRequest(f'A run\'s conf must be a JSON object such as {{"n": 3}}, not {conf!r:.80}.')
    model: Any = conf
    if dataclasses.is_dataclass(conf):
        return {field.name: getattr(conf, field.name) for field in dataclasses.fields(conf)}
    return model.model_dump(by_alias=False, round_trip=True)


def conf_text(conf: object) -> str:
    """Return a conf as JSON text, if it is within the size limit."""
    fields = conf_fields(conf)
    try:
        size, _ = measure(fields, LARGEST_CONF)
        text = "" if size > LARGEST_CONF else as_json_text(fields)
    except (TypeError, ValueError, RecursionError) as error:
        raise AirflowBadRequest(
            f"A run's conf can hold only JSON data, models, UUIDs and dates: {error}."
        ) from None
    size = max(size, len(text))
    if size > LARGEST_CONF:
        raise AirflowBadRequest(
            f"The conf takes {size:,} bytes or more, and the limit is {LARGEST_CONF:,}. Pass a file's path instead."
        )
    return text


def plain_conf(conf: object) -> dict[str, Any]:
    """Return a conf as JSON data, which another process can read without its classes."""
    return json.loads(conf_text(conf))


def as_data(value: object) -> Any:
    """Take a value that JSON has no form for one step closer to one. This is the `default` of a JSON encoder."""
    kind = type(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return list(cast("set[object]", value))
    if is_model(kind):
        return conf_fields(value)
    if hasattr(value, "get_secret_value"):
        raise TypeError("a secret would be stored in the clear, so keep it in a Variable or a connection")
    if any(base.__module__.partition(".")[0] in _WRITTEN_AS_TEXT for base in kind.__mro__):
        return str(value)
    raise TypeError(f"Object of type {kind.__name__} is not JSON serializable")


as_json_text = json.JSONEncoder(allow_nan=False, default=as_data).encode
