"""Assets as plain data: what a task updates, what a schedule waits for, and each update."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from msgspec import Struct

from .instants import Micros

Term = str
"""What an event is known by: `uri:...`, `name:...` or `alias:...`."""


class Update(Struct, frozen=True, array_like=True, gc=False):
    uri: str
    name: str
    extra: str = "{}"
    """As JSON. In a spec it describes the asset, and in an event the event."""
    aliases: tuple[str, ...] = ()
    group: str = "asset"

    def terms(self) -> list[Term]:
        return [f"uri:{self.uri}", f"name:{self.name}", *(f"alias:{alias}" for alias in self.aliases)]


class WatcherSpec(Struct, frozen=True, gc=False):
    """A trigger whose events update an asset."""

    name: str
    asset: Update
    trigger: str
    arguments: str
    """Encoded as an XCom is. They may hold a secret, and so are left out of the spec that is stored and shown."""


class Condition(Struct, frozen=True, gc=False):
    needs_all: bool
    parts: tuple[Term | Condition, ...]

    def terms(self) -> Iterator[Term]:
        for part in self.parts:
            yield from (part,) if isinstance(part, str) else part.terms()

    def holds(self, heard: Collection[Term]) -> bool:
        answers = (part in heard if isinstance(part, str) else part.holds(heard) for part in self.parts)
        return (all if self.needs_all else any)(answers)

    def __str__(self) -> str:
        names = (part.partition(":")[2] if isinstance(part, str) else f"({part})" for part in self.parts)
        return (" & " if self.needs_all else " | ").join(names)


class EventRow(Struct, array_like=True, gc=False):
    """The fields are the store's columns. The source is missing from an event that was added from outside."""

    key: int
    at: Micros
    uri: str
    name: str
    extra: str
    terms: list[Term]
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1
    interval_start: Micros | None = None
    interval_end: Micros | None = None


class Listener(Struct):
    """Where a DAG that is scheduled on assets stands."""

    consumed: int
    """The last event that went into a run."""
    since: int
    """The events after this one count, if they match `terms`."""
    terms: list[Term] = []
    """Empty while the DAG is paused."""
    kept: list[Term] = []
    """What it had heard, and not yet used, when `terms` last changed."""
