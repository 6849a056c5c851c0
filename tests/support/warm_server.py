"""Imports the modules that it is given, and then forks a process for each order of `warm_starts`.

It imports next to nothing for itself, so that a fork has the modules that a new Python would have.
"""

import fcntl
import gc
import marshal
import os
import resource
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from types import ModuleType


def take_orders(link):
    """Return in a fork for each order, with the socket to whoever gave it."""
    with socket.socket(fileno=link) as orders:
        while descriptors := socket.recv_fds(orders, 1, 1)[1]:
            if os.fork() == 0:
                return socket.socket(fileno=descriptors[0])
            os.close(descriptors[0])
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def fork_and_watch(caller):
    """Return in a child. This process stays, to tell the caller that child's id and then its exit code."""
    if pid := os.fork():
        try:
            caller.sendall(pid.to_bytes(4))
            caller.sendall(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]).to_bytes(4, signed=True))
        finally:
            os._exit(0)


def inherit(caller):
    """Take on all that a child of the caller would have, and return the code to run."""
    with caller:
        size, received, _, _ = socket.recv_fds(caller, 4, 16)
        order = marshal.loads(caller.recv(int.from_bytes(size), socket.MSG_WAITALL))
    resource.setrlimit(resource.RLIMIT_NOFILE, order["open_files"])
    # One may have arrived under the number that another is to have.
    copies = [fcntl.fcntl(each, fcntl.F_DUPFD, max(order["numbers"]) + 1) for each in received]
    for descriptor in received:
        os.close(descriptor)
    for copy, number in zip(copies, order["numbers"], strict=True):
        os.dup2(copy, number)
        os.close(copy)
    if order["new_session"]:
        os.setsid()
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    time.tzset()
    sys.argv[:] = ["-c", *order["arguments"]]
    return order["code"]


def main(link, *modules):
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    for name in modules:
        import_module(name)
    sys.path.pop()
    gc.freeze()
    caller = take_orders(int(link))
    fork_and_watch(caller)
    code = inherit(caller)
    program = sys.modules["__main__"] = ModuleType("__main__")
    exec(code, vars(program))


if __name__ == "__main__":
    main(*sys.argv[1:])
