"""The processes that one async or thread attempt starts: their mark, their output and their end."""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context

from .base import Handler
from .infrastructure import Infrastructure

_CHUNK = 1 << 16
_LONGEST_BACKLOG = 64
"""Chunks that may wait for the loop before a process that prints is slowed down."""


class Offspring:
    """Any thread may use this."""

    def __init__(self, infra: Infrastructure, handler: Handler) -> None:
        self._infra = infra
        self._handler = handler
        self._lock = threading.Lock()
        self._pipes: set[int] = set()
        self._unwritten: deque[bytes | str] = deque()
        self.mark = self._new_mark()
        self._marks = [self.mark]

    def _new_mark(self) -> str:
        return Context().run(self._infra.subprocesses.new_mark)  # What that starts is not the attempt's.

    def note(self, pid: int, is_shared: bool = False) -> None:
        subprocesses = self._infra.subprocesses
        subprocesses.note(pid, subprocesses.shared_mark if is_shared else self.mark)

    @contextmanager
    def output(self) -> Generator[int]:
        """Give a descriptor that leads to the attempt's log, for a process that the block starts.

        A thread reads it, since the loop itself may be blocked on that process.
        """
        pipe, into = os.pipe()
        try:
            os.set_blocking(pipe, False)
            with self._lock:
                self._pipes.add(pipe)
            self._infra.threads.start(lambda: self._follow(pipe))
            yield into
        finally:
            os.close(into)

    def write(self, text: str) -> None:
        """Add the task's own text to the log, after what its processes have printed so far."""
        self.drain()
        self._post(text)

    def drain(self) -> None:
        with self._lock:
            for pipe in self._pipes:
                self._copy(pipe)

    def has_processes(self) -> bool:
        """Say whether a process that the attempt itself started is still there."""
        return self._infra.subprocesses.has_noted(self.mark)

    def terminate(self) -> None:
        """Send SIGTERM to every process, and return at once."""
        self._infra.threads.start(lambda: self._infra.subprocesses.terminate(self.mark))

    def end(self, grace: float) -> Future[None]:
        """Begin to end the processes that there are so far. Later ones, such as a callback's, are spared."""
        mark = self.mark
        self.mark = self._new_mark()
        self._marks.append(self.mark)
        return self._infra.threads.call(self._infra.subprocesses.end, mark, grace)

    def kill(self) -> None:
        """Kill every process, and block until they are gone."""
        for mark in self._marks:
            self._infra.subprocesses.end(mark, 0)

    def _follow(self, pipe: int) -> None:
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while True:
            poller.poll()
            with self._lock:
                if not self._copy(pipe):
                    self._pipes.remove(pipe)
                    os.close(pipe)
                    return
            if len(self._unwritten) > _LONGEST_BACKLOG:
                time.sleep(0.02)

    def _copy(self, pipe: int) -> bool:
        """Pass on what is in a pipe. Return False at its end."""
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return True
        if data:
            self._post(data)
        return bool(data)

    def _post(self, data: bytes | str) -> None:
        if not self._infra.loop.is_closed():
            self._unwritten.append(data)
            self._infra.threads.post(lambda: self._handler.write(self._unwritten.popleft()))
