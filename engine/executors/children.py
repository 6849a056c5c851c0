"""The engine's handles on its child processes. Nothing here blocks the loop."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
from array import array
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol

from ..model.errors import pack_error
from .contract import Desk
from .forkserver import CANNOT_FORK, TIDY_EXIT
from .frames import HEADER, ORDER, decode, frame


class Channel:
    """A non-blocking socket that can also carry descriptors."""

    def __init__(
        self, link: socket.socket, on_data: Callable[[bytearray], None], on_close: Callable[[], None]
    ) -> None:
        link.setblocking(False)
        self.on_data, self.on_close = on_data, on_close
        """`on_data` removes what it has used from the buffer."""
        self.is_open = True
        self._link, self._loop = link, asyncio.get_running_loop()
        self._buffer = bytearray()
        self._unsent: deque[tuple[memoryview, tuple[int, ...]]] = deque()
        self._is_blocked = False
        self._loop.add_reader(link.fileno(), self.read)

    def send(self, data: bytes, descriptors: tuple[int, ...] = ()) -> None:
        """The descriptors are closed here once they are sent."""
        self._unsent.append((memoryview(data), descriptors))
        if not self._is_blocked:
            self._write()

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))] if descriptors else []
            try:
                sent = self._link.sendmsg([data], rights)
            except BlockingIOError:
                self._is_blocked = True
                self._loop.add_writer(self._link.fileno(), self._write)
                return
            except OSError:  # the other side has died, which reading will find out
                sent = len(data)
            for descriptor in descriptors:
                os.close(descriptor)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], ()))
        if self._is_blocked and self.is_open:
            self._loop.remove_writer(self._link.fileno())
        self._is_blocked = False

    def read(self) -> bool:
        """Return whether there may be more."""
        try:
            data = self._link.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            return False
        self._buffer += data
        self.on_data(self._buffer)
        return True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._link.fileno())
            if self._is_blocked:
                self._loop.remove_writer(self._link.fileno())
            self._link.close()
            self._write()  # this drops what is unsent, and closes its descriptors
            self.on_close()


class Line(Protocol):
    """The way to a child, which may be on another machine."""

    def send(self, data: bytes) -> None: ...

    def signal(self, signum: int) -> None: ...

    def drain_output(self) -> None:
        """Hand the child what its process has written so far."""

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
    """A forked process. Its output goes to the desk's log, and its requests are answered by the desk."""

    def __init__(self, parent: Forks, desk: Desk) -> None:
        self.desk = desk
        self.line = parent.fork(self)

    def send(self, message: Any) -> None:
        self.line.send(frame(message))

    def on_data(self, buffer: bytearray) -> None:
        while len(buffer) >= HEADER.size and len(buffer) >= (
            end := HEADER.size + HEADER.unpack_from(buffer)[0]
        ):
            name, content = decode(buffer[HEADER.size : end])
            del buffer[:end]
            self.on_message(name, content)

    def on_message(self, name: str, content: Any) -> None:
        try:
            answer = self.desk.answer(name, content)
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

    def __init__(self, parent: Parent, job: int, child: Child) -> None:
        self._parent, self._job, self._child, self._loop = parent, job, child, asyncio.get_running_loop()
        self._successor: Parent | None = None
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
        self._channel = Channel(ours, child.on_data, child.on_close)
        parent.channel.send(ORDER.pack(job, 0), (theirs.detach(), into))

    def send(self, data: bytes) -> None:
        self._channel.send(data)

    def signal(self, signum: int) -> None:
        self._parent.channel.send(ORDER.pack(self._job, signum))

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
        if data:
            self._child.desk.write(data)
        else:
            self._close_output()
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
        self.has_started = asyncio.Event()
        self._jobs = count(1)
        self._is_retired = False

    @property
    def is_usable(self) -> bool:
        return self.channel.is_open and not self._is_retired

    def fork(self, child: Child) -> LocalLine:
        job = next(self._jobs) % 2**30 + 1
        line = self._children[job] = LocalLine(self, job, child)
        return line

    def lease_until(self, moment: float) -> None:
        """Have it kill all its descendants and exit when `time.monotonic()` reaches this, unless told again."""
        self.channel.send(ORDER.pack(0, int(moment * 1000)))

    def retire(self) -> None:
        self._is_retired = True
        if not self._children:
            self.channel.close()

    def died(self) -> None:
        """Its children have died with it."""
        self.has_started.set()
        children, self._children = self._children, {}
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
