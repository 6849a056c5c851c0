"""A process that forks on the engine's orders, and outlives the engine just long enough to clean up.

The launcher is one, and so is each process that holds libraries or a loaded DAG file.
"""

import gc
import os
import select
import signal
import socket
from array import array
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from ...execution import scratch
from . import process_tree
from .frames import ORDER
from .huge_pages import gather_heap

_signal: Any = import_module("_signal")  # `signal` wraps its answers in enums, at a cost that shows in a fork

CANNOT_FORK = 1000
"""Reported in place of an exit code."""
TIDY_EXIT = 213
"""The exit code of a child that has seen to its own children. User code can exit with 0 and leave some."""

_TWO_DESCRIPTORS = socket.CMSG_SPACE(8)
_MOST_AT_ONCE = 16
_BUSY_AFTER = 8
_LARGE_HEAP = 48 << 20


class ForkServer:
    """It shuts down when the engine or the pipe `lifeline` closes."""

    def __init__(self, link: int, work: Callable[[int], NoReturn], lifeline: int | None = None) -> None:
        """Each child calls `work` with its own socket to the engine."""
        self._link, self._work, self._lifeline = socket.socket(fileno=link), work, lifeline
        self._woken, self._wake = os.pipe()
        self._own = [link, self._woken, self._wake, *([] if lifeline is None else [lifeline])]
        self._jobs: dict[int, int] = {}
        """By process id."""
        self._forks = 0
        self._signals: list[tuple[int, int]] = []
        """A job may be signalled before it has been forked, so these wait for the orders before them."""
        self._poller = select.poll()
        for descriptor in set(self._own) - {self._wake}:
            self._poller.register(descriptor, select.POLLIN)

    def serve(self, fork: Callable[[], int]) -> NoReturn:
        os.set_blocking(self._wake, False)
        signal.signal(signal.SIGCHLD, lambda _signum, _frame: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        process_tree.adopt_orphans()
        process_tree.die_with_parent(False)
        gc.freeze()  # or a collection in a child would copy every page
        with suppress(OSError, EOFError):
            while True:
                self._fork_all(self._gather(), fork)
        if process_tree.has_children():
            process_tree.kill_descendants()
            for pid in self._jobs:
                _clean_up_after(pid)
        if self._lifeline is not None:  # It is the launcher, and its worker has died.
            scratch.sweep()
        os._exit(TIDY_EXIT)

    def _gather(self) -> list[tuple[int, int, int]]:
        """Wait for orders to fork, and take all that are there: each a job, its socket and its pipe for output.

        After a fork, every page that this process writes is copied. Forks in a row write the fewest.
        """
        orders: list[tuple[int, int, int]] = []
        while len(orders) < _MOST_AT_ONCE:
            if not (events := self._poller.poll(0 if orders else None)) and orders:
                break
            for ready, _ in events:
                if ready == self._lifeline:
                    raise EOFError
                if ready == self._woken:
                    self._reap()
                    continue
                message, control, _, _ = self._link.recvmsg(ORDER.size, _TWO_DESCRIPTORS, socket.MSG_WAITALL)
                if len(message) < ORDER.size:
                    raise EOFError
                job, number = ORDER.unpack(message)
                if number:
                    self._signals.append((job, number))
                    return orders
                link, output = array("i", control[0][2])
                orders.append((job, link, output))
        return orders

    def _fork_all(self, orders: list[tuple[int, int, int]], fork: Callable[[], int]) -> None:
        for job, link, output in orders:
            self._forks += 1
            if self._forks == _BUSY_AFTER:
                gather_heap(_LARGE_HEAP)
            try:
                pid = fork()
            except OSError:
                self._link.sendall(ORDER.pack(job, CANNOT_FORK))
                continue
            if pid == 0:
                self._become_child(link, output, orders)
            self._jobs[pid] = job
        for _, link, output in orders:
            os.close(link)
            os.close(output)
        # Only the parent knows that a process id has not been reaped and given to someone else.
        while self._signals:
            job, signum = self._signals.pop()
            for pid in [pid for pid, its_job in self._jobs.items() if its_job == job]:
                os.kill(pid, signum)

    def _become_child(self, link: int, output: int, orders: list[tuple[int, int, int]]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            os.setsid()
            process_tree.adopt_orphans()
            process_tree.die_with_parent(True)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.set_inheritable(link, False)
            for descriptor in self._own:
                os.close(descriptor)
            for _, other_link, other_output in orders:
                os.close(other_output)
                if other_link != link:
                    os.close(other_link)
            self._work(link)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        os.read(self._woken, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if (job := self._jobs.pop(pid, None)) is None:
                    continue
                if (code := os.waitstatus_to_exitcode(status)) != TIDY_EXIT:  # what it started is now ours
                    process_tree.kill_descendants(spare=self._jobs)
                    _clean_up_after(pid)
                self._link.sendall(ORDER.pack(job, code))


def _clean_up_after(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    scratch.sweep(pid)
