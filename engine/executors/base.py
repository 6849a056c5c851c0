"""What the runtime and an executor expect of each other."""

from collections.abc import Callable
from typing import Any, Protocol

from ..model.records import Outcome
from ..model.requests.base import Request


class Handler(Protocol):
    """The engine's side of one attempt or load. It is used on the loop's thread only."""

    def answer(self, request: Request[Any]) -> Any:
        """Serve a request from user code. An answer that takes time is an `asyncio.Future`."""

    def write(self, data: bytes | str) -> None: ...


class AttemptHandler(Handler, Protocol):
    error: BaseException | None
    """What ended the work of an attempt in the engine's own process."""

    def is_overdue(self) -> bool: ...

    def timeout_error(self) -> BaseException: ...

    def warn_of_blocked_loop(self, where: str, seconds: float) -> None: ...

    def poke_began(self, seconds: float | None, cut: Callable[[BaseException], None]) -> None: ...

    def poke_ended(self) -> None: ...

    def record_outcome(self, outcome: Outcome) -> None: ...

    def fence_off(self, reason: str) -> None:
        """Wait no longer for code that cannot be stopped. Only the task's next try waits for `exited`."""

    def exited(self, reason: str) -> None:
        """Note that none of the attempt's code is running any more. `reason` counts if it has given no outcome."""


class Job(Protocol):
    """A running attempt."""

    def interrupt(self, error: BaseException) -> bool:
        """Raise `error` inside it. Return False if it cannot be reached."""
        ...

    def kill(self) -> bool:
        """End it by force. Return False if that is impossible, and it can only be fenced off."""
        ...
