"""What the engine and a process of triggers say to each other. `number` is that of a trigger's attempt."""

from typing import Any

from msgspec import Struct

from ...model.records import Order, Outcome

NO_TRIGGER = 0
"""Stands for the number of code that belongs to no trigger, such as a library's own thread."""
PackedError = tuple[str, str]


class _Message(Struct, array_like=True, tag=True):
    pass


class Start(_Message):
    number: int
    order: Order


class Interrupt(_Message):
    number: int
    error: PackedError


class Reply(_Message):
    ticket: int
    value: Any = None
    error: PackedError | None = None


class Ready(_Message):
    """From now on the process takes messages at any time."""


class Begun(_Message):
    """A trigger has been imported, and has run up to its first wait."""

    number: int


class Asked(_Message):
    number: int
    ticket: int
    name: str
    fields: Any


class Output(_Message):
    number: int
    data: bytes


class Blocked(_Message):
    """A trigger is holding up the loop, and so all the others."""

    number: int
    where: str
    seconds: float


class Ended(_Message):
    number: int
    outcome: Outcome | None
    reason: str
    """Why it has no outcome, if it has none."""


ToTriggers = Start | Interrupt | Reply
FromTriggers = Ready | Begun | Asked | Output | Blocked | Ended
