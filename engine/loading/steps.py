"""A file's imports of libraries as plain data, so that another process can make them ahead."""

import os
import sys
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from msgspec import Struct

Environment = Mapping[bytes, bytes | None]
"""None stands for a variable that has been removed."""
Changes = tuple[tuple[bytes, bytes | None], ...]


def environment() -> dict[bytes, bytes | None]:
    """Copy the environment. Going through `os.environ` would take fifty times as long."""
    return os.environ._data.copy()  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType, reportUnknownVariableType]


def set_environment(wanted: Environment) -> None:
    """Give the environment just these variables."""
    _apply(_changes(environment(), wanted))


def _changes(before: Environment, after: Environment) -> Changes:
    if before == after:
        return ()
    names = sorted(before.keys() | after.keys())
    return tuple((name, after.get(name)) for name in names if before.get(name) != after.get(name))


def _apply(changes: Changes) -> None:
    for name, value in changes:
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


class Conditions(Struct, frozen=True, array_like=True):
    """What the team's code has made of the environment and of `sys.path` when it comes to an import."""

    environment: Changes = ()
    path: tuple[bytes, ...] = ()

    @classmethod
    def now(cls, base: Environment, added_by_libraries: Container[str] = ()) -> Self:
        path = (os.fsencode(str(entry)) for entry in sys.path if entry not in added_by_libraries)
        return cls(_changes(base, environment()), tuple(path))

    def establish(self, base: Environment, added_by_libraries: Iterable[tuple[int, str]]) -> None:
        set_environment({**base, **dict(self.environment)})
        sys.path[:] = map(os.fsdecode, self.path)
        for place, entry in added_by_libraries:
            sys.path.insert(place, entry)


class Step(Struct, frozen=True, array_like=True):
    """`import module`, or with an attribute, `from module import attribute`."""

    module: str
    attribute: str
    conditions: Conditions


class Effects(Struct, frozen=True):
    """What importing a library did to the environment and to `sys.path`."""

    environment: Changes
    path: tuple[tuple[int, str], ...]
    """The entries that it added, each with its place."""

    @classmethod
    def since(cls, variables: Environment, path: Container[str]) -> Self | None:
        changes = _changes(variables, environment())
        added = tuple((place, entry) for place, entry in enumerate(sys.path) if entry not in path)
        return cls(changes, added) if changes or added else None

    def apply(self) -> None:
        _apply(self.environment)
        for place, entry in self.path:
            sys.path.insert(place, entry)


@dataclass
class Holding:
    """The libraries that a process has imported ahead. Their effects are undone until a file comes to them."""

    environment: dict[bytes, bytes | None] = field(default_factory=environment)
    """As it is when a file begins to load."""
    steps: list[Step] = field(default_factory=list[Step])
    effects: dict[Step, Effects] = field(default_factory=dict[Step, Effects])
    modules: set[str] = field(default_factory=set[str])
    """The dotted names whose import is a step."""
