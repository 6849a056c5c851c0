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
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeVar, cast

import msgspec

from ..model.errors import NotLeader
from ..model.sockets import socket_path
from . import wire
from .actor import Actor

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
    find_successor: Callable[[], Client] | None = None
    """Connects to the next leader. With it, a command goes on there if this leader gives way."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines: BinaryIO = self._socket.makefile("rb")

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
        reply = self._receive(command)
        assert isinstance(reply, wire.Result)
        return reply.decode()

    def stream(self, command: AsyncIterator[T]) -> Iterator[T]:
        """Run a streaming command on the leader, and yield its items. Read them all before the next call."""
        self._send(command)
        while isinstance(reply := self._receive(command), wire.Item):
            yield reply.decode()

    def wait_until_closed(self) -> None:
        """Block until the leader hangs up, as it does when it stops."""
        with suppress(ConnectionError):
            self._lines.read()

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def _send(self, command: object) -> None:
        assert isinstance(command, wire.Call)
        self.greeting.require_same_version()
        request = wire.encode_request(command, Actor(user_name(), "cli"))
        with suppress(ConnectionError):  # The leader's last words say whether it has merely given way.
            self._socket.sendall(request)

    def _receive(self, command: object) -> wire.Result | wire.End:
        """Read the next line of a command's reply."""
        while True:
            try:
                return wire.decode_reply(self._lines.readline())
            except ConnectionResetError:
                raise wire.unanswered() from None
            except NotLeader:
                if self.find_successor is None:
                    raise
            self.close()
            successor = self.find_successor()
            self.greeting = successor.greeting
            self._socket = successor._socket
            self._lines = successor._lines
            self._send(command)


def user_name() -> str:
    """Return the name under which the audit log records this process's changes."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container often runs under a user id that has no name.
        return f"uid {os.getuid()}"
