"""Values that tasks pass on. Real Airflow imports this file too, so it needs only what Airflow has."""

import collections
import enum
import fractions
import ipaddress
import re
import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pendulum
import pydantic
import pydantic.dataclasses
from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
NEW_YORK = ZoneInfo("America/New_York")


class Colour(enum.Enum):
    RED = 1


class Stage(enum.StrEnum):
    LIVE = "live"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclass
class Point:
    x: Any
    tags: Any = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Frozen:
    value: Any


@dataclass
class Price:
    cents: int
    label: str = field(init=False)
    lock: Any = field(init=False, default_factory=threading.Lock, compare=False, repr=False)

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents} cents"


@attrs.define
class Box:
    corner: Any
    _depth: int = attrs.field(default=1, converter=lambda depth: depth + 1)


class Money:
    __version__ = 3

    def __init__(self, amount):
        self.amount = amount

    def serialize(self):
        return {"amount": self.amount}

    @staticmethod
    def deserialize(data, version):
        assert version == 3
        return Money(data["amount"])

    def __eq__(self, other):
        return isinstance(other, Money) and other.amount == self.amount

    def __repr__(self):
        return f"Money({self.amount!r})"


class Holder(BaseModel):
    value: Any = None


class Aliased(BaseModel):
    written: int = Field(0, serialization_alias="Written")
    read: int = Field(0, validation_alias="Read")
    first: int = Field(0, alias="second")
    second: int = Field(0, alias="first")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Site(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)
    link: pydantic.HttpUrl
    database: pydantic.PostgresDsn | None = None
    owners: dict[UUID, Stage] = {}
    pattern: re.Pattern | None = None
    size: pydantic.ByteSize = pydantic.ByteSize(0)


class Doubling(BaseModel):
    model_config = ConfigDict(extra="allow")
    count: Annotated[int, pydantic.AfterValidator(lambda count: count * 2)]
    left_out: int = Field(0, exclude=True)
    _seen: list = pydantic.PrivateAttr(default_factory=list)

    @pydantic.computed_field
    @property
    def half(self) -> int:
        return self.count // 2


class Patterns(pydantic.RootModel[list[re.Pattern]]):
    pass


class Rules(BaseModel):
    keep: re.Pattern = Field(alias="Keep", frozen=True)
    drop: re.Pattern

    @pydantic.model_validator(mode="after")
    def differ(self):
        assert self.keep.pattern != self.drop.pattern
        return self


class Child(Holder):
    more: int


class Parent(BaseModel):
    child: Holder


@pydantic.dataclasses.dataclass
class Checked:
    at: datetime


def seen(model):
    model._seen.append("once")
    return model


EQUAL = {
    "a large integer": 2**80,
    "a lone surrogate": "lone \ud800 and \0",
    "the tag as a key": {"\0type": "tuple", "value": [1]},
    "a tuple": (1, (2, [3])),
    "a set": {1, 2},
    "a frozenset": frozenset({(1, "a")}),
    "bytes": b"\0\xff",
    "a decimal": Decimal("0.12345678901234567890"),
    "a fraction": fractions.Fraction(1, 3),
    "a complex number": 1 + 2j,
    "a range": range(1, 9, 2),
    "a deque": collections.deque([1], 3),
    "a UUID": UUID(int=5),
    "a path": Path("/data/x"),
    "a Windows path": PureWindowsPath("C:/data"),
    "a network": ipaddress.ip_network("10.0.0.0/8"),
    "an enum": Colour.RED,
    "flags": Access.READ | Access.WRITE,
    "a date": date(2024, 1, 2),
    "a naive time": datetime(2024, 1, 2, 3, 4, 5, 6),
    "a time in UTC": datetime(2024, 1, 2, tzinfo=UTC),
    "the last time": datetime.max.replace(tzinfo=NEW_YORK),
    "a repeated hour": datetime(2024, 11, 3, 1, 30, tzinfo=NEW_YORK, fold=1),
    "a skipped hour": datetime(2024, 3, 10, 2, 30, tzinfo=NEW_YORK),
    "a time of day": time(3, 4, tzinfo=NEW_YORK),
    "a length": timedelta(days=1, microseconds=1),
    "a great length": timedelta(days=999_999, microseconds=1),
    "a zone": NEW_YORK,
    "an offset": timezone(timedelta(hours=-3, minutes=-30)),
    "pendulum's time": pendulum.datetime(2024, 11, 3, 1, 30, tz="America/New_York"),
    "pendulum's naive time": pendulum.naive(2024, 1, 2),
    "pendulum's date": pendulum.date(2024, 1, 2),
    "pendulum's duration": pendulum.duration(years=1, months=-2, hours=5),
    "pendulum's zone": pendulum.timezone("Asia/Seoul"),
    "pendulum's UTC": pendulum.UTC,
    "pendulum's offset": pendulum.timezone(3600),
    "a dataclass": Point(Point(1), {1: Stage.LIVE, (2, 3): Pair(4, collections.Counter("aab"))}),
    "a frozen dataclass": Frozen(value=collections.OrderedDict(b=1, a=2)),
    "a dataclass that changes its fields": Price(3),
    "attrs": Box(Point(1, ("a",)), 5),
    "a class that serializes itself": Money(Decimal("1.5")),
    "a model": Holder(value=[date(2024, 1, 2), {1}]),
    "a model with aliases": Aliased(written=7, Read=8, first=1, second=2),
    "a generic model": Page[int](items=[1]),
    "a generic model of models": Page[dict[str, Holder | None]](items=[{"a": Holder(), "b": None}]),
    "a model with URLs": Site(link="https://example.invalid/a", database="postgres://a.invalid,b.invalid/d"),
    "a model with UUID keys": Site(link="https://example.invalid", owners={UUID(int=1): Stage.LIVE}),
    "a model with a pattern": Site(link="https://example.invalid", pattern=re.compile("a+")),
    "a model with more than fields": seen(Doubling(count=2, left_out=3, other=(4,))),
    "a model that checks its patterns": Rules(Keep="a", drop="b"),
    "a root model": Patterns(["a+"]),
    "a model with a subclass in a field": Parent(child=Child(more=1)),
    "a pydantic dataclass": Checked("2024-01-02T03:04:05"),
}
"""Each comes back equal and of the same class."""

CONVERTED = {
    "integer keys": {"counts": {1: "a", 2**80: "b"}},
    "JSON's other keys": [{True: 1, None: 2, 1.5: 3}],
    "keys in a tuple": ({True: (1,)},),
    "keys that JSON lacks": {date(2024, 1, 2): 1, (1, 2): 2},
    "nested tuples": [{"a": (1, (2,))}],
    "a named tuple": Pair(1, 2),
    "a text enum": [Stage.LIVE],
    "a counter": collections.Counter("aab"),
    "a defaultdict": collections.defaultdict(list, a=[1]),
}
"""Each changes its class or its keys on the way, here or in Airflow."""
