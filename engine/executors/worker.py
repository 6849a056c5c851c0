"""What happens in the engine's child processes.

guardian -> launcher -> a process that loads one DAG file -> a fresh fork for each attempt
                     -> a process that runs one command for a task in the engine's own process
"""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from itertools import count
from typing import Any, NoReturn

import msgspec

from ..authoring.dag import DAG
from ..authoring.host import drive, process_wide
from ..execution.attempt import run_attempt
from ..execution.capture import AttemptHandler
from ..execution.rendering import render_fields
from ..execution.templates import compile_templates
from ..loading.importer import Described, Importer, load_and_describe
from ..loading.inputs import LoadWatch
from ..model.errors import (
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    format_error,
    pack_error,
    unpack_error,
)
from ..model.instants import Micros
from ..model.lookup import by_name
from ..model.records import Command, Ending, Order, Outcome
from ..model.settings import Settings
from ..model.states import FORKED
from . import family, forkserver
from .forkserver import TIDY_EXIT
from .frames import ORDER, Loaded, Source, decode, decode_order, encode, load_timeout_message, receive, send
from .own import OwnProcessHost
from .preloading import heavy_libraries, is_wanted, preload, rehearse_loading, take_imported
from .rehearsal import rehearse
from .survey import survey

# Imported once here, so that no load and no attempt pays for them.
_PRELOADED = (
    "tideloop.engine.compat",
    "tideloop.engine.compat.warming",
    "tideloop.engine.authoring.decorators",
    "tideloop.operators",
    "tideloop.sensors",
    "pendulum",
    "croniter",
    "jinja2.sandbox",
    "jinja2.nativetypes",
    "jinja2.ext",
)
_kept = ExitStack()
_MANY_MODULES = 50
_BUSY_AFTER, _COMPILING_TIME = 2, 0.05


class ProcessHost(OwnProcessHost):
    fork: family.Forker
    has_virtual_clock = has_finished = False
    folders: list[str]
    modules_at_start = sys.maxsize

    def __init__(self, link: int, settings: Settings) -> None:
        self.link, self.settings = link, settings
        self.pid = os.getpid()
        self.interruption: BaseException | None = None
        self._asking: int | None = None
        self._lock = threading.Lock()
        self._shared_lock: Any = None

    def ask(self, request: str, *arguments: Any) -> Any:
        with self._lock:
            self._asking = threading.get_ident()
            try:
                self._lock_out_forks(os.F_LOCK)
                send(self.link, (request, arguments))
                value, error = decode(receive(self.link))
            finally:
                self._lock_out_forks(os.F_ULOCK)
                self._asking = None
        if threading.current_thread() is threading.main_thread():
            self._raise_interruption()
        if error:
            raise unpack_error(*error)
        return value

    def now(self) -> Micros:
        return self.ask("now") if self.has_virtual_clock else super().now()

    async def sleep(self, seconds: float) -> None:
        if self.has_virtual_clock:
            self.ask("sleep", seconds)
        else:
            await super().sleep(seconds)

    def before_fork(self) -> None:
        """The task's own forks share its socket, and must take turns on it."""
        if self.context is not None and self._shared_lock is None:
            self._shared_lock = import_module("tempfile").TemporaryFile()

    def after_fork(self) -> None:
        """In a fork that the task made. A handler in Python can miss the signal with which a pool ends its workers."""
        if self.context is not None:
            self._lock, self._asking = threading.Lock(), None  # another thread may have held it
            for signum in (signal.SIGTERM, signal.SIGALRM):
                if signal.getsignal(signum) == self.on_signal:
                    signal.signal(signum, signal.SIG_DFL)

    def _lock_out_forks(self, operation: int) -> None:
        if self._shared_lock is not None:
            os.lockf(self._shared_lock.fileno(), operation, 0)

    def on_signal(self, signum: int, _frame: object) -> None:
        if os.getpid() != self.pid:  # a fork that the task made
            signal.signal(signum, signal.SIG_DFL)
            os.kill(os.getpid(), signum)
        elif signum == signal.SIGALRM:
            self.interruption = AirflowTaskTimeout("The task ran past its execution_timeout.")
        else:
            self.interruption = AirflowTaskTerminated("The task was told to stop.")
        if self._asking != threading.get_ident():  # never in the middle of a frame
            self._raise_interruption()

    def _raise_interruption(self) -> None:
        if self.interruptible and (error := self.interruption) is not None:
            self.interruption = None
            raise error

    def write(self, text: str) -> None:
        self.write_bytes(text.encode(errors="backslashreplace"))

    def write_bytes(self, data: bytes) -> None:
        _flush()
        while data:
            data = data[os.write(1, data) :]

    def conclude(self, error: BaseException | None) -> BaseException | None:
        if os.getpid() != self.pid:  # a fork that the task made must not report for it
            os._exit(0 if error is None else 1)
        if error is not None and family.has_children():
            family.kill_descendants()
        if len(sys.modules) - _MANY_MODULES > self.modules_at_start:
            self.ask("imported", heavy_libraries(list(sys.modules)[self.modules_at_start :], self.folders))
        return error

    def finish(self, outcome: Outcome) -> None:
        _flush()
        self.has_finished = True
        send(self.link, ("finish", outcome))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass  # the task has closed or replaced it


def main(link: int, settings_json: str, clock: str) -> NoReturn:
    settings = msgspec.json.decode(settings_json, type=Settings)
    host = ProcessHost(link, settings)
    host.has_virtual_clock = clock == "virtual"
    process_wide.append(host)
    for name in _PRELOADED:
        import_module(name)
    rehearse(60, templated=8)
    rehearse_loading()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType]
    logging.basicConfig(level=logging.INFO, handlers=[AttemptHandler()])
    lifeline = family.fork_guardian()
    os.register_at_fork(before=host.before_fork, after_in_child=host.after_fork)
    host.fork = family.Forker()
    signal.signal(signal.SIGTERM, host.on_signal)
    try:
        os.write(link, ORDER.pack(0, 0))
        _serve(host, lifeline)
        _do_job(host)
    except BaseException as error:
        host.write(format_error(error))
        os._exit(1)
    _leave(host)


def _do_job(host: ProcessHost) -> None:
    job, *arguments = decode(receive(host.link))
    _JOBS[job](host, *arguments)


def _preload_and_serve(host: ProcessHost, fields: Any) -> None:
    can_fork = preload(msgspec.convert(fields, Source).modules)
    send(host.link, ("loaded", Loaded(b"", None, {}, can_fork)))
    if not can_fork:
        os._exit(1)
    _serve(host)
    _do_job(host)


def _serve(host: ProcessHost, lifeline: int | None = None, fork: Callable[[], int] | None = None) -> None:
    """Become a fork server. This returns in each of its children."""
    signal.signal(signal.SIGALRM, host.on_signal)
    host.link = forkserver.serve(host.link, fork or host.fork, lifeline)
    host.pid, host.interruption = os.getpid(), None


def _load(host: ProcessHost, source: Source) -> Described:
    def give_up(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(load_timeout_message(host.settings))

    if source.is_copy:
        folders = dict(zip(("dags_folder", "plugins_folder"), source.folders, strict=False))
        host.settings = msgspec.structs.replace(host.settings, **folders)
    importer, host.folders = Importer(source.folders), source.folders
    _reseed_numpy()
    _kept.enter_context(importer.installed())
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, host.settings.load_timeout)
    gc.disable()  # a load makes little garbage, and collecting takes a third of a large one's time
    try:
        return load_and_describe(importer, source.path)
    finally:
        gc.freeze()
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, host.on_signal)
        _flush()


def _load_and_serve(host: ProcessHost, fields: Any) -> None:
    source = msgspec.convert(fields, Source)
    watch = LoadWatch(source.folders)
    dags, specs, error = _load(host, source)
    by_name("engine.compat.warming:warm")(dags.values())
    inputs, can_fork = watch.stop()
    can_fork = can_fork and any(
        spec.callbacks or any(task.executor in FORKED for task in spec.tasks) for spec in specs
    )
    send(host.link, ("loaded", Loaded(encode(specs), error, inputs, can_fork, take_imported())))
    if not (can_fork and is_wanted(host.link)):
        os._exit(1 if family.has_children() else TIDY_EXIT)
    del specs
    rehearse(1)
    forks = count()

    def fork() -> int:
        if next(forks) == _BUSY_AFTER:
            compile_templates(dags.values(), _COMPILING_TIME)
        return host.fork()

    _serve(host, fork=fork)
    host.modules_at_start = len(sys.modules)
    _attempt(host, dags, error, decode_order(receive(host.link)))


def _load_and_survey(host: ProcessHost, fields: Any) -> None:
    source = msgspec.convert(fields, Source)
    host.ask("surveyed", survey(source, _load(host, source)))
    send(host.link, ("loaded", Loaded(b"", None, {}, False, take_imported())))
    os._exit(1 if family.has_children() else TIDY_EXIT)


def _load_and_render(host: ProcessHost, fields: Any) -> None:
    dags, _, error = _load(host, msgspec.convert(fields, Source))
    order = msgspec.convert(host.ask("order"), Order)
    if order.run.dag_id in dags:
        host.ask("rendered", render_fields(dags[order.run.dag_id], order, host))
    send(host.link, ("loaded", Loaded(b"", error, {}, False)))
    os._exit(1 if family.has_children() else 0)


def _load_and_attempt(host: ProcessHost, source: Any, order: Any) -> None:
    dags, _, error = _load(host, msgspec.convert(source, Source))
    host.ask("started")
    _attempt(host, dags, error, msgspec.convert(order, Order))


def _attempt(host: ProcessHost, dags: dict[str, DAG], error: str | None, order: Order) -> None:
    if (dag := dags.get(order.run.dag_id)) is None:
        reason = error or "This time the file did not declare the task's DAG. Make its DAG ids fixed."
        host.write(f"{reason}\n")
        host.finish(Outcome(Ending.FAILED, reason))
        return
    _reseed_numpy()
    drive(run_attempt(dag, order, host))
    if not host.has_finished and os.getpid() == host.pid:
        send(host.link, ("called_back", None))


def _reseed_numpy() -> None:
    """Python reseeds `random` in a fork, but NumPy would hand every fork the same numbers."""
    if (numpy := sys.modules.get("numpy.random")) and numpy.get_bit_generator().seed_seq is not None:
        numpy.set_bit_generator(numpy.MT19937())


def _command(host: ProcessHost, command: Any) -> None:
    host.interruptible = True
    try:
        reply = host.run_command(msgspec.convert(command, Command)), None
    except BaseException as error:
        reply = None, pack_error(error)
    host.interruptible = False
    if (reply[0] is None or reply[0][0]) and family.has_children():
        family.kill_descendants()
    send(host.link, ("ran", reply))


_JOBS: dict[str, Any] = {
    "load": _load_and_serve,
    "preload": _preload_and_serve,
    "survey": _load_and_survey,
    "render": _load_and_render,
    "attempt": _load_and_attempt,
    "command": _command,
}


def _leave(host: ProcessHost) -> NoReturn:
    """Exit. What a successful task left running in the background lives on, until the engine stops."""
    _flush()
    if "multiprocessing" in sys.modules:
        for child in import_module("multiprocessing").active_children():
            if child.daemon:
                child.kill()
    if family.has_children():
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        try:
            while True:
                os.wait()
        except ChildProcessError:
            pass
    os._exit(TIDY_EXIT)
