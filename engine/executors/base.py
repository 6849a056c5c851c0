"""What the runtime and an executor expect of each other."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..model.records import Outcome


class Desk(Protocol):
    """The engine's side of one attempt or load. It is used on the loop's thread only."""

    def answer(self, request: str, arguments: Sequence[Any]) -> Any:
        """Serve a request from user code. An answer that takes time is an `asyncio.Future`."""

    def write(self, data: bytes | str) -> None: ...


class AttemptDesk(Desk, Protocol):
    def is_overdue(self) -> bool: ...

    def timeout_error(self) -> BaseException: ...

    def blame(self, where: str, seconds: float) -> None: ...

    def finish(self, outcome: Outcome) -> None: ...

    def callbacks_cut_off(self) -> None:
        """Its process died while it owed callbacks. `gone` follows."""

    def gone(self, reason: str) -> None:
        """None of the attempt's code is running any more. `reason` counts if it has given no outcome."""


class Job(Protocol):
    """A running attempt."""

    def interrupt(self, error: BaseException) -> bool:
        """Raise `error` inside it. False if it cannot be reached."""
        ...

    def kill(self) -> bool:
        """End it by force. False if that is impossible, and it can only be fenced off."""
        ...
