"""The engine's handles on the processes that its workers fork for it. Nothing here blocks the loop."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any, Protocol

import msgspec

from ...model.errors import pack_error
from ...model.requests.base import Request, unpack_request
from ..base import Handler
from ..worker.protocol import ANSWERED, Ticket
from .frames import HEADER, decode, frame


class Line(Protocol):
    """The way to a child, which may be on another machine."""

    job: int
    """Its number on its worker."""

    @property
    def name(self) -> str:
        """Tells its job from any other, of whichever worker."""
        ...

    def send(self, data: bytes) -> None: ...

    def reply(self, number: int, data: bytes, lasts: bool) -> None: ...

    def signal(self, signum: int) -> None: ...

    def set_deadline(self, seconds: float) -> None: ...

    def note_waiting(self) -> None:
        """The attempt has given up its slots."""

    def forget(self) -> None:
        """Tell the worker that all which an attempt came to is committed."""

    def become_parent(self) -> Forks:
        """The process has turned into a fork server."""
        ...


class Forks(Protocol):
    """A fork server, which may be on another machine."""

    @property
    def is_usable(self) -> bool: ...

    def fork(self, child: Child) -> Line: ...

    def fork_attempt(self, child: Child, ticket: Ticket | None, log: str | None) -> Line:
        """Fork for an attempt. With a ticket it outlives the engine, and with a log the worker writes that."""
        ...

    def retire(self) -> None:
        """Let it exit once its children have."""


class Child:
    """A forked process. Its output goes to its handler's log, and that handler answers its requests."""

    call = ANSWERED
    """The number of the latest frame that it has sent."""

    def __init__(self, parent: Forks, handler: Handler) -> None:
        self.handler = handler
        self.line = parent.fork(self)

    def send(self, message: Any) -> None:
        self.line.send(frame(message))

    def signal(self, signum: int) -> None:
        self.line.signal(signum)

    def on_frame(self, number: int, data: bytes) -> None:
        self.call = number
        self.on_message(*decode(memoryview(data)[HEADER.size :]))

    def on_message(self, name: str, content: Any) -> None:
        try:
            request = unpack_request(name, content)
        except (msgspec.ValidationError, KeyError) as error:  # The task passed a value of the wrong type.
            self.reply(self.call, None, None, error)
            return
        self.on_request(request)

    def on_request(self, request: Request[Any]) -> None:
        try:
            answer = self.answer(request)
        except BaseException as error:
            self.reply(self.call, request, None, error)
            return
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(partial(self._reply_later, self.call, request))  # pyright: ignore[reportUnknownMemberType]
        else:
            self.reply(self.call, request, answer, None)

    def answer(self, request: Request[Any]) -> Any:
        return self.handler.answer(request)

    def reply(
        self, number: int, request: Request[Any] | None, answer: object, error: BaseException | None
    ) -> None:
        if number != ANSWERED:
            data = frame((answer, error and pack_error(error)))
            self.line.reply(number, data, error is None and self.is_lasting(request, answer))

    def is_lasting(self, request: Request[Any] | None, answer: object) -> bool:
        """Say whether an engine that takes the process up must hear this request again."""
        return False

    def on_close(self) -> None:
        """Its socket has closed, though the process may live on."""

    def on_exit(self, how: str) -> None:
        """It has ended, and so has everything that it started."""

    def on_refusal(self, how: str) -> None:
        """No process could be made for it."""
        self.on_exit(how)

    def _reply_later(self, number: int, request: Request[Any], answer: asyncio.Future[Any]) -> None:
        if not answer.cancelled():
            error = answer.exception()
            self.reply(number, request, None if error else answer.result(), error)
