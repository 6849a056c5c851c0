"""Checking and completing the arguments of DAGs and tasks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from ..model.dates import parse_date
from ..model.errors import ArgumentError, nearest
from ..model.files import read_text
from ..model.signatures import signature_of
from .defaults import utc_date

if TYPE_CHECKING:
    from pendulum import DateTime

E = TypeVar("E", bound=StrEnum)
T = TypeVar("T")
NoEffect = Annotated[T, "accepted with no effect"]
"""Marks an argument of Airflow's that changes no result here. `docs/airflow.md` lists exactly these."""
Callback = Callable[..., Any]
Callbacks = Callback | list[Callback] | None
_ID = re.compile(r"[\w.-]{1,250}")


class ArgNotSet:
    """The default of an argument for which None is a value."""

    def __repr__(self) -> str:
        return "NOTSET"


NOTSET: Any = ArgNotSet()


class Checker:
    """Turns arguments into their proper types, or raises an error that names them and their owner."""

    def __init__(self, owner: str) -> None:
        self.owner = owner

    def error(self, name: str, value: object, wanted: str) -> ArgumentError:
        return ArgumentError(f"{self.owner} has {name}={value!r}, which must be {wanted}.")

    def identifier(self, name: str, value: object) -> str:
        if not (isinstance(value, str) and _ID.fullmatch(value)):
            raise self.error(name, value, "up to 250 letters, digits, dashes, dots and underscores")
        return value if type(value) is str else "".join(value)  # a StrEnum member

    def count(self, name: str, value: Any, least: int = 0) -> int:
        try:
            if least <= (number := int(value)) < 2**31:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(name, value, f"a whole number from {least} to {2**31 - 1}")

    def limit(self, name: str, value: object) -> int | None:
        return None if value is None else self.count(name, value)

    def duration(self, name: str, value: object) -> timedelta:
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        if not isinstance(seconds, int | float) or not seconds >= 0:
            raise self.error(name, value, "a timedelta or a number of seconds, and not negative")
        return timedelta(seconds=min(seconds, 3e10))  # `timedelta.max` and `inf` stand for "never"

    def maybe_duration(self, name: str, value: object) -> timedelta | None:
        return None if value is None else self.duration(name, value)

    def moment(self, name: str, value: object) -> datetime | None:
        if value is None or isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if isinstance(value, str):
            with suppress(ValueError):
                return parse_date(value)
        raise self.error(name, value, "a datetime, or a date such as '2024-01-31'")

    def utc_moment(self, name: str, value: object) -> DateTime | None:
        return utc_date(self.moment(name, value))

    def choice(self, name: str, value: object, kind: type[E]) -> E:
        try:
            return kind(value)
        except ValueError:
            raise self.error(name, value, f"one of {', '.join(kind)}") from None

    def callbacks(self, name: str, value: Callbacks) -> Callbacks:
        if value is not None and not all(map(callable, listed(value))):
            raise self.error(name, value, "a function or a list of functions")
        return value

    def refuse(self, given: Mapping[str, Any], refused: Mapping[str, str]) -> None:
        for name, advice in refused.items():
            if given.get(name):
                raise ArgumentError(f"{self.owner} sets {name}, which Tideloop does not support. {advice}")

    def refuse_unknown(self, unknown: Iterable[str], kind: type, also: Iterable[str] = ()) -> None:
        for name in unknown:
            known = [key for base in kind.__mro__ for key in signature_of(base.__init__).parameters]
            hint = nearest(name, [*known, *also]) or " Remove it."
            raise ArgumentError(
                f"{self.owner} has the argument {name!r}, which {kind.__name__} does not take.{hint}"
            )


def listed(callbacks: Callbacks) -> list[Callback]:
    """A list of what was given as none, one or several."""
    if isinstance(callbacks, list | tuple):
        return list(cast("Iterable[Callback]", callbacks))
    return [callbacks] if callbacks else []


def read_doc(doc_md: str | None) -> str | None:
    """The text of `doc_md`, which is read from a Markdown file if it names one."""
    if isinstance(doc_md, str) and doc_md.endswith(".md") and os.path.isfile(doc_md):
        return read_text(doc_md)
    return doc_md


def apply_defaults(init: Callback) -> Callback:
    """Return `init` as it is. Airflow 1.10 needed this decorator to pass `default_args`."""
    return init
