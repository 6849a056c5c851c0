"""Letting the threads and processes that an async or thread task starts belong to that task.

A task in a process of its own gets that for free: its environment, its output and its children are the process's.
Here they are shared with the engine, so the standard library's ways to start a thread or a process are wrapped.
Outside an attempt, each wrapper only calls what it wraps.
"""

from __future__ import annotations

import inspect
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any

from ..authoring.host import HOST, Host
from ..execution.context import ENVIRONMENT, task_environment
from .offspring import Offspring
from .subprocesses import MARK

_TASK_VARIABLES = frozenset(ENVIRONMENT)
_get_variable = os._Environ[str].__getitem__  # pyright: ignore[reportPrivateUsage]


class Ancestor:
    """An attempt, as the threads and processes that it starts know it."""

    def offspring(self) -> Offspring:
        raise NotImplementedError

    def adopt_call(self, call: Future[Any]) -> None:
        """Hear of a function that its code has handed to another thread."""
        raise NotImplementedError


@cache
def install() -> None:
    """Wrap for good: a thread that could not be stopped outlives its engine."""
    from multiprocessing.process import BaseProcess

    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(subprocess.Popen, "__init__", _open_process)
    _wrap(BaseProcess, "start", _start_python)
    _wrap(os, "system", _system)
    _wrap(os, "fork", _fork)
    _wrap(os, "posix_spawn", _spawn)
    _wrap(os, "posix_spawnp", _spawn)
    if "uvloop" in sys.modules:  # asyncio's own loop uses Popen.
        _wrap(sys.modules["uvloop"].Loop, "subprocess_exec", _open_on_loop)
        _wrap(sys.modules["uvloop"].Loop, "subprocess_shell", _open_on_loop)
    os.environ.__class__ = _Environment


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Inside an attempt, have `wrapper` called with the attempt, the original and the arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        host = HOST.get()
        if isinstance(host, Ancestor):
            return wrapper(host, original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, call)


def _call_as(host: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = HOST.set(host)
    try:
        return function(*args, **kwargs)
    finally:
        HOST.reset(token)


# Threads


def _start_thread(attempt: Ancestor, start: Callable[..., None], thread: threading.Thread) -> None:
    if not thread.name.startswith("tideloop-"):  # The engine's own serve every attempt.
        run = thread.run

        def run_in_attempt() -> None:
            del thread.run
            _call_as(attempt, run)

        thread.run = run_in_attempt
    start(thread)


def _submit(
    attempt: Ancestor, submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    """Carry the attempt with the call, and not with the pool's thread, which others may use next."""
    call: Future[Any] = _call_as(None, submit, pool, _call_as, attempt, function, *args, **kwargs)
    attempt.adopt_call(call)
    return call


# Processes


class _Environment(os._Environ[str]):  # pyright: ignore[reportPrivateUsage]
    """`os.environ`, in which each attempt sees its own AIRFLOW_CTX_* variables."""

    def __getitem__(self, key: str) -> str:
        if key in _TASK_VARIABLES and key in (own := _own_variables()):
            return own[key]
        return _get_variable(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *_own_variables()]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _own_variables() -> dict[str, str]:
    host: Host | None = HOST.get()
    return task_environment(host.context) if host is not None and isinstance(host, Ancestor) else {}


@contextmanager
def _as_child_of(offspring: Offspring, options: dict[str, Any]) -> Generator[None]:
    """Change the options of a process that the block starts: mark it, and send its output to the log."""
    given: Mapping[Any, Any] | None = options.get("env")
    options["env"] = {**(os.environ if given is None else given), MARK: offspring.mark}
    inherited = (None, sys.stdout, sys.stderr)
    streams = [name for name in ("stdout", "stderr") if name in options and options[name] in inherited]
    with ExitStack() as stack:
        if streams:
            options.update(dict.fromkeys(streams, stack.enter_context(offspring.output())))
        yield


def _open_process(attempt: Ancestor, open_process: Any, process: Any, /, *args: Any, **options: Any) -> None:
    names = list(inspect.signature(open_process).parameters)[1:] if len(args) > 1 else ["args"]
    options = {"stdout": None, "stderr": None} | dict(zip(names, args, strict=False)) | options
    offspring = attempt.offspring()
    with _as_child_of(offspring, options):
        _call_as(None, open_process, process, **options)
    offspring.note(process.pid)


async def _open_on_loop(attempt: Ancestor, open_process: Any, /, *args: Any, **options: Any) -> Any:
    offspring = attempt.offspring()
    with _as_child_of(offspring, options):
        transport, protocol = await open_process(*args, **options)
    offspring.note(transport.get_pid())
    return transport, protocol


def _system(attempt: Ancestor, system: Any, command: Any) -> int:
    """Do as `os.system` does, through Popen. The result is a wait status."""
    code = subprocess.call(os.fsdecode(command), shell=True)
    return -code if code < 0 else code << 8


def _spawn(attempt: Ancestor, spawn: Any, path: Any, argv: Any, env: Any, /, **options: Any) -> int:
    offspring = attempt.offspring()
    child: dict[str, Any] = {"env": env, "stdout": None}
    with _as_child_of(offspring, child):
        to_log = [(os.POSIX_SPAWN_DUP2, child["stdout"], descriptor) for descriptor in (1, 2)]
        options["file_actions"] = [*to_log, *(options.get("file_actions") or ())]
        pid: int = spawn(path, argv, child["env"], **options)
    offspring.note(pid)
    return pid


def _fork(attempt: Ancestor, fork: Callable[[], int]) -> int:
    """No engine answers in the fork, so it leaves the attempt, and keeps only its variables and its log."""
    offspring = attempt.offspring()
    variables = _own_variables() | {MARK: offspring.mark}
    with offspring.output() as output:
        pid = _call_as(None, fork)
        if pid == 0:
            HOST.set(None)
            os.environ.update(variables)
            os.dup2(output, 1)
            os.dup2(output, 2)
            sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
            return 0
    offspring.note(pid)
    return pid


def _start_python(attempt: Ancestor, start: Callable[..., None], process: Any) -> None:
    """Start a process of `multiprocessing`. If it is a pool's worker, other attempts may use it too."""
    target = getattr(process, "_target", None)
    is_shared = getattr(target, "__module__", "").startswith(("multiprocessing.", "concurrent.futures."))
    offspring = attempt.offspring()
    _call_as(None if is_shared else attempt, start, process)
    offspring.note(process.pid, is_shared)
