"""The messages on the leader's socket, which the CLI and followers share. Each is one line of JSON.

The leader sends a `Greeting`. The caller then sends requests, one at a time. The reply to each is a `Result`,
or any number of `Item`s and then an `End`, or a `Failure`.

Every release must be able to read the `Greeting` and the `Failure` of every other, since those two are how
a caller learns that the releases differ.
"""

import json
import os
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw, Struct

from ..model import values
from ..model.errors import AirflowBadRequest, EngineStopped, HomeError, XComError, unpack_error
from .actor import Actor
from .result_types import decoder_for

VERSION = 2
"""Increase this in each release that changes a message, or a command's name, arguments or result."""
LONGEST_LINE = 1 << 29


class OtherRelease(HomeError):
    """The leader and its caller are of releases that do not understand each other."""

    def __init__(self, leader_pid: int) -> None:
        super().__init__(
            f"The daemon (process {leader_pid}) runs another release of Tideloop than this program does. "
            "Restart the daemon, so that both run the same release."
        )


class Greeting(Struct):
    pid: int
    scheduling: bool
    """False if the leader only holds the home for a CLI call."""
    version: int = 1
    """The first release did not send one."""

    def require_same_version(self) -> None:
        if self.version != VERSION:
            raise OtherRelease(self.pid)


class Call(NamedTuple):
    """A command and its arguments. The name is that of a service's method, and is unique over all services."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Result(Struct, tag="result", array_like=True):
    """A command's return value, with the description of its type that `result_types` makes."""

    value_type: Raw
    value: Raw
    is_quoted: bool = False
    """The value is its JSON as a string. That is how a lone surrogate travels, which msgspec's JSON refuses."""

    @classmethod
    def of(cls, value_type: Raw, value: object) -> Self:
        try:
            return cls(value_type, Raw(msgspec.json.encode(value)))
        except UnicodeEncodeError:
            text = json.dumps(msgspec.to_builtins(value))
            return cls(value_type, Raw(msgspec.json.encode(text)), is_quoted=True)

    def decode(self) -> Any:
        decoder = decoder_for(bytes(self.value_type))
        if not self.is_quoted:
            return decoder.decode(self.value)
        return msgspec.convert(json.loads(msgspec.json.decode(self.value)), decoder.type, str_keys=True)


class Item(Result, tag="item"):
    """One of the values that a streaming command yields."""


class End(Struct, tag="end", array_like=True):
    """A streaming command has no more items."""


class Failure(Struct, tag="error", array_like=True):
    error: tuple[str, str]
    """The name of the error's class, and its message."""


_reply_decoder = msgspec.json.Decoder(Result | Item | End | Failure)


def encode_request(call: Call, actor: Actor | None) -> bytes:
    """Encode a call as an XCom value is, so that its arguments arrive with their types.

    With an `actor`, what the command changes goes into the audit log under that name.
    """
    who = None if actor is None else [actor.name, actor.via]
    request = [VERSION, call.name, list(call.args), call.kwargs, who]
    try:
        return values.encode(request, LONGEST_LINE // 8).encode() + b"\n"
    except XComError as error:
        raise AirflowBadRequest(f"The arguments cannot be sent to the leader. {error}") from None


def decode_request(line: bytes) -> tuple[Call, Actor | None]:
    """Return the call in a request, and who makes it."""
    version, *request = values.decode(line.decode())
    if version != VERSION:
        raise refusal_of_other_release()
    name, args, kwargs, who = request
    actor = None if who is None else Actor(*who)
    return Call(name, tuple(args), kwargs), actor


def encode_message(message: Greeting | Result | End | Failure) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode_greeting(line: bytes) -> Greeting:
    return msgspec.json.decode(line, type=Greeting)


def decode_reply(line: bytes) -> Result | End:
    """Decode one line of a reply. A `Failure` is raised as the error that it stands for."""
    if not line.endswith(b"\n"):
        raise unanswered()
    reply = _reply_decoder.decode(line)
    if isinstance(reply, Failure):
        raise unpack_error(*reply.error)
    return reply


def refusal_of_other_release() -> HomeError:
    """Make the leader's form of `OtherRelease`, in a class that a caller of any release can rebuild."""
    return HomeError(str(OtherRelease(os.getpid())))


def unanswered() -> EngineStopped:
    return EngineStopped("The leader stopped before it answered. Check whether the command took effect.")
