"""What Airflow has and Tideloop lacks. Using any of it raises an error that names it and says what to use."""

import os
from collections.abc import Callable
from functools import cache
from typing import NoReturn, TypeVar

from . import own_files
from .errors import AirflowException

C = TypeVar("C", bound=type)

_TABLE = os.path.join(os.path.dirname(__file__), "refused.tsv")


class Refused(AirflowException, AttributeError):
    """A part of Airflow is not supported. It is an AttributeError too, so that `hasattr` says no."""


@cache
def refusals() -> dict[str, dict[str, str]]:
    """The list: for each class or module, its refused names and what to use for each."""
    found: dict[str, dict[str, str]] = {}
    for owner, names, advice in own_files.read_table(_TABLE):
        found.setdefault(owner, {}).update(dict.fromkeys(names.split(), advice))
    return found


def refusal(owner: str, name: str) -> Refused:
    """The error for a name that is on the list."""
    return Refused(f"Tideloop does not support {owner}.{name}. {refusals()[owner][name]}")


class RefusedAttribute:
    """Raises when it is read. It has no `__set__`, so a subclass can still use the name for its own."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner = owner
        self.name = name

    def __get__(self, instance: object, kind: type | None = None) -> NoReturn:
        raise refusal(self.owner, self.name)


def refuses(owner: str) -> Callable[[C], C]:
    """Decorate a class, so that the attributes which the list has for `owner` are refused by name."""

    def decorate(kind: C) -> C:
        for name in refusals().get(owner, ()):
            setattr(kind, name, RefusedAttribute(owner, name))
        return kind

    return decorate
