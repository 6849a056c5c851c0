"""The engine's handles on its child processes. Nothing here blocks the loop."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

import msgspec

from ...model.errors import pack_error
from ...model.requests.base import Request, unpack_request
from ..base import Handler
from .channel import Channel
from .forkserver import CANNOT_FORK, TIDY_EXIT
from .frames import HEADER, ORDER, decode, frame

_WARM = 3
_FEW = 2
_LINGER = 1.0
"""Seconds for which a process that could serve another child waits for one."""


class Line(Protocol):
    """The way to a child, which may be on another machine."""

    def send(self, data: bytes) -> None: ...

    def signal(self, signum: int) -> None: ...

    def drain_output(self) -> None:
        """Hand the child what its process has written so far."""

    def park(self) -> bool:
        """The process has left no trace, and can serve another child. False if it is not kept for that."""
        ...

    def become_parent(self) -> Forks:
        """The process has turned into a fork server."""
        ...


class Forks(Protocol):
    """A fork server, which may be on another machine."""

    @property
    def is_usable(self) -> bool: ...

    def fork(self, child: Child) -> Line: ...

    def retire(self) -> None:
        """Let it exit once its children have."""


class Child:
    """A forked process. Its output goes to its handler's log, and that handler answers its requests."""

    _is_over = False
    """Its process is no longer its own."""

    def __init__(self, parent: Forks, handler: Handler) -> None:
        self.handler = handler
        self.line = parent.fork(self)

    def send(self, message: Any) -> None:
        self.line.send(frame(message))

    def signal(self, signum: int) -> None:
        if not self._is_over:
            self.line.signal(signum)

    def on_data(self, buffer: bytearray) -> None:
        while len(buffer) >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            name, content = decode(buffer[HEADER.size : end])
            del buffer[:end]
            if name != "idle":
                self.on_message(name, content)
            elif self.line.park():
                self._is_over = True
                self.on_exit("ended")
            else:
                self.send(None)

    def on_message(self, name: str, content: Any) -> None:
        try:
            request = unpack_request(name, content)
        except msgspec.ValidationError as error:  # The task passed a value of the wrong type.
            self.send((None, pack_error(error)))
            return
        self.on_request(request)

    def on_request(self, request: Request[Any]) -> None:
        try:
            answer = self.handler.answer(request)
        except BaseException as error:
            self.send((None, pack_error(error)))
            return
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(self._answer_later)  # pyright: ignore[reportUnknownMemberType]
        else:
            self.send((answer, None))

    def on_close(self) -> None:
        """Its socket has closed, though the process may live on."""

    def on_exit(self, how: str) -> None:
        """It has ended, and so has everything that it started."""

    def _answer_later(self, answer: asyncio.Future[Any]) -> None:
        if not answer.cancelled():
            error = answer.exception()
            self.send((None, pack_error(error)) if error else (answer.result(), None))


class LocalLine:
    """A socket for the child's messages, and a pipe for its output."""

    def __init__(self, parent: Parent, job: int) -> None:
        self._parent = parent
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._child: Child | None = None
        self._successor: Parent | None = None
        self._was_signalled = False
        self._dismissal: asyncio.TimerHandle | None = None
        ours, theirs = socket.socketpair()
        try:
            output, into = os.pipe()  # not a socket: `echo > /dev/stderr` must work
        except OSError:
            ours.close()
            theirs.close()
            raise
        os.set_blocking(output, False)
        self._output: int | None = output
        self.follow_output(True)
        self._channel = Channel(ours, bytearray.clear, self._unpark)
        parent.channel.send(ORDER.pack(job, 0), (theirs.detach(), into))

    def send(self, data: bytes) -> None:
        self._channel.send(data)

    def signal(self, signum: int) -> None:
        self._was_signalled = True
        self._parent.channel.send(ORDER.pack(self._job, signum))

    def park(self) -> bool:
        if (
            self._was_signalled or not self._parent.is_usable
        ):  # a signal that is on its way would hit the next
            return False
        self.drain_output()
        self._child = None
        self._channel.on_close = self._unpark
        self._parent.parked[self] = None
        self._dismissal = self._loop.call_later(_LINGER, self.dismiss)
        return True

    def hand_to(self, child: Child) -> None:
        self._unpark()
        self._child = child
        self._channel.on_data = child.on_data
        self._channel.on_close = child.on_close

    def dismiss(self) -> None:
        self._unpark()
        self.send(frame(None))

    def _unpark(self) -> None:
        self._parent.parked.pop(self, None)
        if self._dismissal is not None:
            self._dismissal.cancel()

    def become_parent(self) -> Parent:
        self._successor = Parent(self._channel)
        return self._successor

    def follow_output(self, follows: bool) -> None:
        """While its output is not followed, a process that prints is held up."""
        if self._output is not None and follows:
            self._loop.add_reader(self._output, self._read_output)
        elif self._output is not None:
            self._loop.remove_reader(self._output)

    def drain_output(self) -> None:
        for _ in range(32):  # more than a pipe holds; a background job could keep it full for ever
            if not self._read_output():
                return

    def exited(self, code: int | None) -> None:
        self.drain_output()
        self._close_output()
        while self._channel.is_open and self._channel.read():
            pass
        self._channel.close()
        if self._child is not None:
            self._child.on_exit(_describe_exit(code))
        if self._successor is not None:
            self._successor.died()

    def _read_output(self) -> bool:
        if self._output is None:
            return False
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            self._close_output()
        elif self._child is not None:
            self._child.handler.write(data)
        return bool(data)

    def _close_output(self) -> None:
        if self._output is not None:
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output = None


class Parent:
    """A fork server on this machine, reached over `channel`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        channel.on_data = self._on_data
        self._children: dict[int, LocalLine] = {}
        self.parked: dict[LocalLine, None] = {}
        """Its children that are as good as a fresh fork."""
        self.has_started = asyncio.Event()
        self._jobs = count(1)
        self._served = 0
        self._is_retired = False

    @property
    def is_usable(self) -> bool:
        return self.channel.is_open and not self._is_retired

    def fork(self, child: Child) -> LocalLine:
        line = next(reversed(self.parked), None) or self._new_line()
        line.hand_to(child)
        self._served += 1
        if self._served > _WARM and not self.parked and len(self._children) <= _FEW:
            asyncio.get_running_loop().call_soon(self._fork_ahead)
        return line

    def _fork_ahead(self) -> None:
        """Where one task follows another, a core is free to make the next one's process meanwhile."""
        with suppress(OSError):
            if self.is_usable and not self.parked:
                self._new_line().park()

    def _new_line(self) -> LocalLine:
        job = next(self._jobs) % 2**30 + 1
        line = self._children[job] = LocalLine(self, job)
        return line

    def lease_until(self, moment: float) -> None:
        """Have it kill all its descendants and exit when `time.monotonic()` reaches this, unless told again."""
        self.channel.send(ORDER.pack(0, int(moment * 1000)))

    def retire(self) -> None:
        self._is_retired = True
        for line in list(self.parked):
            line.dismiss()
        if not self._children:
            self.channel.close()

    def died(self) -> None:
        """Its children have died with it."""
        self.has_started.set()
        children = self._children
        self._children = {}
        for line in children.values():
            line.exited(None)

    def _on_data(self, buffer: bytearray) -> None:
        while len(buffer) >= ORDER.size:
            job, code = ORDER.unpack_from(buffer)
            del buffer[: ORDER.size]
            if job:
                self._children.pop(job).exited(code)
            else:
                self.has_started.set()
        if self._is_retired:
            self.retire()


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "lost its parent process"
    if code == CANNOT_FORK:
        return "could not be started: the system refused to fork"
    if code == TIDY_EXIT:
        return "ended"
    if code >= 0:
        return f"exited with code {code}"
    hint = (
        ", which is also how the system ends a process when memory runs out"
        if code == -signal.SIGKILL
        else ""
    )
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
