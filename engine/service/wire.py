"""The leader's socket, from the caller's side: one JSON value a line.

The leader greets. Each request is `[command, arguments]`, and is answered by any number of
`["item", value]` and then one `["result", value]` or `["error", [class, message]]`.
"""

import socket
from collections.abc import Callable
from typing import Any, Self

import msgspec

from ..model.errors import AirflowBadRequest, EngineStopped, unpack_error
from .home import socket_path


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
        try:
            self._link.sendall(line([command, arguments]))
            while reply := self._lines.readline():
                kind, content = msgspec.json.decode(reply)
                if kind == "error":
                    raise unpack_error(*content)
                if kind == "result":
                    return content
                if on_item is not None:
                    on_item(content)
        except (ConnectionResetError, msgspec.DecodeError):
            pass
        raise EngineStopped("The daemon stopped before it answered. Check whether the command took effect.")

    def close(self) -> None:
        self._lines.close()
        self._link.close()
