"""A process that forks on the engine's orders, and outlives the engine just long enough to clean up.

The launcher is one, and so is each process that has loaded a DAG file.
"""

import gc
import os
import select
import signal
import socket
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from . import family
from .frames import ORDER

_signal: Any = import_module("_signal")  # `signal` wraps its answers in enums, at a cost that shows in a fork

CANNOT_FORK = 1000
"""Reported in place of an exit code."""
TIDY_EXIT = 213
"""The exit code of a child that has seen to its own children. User code can exit with 0 and leave some."""
_TWO_DESCRIPTORS = socket.CMSG_SPACE(8)


def serve(descriptor: int, fork: Callable[[], int], lifeline: int | None = None) -> int:
    """Never returns in this process. In each child it returns that child's socket to the engine.

    It shuts down when the engine or the pipe `lifeline` closes, or when its lease, if it is given one, runs out.
    """
    link = socket.socket(fileno=descriptor)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda _signum, _frame: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    poller.register(woken, select.POLLIN)
    if lifeline is not None:
        poller.register(lifeline, select.POLLIN)
    lease: int | None = None
    family.adopt_orphans()
    family.die_with_parent(False)
    jobs: dict[int, int] = {}  # by process id
    gc.freeze()  # or a collection in a child would copy every page
    try:
        while True:
            if (left := lease and lease - time.monotonic() * 1000) is not None and left <= 0:
                _shut_down(jobs)
            for ready, _ in poller.poll(left):
                if ready == lifeline:
                    _shut_down(jobs)
                if ready == woken:
                    os.read(woken, 4096)
                    _reap(jobs, descriptor)
                    continue
                message, control, _, _ = link.recvmsg(ORDER.size, _TWO_DESCRIPTORS, socket.MSG_WAITALL)
                if len(message) < ORDER.size:
                    _shut_down(jobs)
                job, signum = ORDER.unpack(message)
                if not job:
                    lease = signum
                    continue
                if signum:
                    _send_signal(jobs, job, signum)
                    continue
                own_link, output = array("i", control[0][2])
                try:
                    pid = fork()
                except OSError:
                    os.write(descriptor, ORDER.pack(job, CANNOT_FORK))
                else:
                    if pid == 0:
                        if lifeline is not None:
                            os.close(lifeline)
                        return _become_child(link, woken, wake, own_link, output)
                    jobs[pid] = job
                os.close(own_link)
                os.close(output)
    except OSError:
        _shut_down(jobs)


def _become_child(link: socket.socket, woken: int, wake: int, own_link: int, output: int) -> int:
    signal.set_wakeup_fd(-1)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    os.setsid()
    family.adopt_orphans()
    family.die_with_parent(True)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.set_inheritable(own_link, False)
    for descriptor in (link.detach(), woken, wake, output):
        os.close(descriptor)
    return own_link


def _reap(jobs: dict[int, int], descriptor: int) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            if (job := jobs.pop(pid, None)) is None:
                continue
            if (code := os.waitstatus_to_exitcode(status)) != TIDY_EXIT:  # what it started is now ours
                _kill_group(pid)
                family.kill_descendants(spare=jobs)
            os.write(descriptor, ORDER.pack(job, code))


def _send_signal(jobs: dict[int, int], job: int, signum: int) -> None:
    """Only the parent knows that a process id has not been reaped and given to someone else."""
    for pid in [pid for pid, its_job in jobs.items() if its_job == job]:
        os.kill(pid, signum)


def _kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _shut_down(jobs: dict[int, int]) -> NoReturn:
    if family.has_children():
        family.kill_descendants()
        for pid in jobs:
            _kill_group(pid)
    os._exit(TIDY_EXIT)
