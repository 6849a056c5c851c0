"""A worker's handles on its fork servers and their children. Nothing here blocks the loop."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Protocol

from ..process.channel import Channel
from ..process.forkserver import CANNOT_FORK, TIDY_EXIT
from ..process.frames import ORDER, frame

_WARM = 3
_FEW = 2
_LINGER = 1.0
"""Seconds for which a process that could serve another job waits for one."""


class Owner(Protocol):
    """The job that a process is doing."""

    def on_data(self, buffer: bytearray) -> None: ...

    def on_output(self, data: bytes) -> None: ...

    def on_close(self) -> None: ...

    def on_exit(self, code: int | None) -> None:
        """The process has ended, and so has everything that it started. None means that its parent died."""


class Process:
    """A forked process, with a socket for its messages and a pipe for its output."""

    def __init__(self, parent: Parent, job: int) -> None:
        self._parent = parent
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._owner: Owner | None = None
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
        """Keep a process that has left no trace for another job. Return False if it is not kept."""
        # A signal that is on its way would hit the next job.
        if self._was_signalled or not self._parent.is_usable:
            return False
        self.drain_output()
        self._owner = None
        self._channel.on_close = self._unpark
        self._parent.parked[self] = None
        self._dismissal = self._loop.call_later(_LINGER, self.dismiss)
        return True

    def hand_to(self, owner: Owner) -> None:
        self._unpark()
        self._owner = owner
        self._channel.on_data = owner.on_data
        self._channel.on_close = owner.on_close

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
        self._channel.drain()
        if self._owner is not None:
            self._owner.on_exit(code)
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
        elif self._owner is not None:
            self._owner.on_output(data)
        return bool(data)

    def _close_output(self) -> None:
        if self._output is not None:
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output = None


class Parent:
    """A fork server, reached over `channel`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        channel.on_data = self._on_data
        self._children: dict[int, Process] = {}
        self.parked: dict[Process, None] = {}
        """Its children that are as good as a fresh fork."""
        self.on_start: Callable[[], object] = bool
        self._jobs = count(1)
        self._served = 0
        self._is_retired = False

    @property
    def is_usable(self) -> bool:
        return self.channel.is_open and not self._is_retired

    def fork(self, owner: Owner) -> Process:
        process = next(reversed(self.parked), None) or self._new_process()
        process.hand_to(owner)
        self._served += 1
        if self._served > _WARM and not self.parked and len(self._children) <= _FEW:
            asyncio.get_running_loop().call_soon(self._fork_ahead)
        return process

    def _fork_ahead(self) -> None:
        """Where one task follows another, a core is free to make the next one's process meanwhile."""
        with suppress(OSError):
            if self.is_usable and not self.parked:
                self._new_process().park()

    def _new_process(self) -> Process:
        job = next(self._jobs) % 2**30 + 1
        process = self._children[job] = Process(self, job)
        return process

    def retire(self) -> None:
        self._is_retired = True
        for process in list(self.parked):
            process.dismiss()
        if not self._children:
            self.channel.close()

    def died(self) -> None:
        """Its children have died with it."""
        children = self._children
        self._children = {}
        for process in children.values():
            process.exited(None)

    def _on_data(self, buffer: bytearray) -> None:
        while len(buffer) >= ORDER.size:
            job, code = ORDER.unpack_from(buffer)
            del buffer[: ORDER.size]
            if job:
                self._children.pop(job).exited(code)
            else:
                self.on_start()
        if self._is_retired:
            self.retire()


def describe_exit(code: int | None) -> str:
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
