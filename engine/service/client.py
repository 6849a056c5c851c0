"""The CLI's blocking connection to the leader, with calls that a type checker follows.

    dag = client.call(remote.dags.dag("orders"))

To a type checker, `remote` is the `Services` object, so the arguments and the result are checked against the
service's own method. At run time it only records the call, since importing the services would make
every CLI call several times slower.
"""

from __future__ import annotations

import os
import pwd
import socket
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import msgspec

from . import wire
from .actor import Actor
from .home import socket_path

if TYPE_CHECKING:
    from .services import Services

T = TypeVar("T")


class _Recorder:
    """Turns `remote.dags.pause("orders")` into a `Call`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> _Recorder:
        return _Recorder(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> wire.Call:
        return wire.Call(self._name, args, kwargs)


remote = cast("Services", _Recorder("services"))
"""Stands for the leader's services. Pass what its methods return to `Client.call` or `Client.stream`."""


class Client:
    """A connection to the leader of a home. It makes one call at a time."""

    greeting: wire.Greeting

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines = self._socket.makefile("rb")

    @classmethod
    def connect(cls, home: str) -> Self | None:
        """Connect to the home's leader, or return None if none answers."""
        client = cls()
        try:
            with socket_path(home) as path:
                client._socket.connect(path)
            client.greeting = wire.decode_greeting(client._lines.readline())
        except (OSError, msgspec.DecodeError):
            client.close()
            return None
        return client

    @property
    def has_daemon(self) -> bool:
        """Whether the leader schedules, and does not just hold the home for a CLI call."""
        return self.greeting.scheduling

    def call(self, command: Awaitable[T]) -> T:
        """Run a command on the leader, and return its result."""
        self._send(command)
        reply = self._receive()
        assert isinstance(reply, wire.Result)
        return reply.decode()

    def stream(self, command: AsyncIterator[T]) -> Iterator[T]:
        """Run a streaming command on the leader, and yield its items. Read them all before the next call."""
        self._send(command)
        while isinstance(reply := self._receive(), wire.Item):
            yield reply.decode()

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def _send(self, command: object) -> None:
        assert isinstance(command, wire.Call)
        self.greeting.require_same_version()
        request = wire.encode_request(command, Actor(_user_name(), "cli"))
        try:
            self._socket.sendall(request)
        except ConnectionResetError:
            raise wire.unanswered() from None

    def _receive(self) -> wire.Result | wire.End:
        try:
            line = self._lines.readline()
        except ConnectionResetError:
            raise wire.unanswered() from None
        return wire.decode_reply(line)


def _user_name() -> str:
    """Return the name under which the audit log records this process's changes."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container often runs under a user id that has no name.
        return f"uid {os.getuid()}"
