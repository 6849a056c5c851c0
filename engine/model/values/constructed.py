"""Values that are made again by calling their class: enums, addresses, secrets, named tuples and the like."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from .classes import entry_for, find_class, name_of, no_longer_held
from .secrets import Secret
from .tags import Packed, Packer, tagged


def _text(value: object) -> list[Any]:
    return [str(value)]


def _secret(value: Any) -> list[Any]:
    return [Secret(value.get_secret_value())]


ARGUMENTS: dict[str, Callable[[Any], list[Any]]] = {
    "builtins.complex": _text,
    "builtins.range": lambda numbers: [numbers.start, numbers.stop, numbers.step],
    "builtins.tuple": list,
    "collections.Counter": lambda counts: [dict(counts)],
    "collections.OrderedDict": lambda entries: [dict(entries)],
    "collections.deque": lambda queue: [list(queue), queue.maxlen],
    "dateutil.tzlocal": lambda _: [],
    "dateutil.tzoffset": lambda zone: [zone.tzname(None), zone.utcoffset(None)],
    "dateutil.tzutc": lambda _: [],
    "enum.Enum": lambda member: [member.value],
    "fractions.Fraction": _text,
    "ipaddress._IPAddressBase": _text,
    "pandas.Interval": lambda interval: [interval.left, interval.right, interval.closed],
    "pandas.Period": lambda period: [period.start_time, period.freqstr],
    "pandas.Timedelta": lambda length: [length.to_timedelta64()],
    "pathlib.PureWindowsPath": _text,
    "pydantic._BaseMultiHostUrl": _text,
    "pydantic._BaseUrl": _text,
    "pydantic.Secret": _secret,
    "pydantic.SecretBytes": _secret,
    "pydantic.SecretStr": _secret,
    "pydantic_core.MultiHostUrl": _text,
    "pydantic_core.Url": _text,
}
"""What to call each class with. A reader calls no class that is not here, or derived from one that is."""


def pack_constructed(value: Any, pack: Packer) -> Packed:
    kind: Any = value.__class__
    arguments_of = ARGUMENTS["enum.Enum"] if isinstance(value, Enum) else entry_for(kind, ARGUMENTS)
    assert arguments_of is not None
    return tagged("constructed", [name_of(kind), pack(arguments_of(value))])


def read_constructed(parts: list[Any]) -> Any:
    name, arguments = parts
    kind = find_class(name)
    if kind is None:
        return without_class(arguments)
    if not isinstance(kind, type) or entry_for(kind, ARGUMENTS) is None:
        raise no_longer_held(name)
    return kind(*arguments)


def without_class(arguments: list[Any]) -> Any:
    return arguments[0] if len(arguments) == 1 else tuple(arguments)
