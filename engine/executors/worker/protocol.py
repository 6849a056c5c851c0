"""The messages between an engine and a worker.

A worker may be older than its engine. So these messages, the requests in `model/requests/` and the records that
they carry may only gain fields at their ends, with defaults. Any other change raises `VERSION`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from ...model.instants import Micros
from ..process.frames import HEADER, frame

VERSION = 1
LAUNCHER = 0
"""The job that every other descends from."""
ANSWERED = 0
"""Stands for the number of a call that needs no answer, since an earlier engine gave one."""

_LARGE = 1 << 20


class Opening(Struct):
    """The first thing that a worker reads. Settings hold secrets, so they are not on its command line."""

    settings: str
    """As JSON."""
    has_virtual_clock: bool
    folder: str | None
    """Where it keeps outcomes."""
    listener: int | None
    """The descriptor of the socket on which later engines reach it."""
    is_leased: bool
    """It is on another machine than its engine, and so lives only while it hears from one."""


class Ticket(Struct, array_like=True, frozen=True):
    """Names what an attempt is for, in words that any engine can find in the store."""

    run: int
    task: str
    """The task instance's name, or nothing for the callbacks of the run."""
    try_number: int
    stamp: Micros | None
    """When the try began, or the run ended."""
    callbacks_only: bool


class Stopped(Enum):
    """Why a worker has told an attempt to stop."""

    TIMED_OUT = "timed_out"
    ORPHANED = "orphaned"
    """No engine came in time."""
    ENDED = "ended"
    """An engine or a signal ended the worker."""


class Message(Struct, array_like=True, tag=True):
    pass


class JobMessage(Message):
    job: int


# From an engine


class Fork(JobMessage):
    parent: int


class ForkAttempt(Fork):
    ticket: Ticket | None
    """With none, the attempt ends with its engine."""
    log: str | None
    """The file to write its output to. With none, that goes to the engine."""


class Send(JobMessage):
    frame: bytes


class Reply(JobMessage):
    number: int
    frame: bytes
    lasts: bool
    """The call has changed something that its engine has only in memory, so the next must hear it too."""


class Signal(JobMessage):
    signum: int


class Serve(JobMessage):
    """The job has turned into a fork server."""


class Retire(JobMessage):
    """Let a fork server exit once its children have."""


class Deadline(JobMessage):
    """When the attempt times out. The worker sees to that while it has no engine."""

    seconds: float


class Taken(JobMessage):
    """The engine has logged the oldest piece of the job's output."""


class Forget(JobMessage):
    """No later engine need hear of the attempt, since all that it came to is committed."""


class Secrets(Message):
    texts: list[str]


class Lease(Message):
    asked_at: float


class End(Message):
    """Stop every attempt, kill what is left after so many seconds, and exit."""

    grace: float


# From a worker


class Said(JobMessage):
    """A frame from the job's process: a call, or a report that needs no answer."""

    number: int
    frame: bytes


class Output(JobMessage):
    data: bytes


class Closed(JobMessage):
    """The job's socket has closed, though its process may live on."""


class Exited(JobMessage):
    how: str
    has_begun: bool = True
    """False if no process could be made for it."""


class Held(Struct, array_like=True):
    """An attempt that no engine has seen through."""

    job: int
    ticket: Ticket
    said: list[Said]
    """What an engine must hear to know where the attempt stands. The last may be a call that awaits its answer."""
    exit: Exited | None
    time_left: float | None
    stopped: Stopped | None
    calls_back: bool
    """It has handed in an outcome, after which it runs the callbacks that are due."""


class Hello(Message):
    """A worker's first word to each engine. Nothing that an earlier one started is running but these."""

    attempts: list[Held]


class Renew(Message):
    asked_at: float


class Ending(Message):
    """The worker can start nothing more."""

    why: str


ForJob = Send | Reply | Signal | Serve | Retire | Deadline | Taken | Forget
FromEngine = Fork | ForkAttempt | ForJob | Secrets | Lease | End
FromJob = Said | Output | Closed | Exited
FromWorker = FromJob | Hello | Renew | Ending

decode_from_engine = msgspec.msgpack.Decoder(list[FromEngine]).decode
decode_from_worker = msgspec.msgpack.Decoder(list[FromWorker]).decode

In = TypeVar("In")
Out = TypeVar("Out")


class Link(Generic[In, Out]):
    """Carries messages over a stream of bytes. Those of one turn of the loop arrive together or not at all."""

    def __init__(
        self,
        write: Callable[[bytes], None],
        decode: Callable[[bytearray], list[In]],
        receive: Callable[[In], None],
        is_congested: Callable[[], bool] = bool,
    ) -> None:
        """While `is_congested`, nothing is received, since each call might add a large answer to the backlog."""
        import asyncio  # Only now: the launcher imports this module, and each fork would copy asyncio.

        self.is_congested = is_congested
        self._write = write
        self._decode = decode
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._unsent: list[Out] = []
        self._unread: deque[In] = deque()

    def send(self, message: Out, size: int = 0) -> None:
        """`size` is that of the bytes in it. A large message goes at once, and so counts as backlog."""
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(message)
        if size > _LARGE:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            data = frame(self._unsent)
            self._unsent = []
            self._write(data)

    def on_data(self, buffer: bytearray) -> None:
        """Take the whole frames out of a buffer, and receive their messages."""
        while len(buffer) >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            self._unread += self._decode(buffer[HEADER.size : end])
            del buffer[:end]
        self.resume()

    def resume(self) -> None:
        while self._unread and not self.is_congested():
            message = self._unread.popleft()
            try:
                self._receive(message)
            except Exception as error:  # One job's trouble must not cost the others their messages.
                about = f"The message {type(message).__name__} could not be handled"
                self._loop.call_exception_handler({"message": about, "exception": error})
