"""Workers and calls of `tideloop` that are forked from a Python which has made their imports.

Imports are most of what a start costs, and the tests make over a thousand starts. A fork is still a process of
its own, with the caller's environment, folder and descriptors, and runs the real code to its real exit.
The daemon of `Project.serve` and its workers always start from nothing. With FRESH_STARTS=1, everything does.
"""

import atexit
import marshal
import os
import resource
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace

from tideloop.engine.executors.worker import local

TIDELOOP = str(Path(sys.executable).with_name("tideloop"))
_HERE = Path(__file__).parent
_ENVIRONMENT = {
    name: os.environ[name] for name in os.environ if not name.startswith(("TIDELOOP_", "AIRFLOW"))
}
_CLI = """
import sys
from tideloop.engine.cli.main import main
del sys.modules["support"]
sys.argv[0] = sys.argv.pop(1)
sys.modules.pop("support.warm_starts").use_worker_server(int(sys.argv.pop(1)))
main()
"""


class Fork:
    """The counterpart of `Popen` for `python -c`. `descriptors` has ours, by the number that each is to get."""

    def __init__(self, server, code, arguments, descriptors, env, cwd=None, new_session=False):
        order = marshal.dumps(
            {
                "code": code,
                "arguments": arguments,
                "numbers": list(descriptors),
                "env": env,
                "cwd": str(cwd or os.getcwd()),
                "new_session": new_session,
                "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
            }
        )
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(server, [b"."], [theirs.fileno()])
        socket.send_fds(ours, [len(order).to_bytes(4)], list(descriptors.values()))
        ours.sendall(order)
        self.pid = int.from_bytes(ours.recv(4))
        assert self.pid, "The server of warm starts has died. Try FRESH_STARTS=1."
        self.returncode = None
        self._link = ours

    def poll(self):
        return self.wait(0)

    def wait(self, seconds=None):
        """Return the exit code, or None if there is none in time."""
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._link, select.POLLIN)
            if poller.poll(seconds and seconds * 1000):
                with self._link:
                    code = self._link.recv(4)
                self.returncode = int.from_bytes(code, signed=True) if code else -signal.SIGKILL
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def run_fresh(arguments, env=None, cwd=None):
    """Run the installed command, with nothing to read on stdin."""
    command = [TIDELOOP, *arguments]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120, input="")


def run_warm(arguments, env=None, cwd=None):
    """Do as `run_fresh` does, in a fork."""
    env = dict(env or os.environ)
    if not _can_fork(env):
        return run_fresh(arguments, env, cwd)
    workers = _worker_server().fileno()
    with TemporaryFile("a+") as stdout, TemporaryFile("a+") as stderr:
        descriptors = {1: stdout.fileno(), 2: stderr.fileno(), workers: workers}
        call = Fork(_cli_server(), _CLI, [TIDELOOP, str(workers), *arguments], descriptors, env, cwd)
        try:
            assert call.wait(120) is not None, f"This did not end: {arguments}"
        finally:
            call.kill()
            call.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, call.returncode, stdout.read(), stderr.read())


def forking_workers(find_server=None):
    """What stands for `subprocess` in the module that starts workers."""

    def start(command, **options):
        if options["env"] or options["stdin"] != subprocess.DEVNULL or not _can_fork(os.environ):
            return subprocess.Popen(command, **options)
        assert options.keys() == {"env", "stdin", "stdout", "pass_fds", "start_new_session"}, options
        assert command[:2] == [sys.executable, "-c"], command
        descriptors = {number: number for number in (2, *options["pass_fds"])}
        server = (find_server or _worker_server)()
        return Fork(
            server, command[2], command[3:], descriptors, dict(os.environ), None, options["start_new_session"]
        )

    return SimpleNamespace(**vars(subprocess) | {"Popen": start})


def use_worker_server(descriptor):
    """Have a forked call's workers forked too, by the server of the test that made the call."""
    server = socket.socket(fileno=descriptor)
    server.set_inheritable(False)
    atexit.register(server.close)
    local.subprocess = forking_workers(lambda: server)


def _can_fork(env):
    """Not if the caller has changed a variable that Python reads as it starts."""
    names = [name for name in {*env, *_ENVIRONMENT} if name.startswith(("PYTHON", "LANG", "LC_", "LD_"))]
    return not os.environ.get("FRESH_STARTS") and all(
        env.get(name) == _ENVIRONMENT.get(name) for name in names
    )


@cache
def _worker_server():
    from tideloop.engine.executors.process.worker import _PRELOADED

    return _start_server("tideloop.engine.executors.worker.boot", *_PRELOADED)


@cache
def _cli_server():
    modules = [f"tideloop.engine.{name}" for name in ("cli.main", "cli.leader", "cli.loop", "service.engine")]
    return _start_server(*modules, __name__)


def _start_server(*modules):
    """Return the socket to a new server, which ends when that closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", _HERE / "warm_server.py", str(theirs.fileno()), *modules]
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        process = subprocess.Popen(command, env=_ENVIRONMENT, pass_fds=[theirs.fileno()], **quiet)
    atexit.register(lambda: (ours.shutdown(socket.SHUT_RDWR), ours.close(), process.wait()))
    return ours
