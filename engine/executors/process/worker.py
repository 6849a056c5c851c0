"""What happens in the engine's child processes.

launcher -> a parent that holds libraries -> a load of one DAG file -> a fork for each attempt
                                          -> an attempt that loads its file for itself
         -> a process that runs one command for a task in the engine's own process
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any, NamedTuple, NoReturn, Union

import msgspec

from ...authoring.host import process_wide
from ...authoring.templater import compile_templates
from ...execution.capture import AttemptHandler
from ...execution.rendering import render_fields
from ...execution.timetables import serve_timetables
from ...imports import hook
from ...imports.entry_points import POLICIES, entry_points
from ...loading.check import check_file
from ...loading.late_imports import imports_to_come
from ...loading.libraries import around_modules, holding
from ...loading.steps import environment
from ...model.errors import format_error, pack_error
from ...model.masking import add_sensitive_words
from ...model.requests.attempts import ReportStart
from ...model.requests.inspecting import GetOrder, ReportFindings, ReportRendered
from ...model.settings import Settings, export_environment
from ...model.states import FORKED
from . import process_tree
from .forkserver import ForkServer
from .frames import ORDER, encode, receive, send
from .host import ProcessHost
from .huge_pages import gather_heap, release_heap
from .importing import (
    end_load,
    end_with,
    hold_libraries,
    hold_listed,
    install_importer,
    load_file,
    load_for_attempt,
    load_watched,
)
from .listening import serve_listeners
from .loads import (
    CheckFile,
    HoldLibraries,
    HoldListed,
    Job,
    Loaded,
    LoadFile,
    RenderTask,
    RunAttempt,
    RunCommand,
    RunTriggers,
    ServeErrands,
    ServeListeners,
    ServeTimetables,
)
from .rehearsal import rehearse, rehearse_fork, rehearse_load

# Imported once here, so that no load and no attempt pays for them.
_PRELOADED = (
    "tideloop.engine.authoring.decorators",
    "pendulum",
    "croniter",
    "jinja2.sandbox",
    "jinja2.nativetypes",
    "jinja2.ext",
)
_PRELOADED_WITH_NAMES = ("tideloop.operators", "tideloop.sensors")
_kept = ExitStack()
_BUSY_AFTER = 2
_VERY_BUSY_AFTER = 32
_COMPILING_TIME = 0.05
_STACK_SLOTS = 1 << 14
_AFRESH = (
    "import sys; link, job, *sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    f"from {__name__} import attempt_afresh; attempt_afresh(int(link), int(job))"
)


class _Beginning(NamedTuple):
    """What the launcher was started with."""

    settings_json: str
    clock: str
    path: list[str]
    environment: dict[str, str]


_beginning = _Beginning("", "", [], {})


def main(link: int, settings_json: str, clock: str, fork_guardian: Callable[[], int]) -> NoReturn:
    """Become the launcher."""
    host = _set_up(link, settings_json, clock)
    rehearse(host)
    release_heap()
    lifeline = fork_guardian()
    rehearse_fork()
    with suppress(OSError):  # the engine has gone already, as serving will find
        os.write(link, ORDER.pack(0, 0))
    _take_signals(host)
    _on_roomy_stack(partial(_serve, host, _do_job, lifeline=lifeline))


def attempt_afresh(link: int, job_file: int) -> NoReturn:
    """Run an attempt in a new interpreter, which has taken the place of a fork with the wrong libraries."""
    with open(job_file, "rb") as file:
        settings_json, clock, job = msgspec.msgpack.decode(file.read(), type=tuple[str, str, RunAttempt])
    host = _set_up(link, settings_json, clock)
    os.set_inheritable(link, False)
    _take_signals(host)
    _live(host, lambda host: _load_and_attempt(host, job), link)


def _set_up(link: int, settings_json: str, clock: str) -> ProcessHost:
    global _beginning
    _beginning = _Beginning(settings_json, clock, list(map(str, sys.path)), os.environ.copy())
    settings = msgspec.json.decode(settings_json, type=Settings)
    host = ProcessHost(link, settings)
    add_sensitive_words(settings.airflow.sensitive_var_conn_names)
    export_environment(settings)
    host.has_virtual_clock = clock == "virtual"
    process_wide.append(host)
    for name in _PRELOADED:
        import_module(name)
    for name in _PRELOADED_WITH_NAMES:
        __import__(name, fromlist=["*"])
    hook.install()
    entry_points(POLICIES)  # The packages are looked through once, and not by every load.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType]
    logging.basicConfig(level=settings.airflow.logging_level, handlers=[AttemptHandler()])
    process_tree.keep_fork_as_default()
    holding.environment = environment()
    _kept.enter_context(around_modules(host.late_imports))
    return host


def _on_roomy_stack(work: Callable[[], NoReturn]) -> NoReturn:
    """Call `work` with room for a thousand frames in one piece.

    Python maps 16 KB for its frames at a time, and unmaps them on return. Calls that cross such an edge again and
    again take a twentieth of a large import. For a frame that needs more, it maps up to twice the size.
    """

    def call() -> NoReturn:
        work()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_SLOTS)
    call()


def _take_signals(host: ProcessHost) -> None:
    os.register_at_fork(before=host.before_fork, after_in_child=host.after_fork)
    signal.signal(signal.SIGTERM, host.on_signal)
    signal.signal(signal.SIGALRM, host.on_signal)


def _serve(
    host: ProcessHost,
    work: Callable[[ProcessHost], bool],
    fork: Callable[[], int] = os.fork,
    lifeline: int | None = None,
) -> NoReturn:
    """Become a fork server, each of whose children does this work."""
    ForkServer(host.link, partial(_live, host, work), lifeline).serve(fork)


def _live(host: ProcessHost, work: Callable[[ProcessHost], bool], link: int) -> NoReturn:
    """Call `work`, and again for as long as that says that it left no trace."""
    host.link = link
    host.pid = os.getpid()
    host.interruption = None
    try:
        while work(host) and not process_tree.has_children():
            send(link, ("idle", None))
    except BaseException as error:
        host.write(format_error(error))
        os._exit(1)
    host.leave()


def _do_job(host: ProcessHost) -> bool:
    job: Job | None = _decode_job(receive(host.link))
    return job is not None and _JOBS[type(job)](host, job)


def _hold_and_serve(host: ProcessHost, job: HoldLibraries | HoldListed) -> NoReturn:
    loaded = hold_listed(host, job) if isinstance(job, HoldListed) else hold_libraries(host, job)
    if not loaded.can_fork:
        end_with(host, loaded)
    rehearse_load()
    send(host.link, ("loaded", loaded))
    _serve(host, _do_job)


def _load_and_serve(host: ProcessHost, job: LoadFile) -> NoReturn:
    (dags, specs, error), loaded = load_watched(host, job)
    has_forked_work = any(
        spec.callbacks or any(task.executor in FORKED for task in spec.tasks) for spec in specs
    )
    if not (loaded.can_fork and has_forked_work):
        end_with(host, loaded)
    send(host.link, ("loaded", loaded))
    if not _is_wanted(host.link):
        end_load()
    del specs, loaded
    forks = count()

    def fork() -> int:
        done = next(forks)
        if done == _BUSY_AFTER:
            compile_templates(dags.values(), _COMPILING_TIME)
        elif done == _VERY_BUSY_AFTER:  # Even a small heap now pays, and a load that is idle soon ends.
            gather_heap()
        return os.fork()

    _serve(host, lambda host: host.take_order(dags, error), fork)


def _is_wanted(link: int) -> bool:
    """Wait for the engine's first order, or for it to hang up. Most loads of a large folder serve no attempt."""
    peeker = socket.socket(fileno=link)
    try:
        return bool(peeker.recv(1, socket.MSG_PEEK))
    except OSError:
        return False
    finally:
        peeker.detach()


def _load_and_check(host: ProcessHost, job: CheckFile) -> NoReturn:
    described, loaded = load_watched(host, job)
    host.ask(ReportFindings(check_file(job.source.path, job.source.folders, described)))
    late_imports = imports_to_come(path for path in loaded.inputs if path.endswith(".py"))
    end_with(host, Loaded(steps=loaded.steps, late_imports=late_imports))


def _load_and_render(host: ProcessHost, job: RenderTask) -> NoReturn:
    described, loaded = load_watched(host, job)
    order = host.ask(GetOrder())
    if order.run.dag_id in described.dags:
        host.ask(ReportRendered(render_fields(described.dags[order.run.dag_id], order, host)))
    end_with(host, Loaded(error=loaded.error, steps=loaded.steps))


def _load_and_answer(host: ProcessHost, job: ServeTimetables) -> NoReturn:
    dags, _, error = load_file(host, job.source)
    serve_timetables(host, dags, error)


def _run_triggers(host: ProcessHost, job: RunTriggers) -> NoReturn:
    from .trigger_host import serve_triggers  # It needs an event loop, which no other job does.

    importer = install_importer(host, job.source)
    if job.loads_file:
        load_file(host, job.source)
    serve_triggers(host, importer)


def _run_errands(host: ProcessHost, job: ServeErrands) -> NoReturn:
    from .errands import serve_errands  # Most engines have none.

    install_importer(host, job.source)
    serve_errands(host)


def _load_and_attempt(host: ProcessHost, job: RunAttempt) -> bool:
    dags, _, error = load_for_attempt(host, job.source, partial(_start_over, host, job))
    host.ask(ReportStart())
    host.attempt(dags, error, job.order)
    return False


def _start_over(host: ProcessHost, job: RunAttempt) -> NoReturn:
    """Replace this process with a new interpreter for the same attempt, since no import can be undone."""
    from tempfile import TemporaryFile

    signal.setitimer(signal.ITIMER_REAL, 0)
    with TemporaryFile() as file:
        file.write(encode((_beginning.settings_json, _beginning.clock, job)))
        file.seek(0)
        descriptors = (host.link, file.fileno())
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        arguments = [sys.executable, "-c", _AFRESH, *map(str, descriptors), *_beginning.path]
        os.execve(sys.executable, arguments, _beginning.environment)


def _command(host: ProcessHost, job: RunCommand) -> bool:
    host.interruptible = True
    try:
        reply = host.run_command(job.command), None
    except BaseException as error:
        reply = None, pack_error(error)
    host.interruptible = False
    if (reply[0] is None or reply[0][0]) and process_tree.has_children():
        process_tree.kill_descendants()
    send(host.link, ("ran", reply))
    return reply[0] is not None


_JOBS: dict[type[Job], Callable[[ProcessHost, Any], bool]] = {
    LoadFile: _load_and_serve,
    HoldLibraries: _hold_and_serve,
    HoldListed: _hold_and_serve,
    CheckFile: _load_and_check,
    RenderTask: _load_and_render,
    RunAttempt: _load_and_attempt,
    ServeTimetables: _load_and_answer,
    ServeListeners: serve_listeners,
    ServeErrands: _run_errands,
    RunTriggers: _run_triggers,
    RunCommand: _command,
}
"""What carries out each job. It returns whether its process could take another."""
_decode_job = msgspec.msgpack.Decoder(Union[*_JOBS, None]).decode
