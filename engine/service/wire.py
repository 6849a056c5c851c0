"""The leader's socket, from the caller's side: one JSON value a line.

The leader greets. Each request is `[command, arguments, person]`, encoded as an XCom value is; with a person,
what it changes goes into the audit log under that name. The answer is
`["result", value]`; or any number of `["item", value]` and then `["end", null]`;
or `["error", [class, message]]`.
"""

import os
import pwd
import socket
from collections.abc import Callable
from typing import Any, Self

import msgspec

from ..model import values
from ..model.errors import AirflowBadRequest, EngineStopped, XComError, unpack_error
from .home import socket_path

LONGEST_LINE = 1 << 29


class Greeting(msgspec.Struct):
    pid: int
    scheduling: bool


def line(message: Any) -> bytes:
    try:
        return msgspec.json.encode(message) + b"\n"
    except UnicodeEncodeError as error:
        raise AirflowBadRequest(
            f"The text {error.object!r:.80} is not valid Unicode. Pass it as UTF-8."
        ) from None


def request(name: str, arguments: dict[str, Any], person: str | None = None) -> bytes:
    try:
        return values.encode([name, arguments, person], LONGEST_LINE // 8).encode() + b"\n"
    except XComError as error:
        raise AirflowBadRequest(f"The arguments cannot be sent to the leader. {error}") from None


def read_reply(text: bytes) -> tuple[str, Any]:
    if not text.endswith(b"\n"):
        raise unanswered()
    kind, content = msgspec.json.decode(text)
    if kind == "error":
        raise unpack_error(*content)
    return kind, content


def unanswered() -> EngineStopped:
    return EngineStopped("The leader stopped before it answered. Check whether the command took effect.")


def _person() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"


class Client:
    """A blocking connection, which is all that a CLI call needs."""

    def __init__(self, link: socket.socket) -> None:
        self._link, self._lines = link, link.makefile("rb")
        self.greeting = Greeting(0, False)

    @classmethod
    def connect(cls, home: str) -> Self | None:
        """None if no leader answers."""
        client = cls(socket.socket(socket.AF_UNIX))
        try:
            with socket_path(home) as path:
                client._link.connect(path)
            client.greeting = msgspec.json.decode(client._lines.readline(), type=Greeting)
        except (OSError, msgspec.DecodeError):
            client.close()
            return None
        return client

    def call(self, command: str, /, on_item: Callable[[Any], None] | None = None, **arguments: Any) -> Any:
        message = request(command, arguments, _person())
        try:
            self._link.sendall(message)
            while (reply := read_reply(self._lines.readline()))[0] == "item":
                if on_item is not None:
                    on_item(reply[1])
        except ConnectionResetError:
            raise unanswered() from None
        return reply[1]

    def close(self) -> None:
        self._lines.close()
        self._link.close()
