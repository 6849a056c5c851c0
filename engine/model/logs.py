"""Naming a log, and a part of one that has been read."""

from dataclasses import dataclass

from msgspec import Struct

CALLBACKS_BEGIN = "--- The try has failed. What follows is from its callbacks. ---\n"
"""The line that parts a failed try's own output from its callbacks', so that a reader can find its error."""
WAITING_FOR = "Waiting for "
"""How the line begins in which a sensor's log says what it waits for."""


@dataclass(frozen=True, slots=True)
class LogKey:
    """Names the log of one try."""

    run: int
    task: str
    """The task instance's name, with its map index. It is empty for the run's own callbacks."""
    try_number: int


class LogChunk(Struct, frozen=True):
    """Some bytes of a log. They may begin or end within a character."""

    data: bytes
    start: int
    size: int
    """How long the whole log was when this was read."""

    @property
    def end(self) -> int:
        return self.start + len(self.data)
