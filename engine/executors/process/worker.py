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
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import count
from typing import Any, NoReturn, Union

import msgspec

from ...authoring.host import process_wide
from ...authoring.secret_search import has_used_backend
from ...authoring.templater import compile_templates
from ...execution.capture import AttemptHandler
from ...execution.rendering import render_fields
from ...loading.check import check_file
from ...loading.importer import Described, Importer, load_and_describe
from ...loading.inputs import LoadWatch
from ...model.errors import AirflowTaskTimeout, format_error, pack_error
from ...model.masking import add_sensitive_words
from ...model.requests.attempts import ReportStart
from ...model.requests.inspecting import GetOrder, ReportFindings, ReportRendered
from ...model.settings import Settings, export_environment
from ...model.states import FORKED
from . import process_tree
from .forkserver import TIDY_EXIT, ForkServer
from .frames import ORDER, encode, receive, send
from .host import ProcessHost, flush_output
from .loads import (
    CheckFile,
    Job,
    Loaded,
    LoadFile,
    Preload,
    RenderTask,
    RunAttempt,
    RunCommand,
    Source,
    load_timeout_message,
)
from .preloading import (
    is_steering,
    is_wanted,
    libraries_among,
    modules_after,
    newest_module,
    preload,
    preload_hooks,
    rehearse_loading,
    reseed_numpy,
    take_providers,
)
from .rehearsal import BRIEF, THOROUGH, rehearse

# Imported once here, so that no load and no attempt pays for them.
_PRELOADED = (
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
_fork = process_tree.Forker()
_BUSY_AFTER = 2
_COMPILING_TIME = 0.05


def main(
    link: int, settings_json: str, clock: str, fork_guardian: Callable[[], int] = process_tree.fork_guardian
) -> NoReturn:
    settings = msgspec.json.decode(settings_json, type=Settings)
    host = ProcessHost(link, settings)
    add_sensitive_words(settings.airflow.sensitive_var_conn_names)
    export_environment(settings)
    host.has_virtual_clock = clock == "virtual"
    process_wide.append(host)
    for name in _PRELOADED:
        import_module(name)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType]
    logging.basicConfig(level=settings.airflow.logging_level, handlers=[AttemptHandler()])
    process_tree.keep_fork_as_default()
    rehearse(host, THOROUGH)
    rehearse_loading()
    lifeline = fork_guardian()
    os.register_at_fork(before=host.before_fork, after_in_child=host.after_fork)
    signal.signal(signal.SIGTERM, host.on_signal)
    with suppress(OSError):  # the engine has gone already, as serving will find
        os.write(link, ORDER.pack(0, 0))
    _fork.skip_hooks()
    _serve(host, _do_job, lifeline=lifeline)


def _serve(
    host: ProcessHost,
    work: Callable[[ProcessHost], bool],
    fork: Callable[[], int] = _fork,
    lifeline: int | None = None,
) -> NoReturn:
    """Become a fork server. Each child calls `work`, and again for as long as that says that it left no trace."""

    def live(link: int) -> NoReturn:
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

    signal.signal(signal.SIGALRM, host.on_signal)
    ForkServer(host.link, live, lifeline).serve(fork)


def _do_job(host: ProcessHost) -> bool:
    job: Job | None = _decode_job(receive(host.link))
    return job is not None and _JOBS[type(job)](host, job)


def _preload_and_serve(host: ProcessHost, job: Preload) -> NoReturn:
    can_fork = preload(job.source.modules)
    send(host.link, ("loaded", Loaded(b"", None, {}, can_fork)))
    if not can_fork:
        os._exit(1)
    _serve(host, _do_job)


def _load(host: ProcessHost, source: Source) -> Described:
    def give_up(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(load_timeout_message(host.settings))

    if source.is_copy:
        folders = dict(zip(("dags_folder", "plugins_folder"), source.folders, strict=False))
        host.settings = msgspec.structs.replace(host.settings, **folders)
    elif host.settings.dags_folder is None:  # the home remembers it
        host.settings = msgspec.structs.replace(host.settings, dags_folder=source.folders[0])
    sys.path[:0] = source.python_path
    importer = Importer(source.folders)
    host.folders = source.folders
    reseed_numpy()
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
        flush_output()


def _shareable(modules: list[str]) -> list[str]:
    """What this load has imported that no file can steer: providers, and our own check of params."""
    return take_providers() + [name for name in modules if name == "jsonschema"]


def _load_and_serve(host: ProcessHost, job: LoadFile) -> NoReturn:
    source = job.source
    watch = LoadWatch(source.folders)
    mark = newest_module()
    dags, specs, error = _load(host, source)
    preload_hooks(dags.values())
    inputs, can_fork = watch.stop()
    can_fork = can_fork and not has_used_backend()  # no watch can tell when a backend's value changes
    can_fork = can_fork and any(
        spec.callbacks or any(task.executor in FORKED for task in spec.tasks) for spec in specs
    )
    modules = modules_after(mark)
    libraries = libraries_among(modules, source.folders)
    # Of a file that fails, the code that steers may be gone again.
    steers = bool(libraries or source.finds_libraries) and (
        bool(error) or is_steering(modules, source.folders)
    )
    can_fork = can_fork and not (steers and source.finds_libraries)  # it is loaded again, without them
    send(
        host.link,
        ("loaded", Loaded(encode(specs), error, inputs, can_fork, _shareable(modules), libraries, steers)),
    )
    if not (can_fork and is_wanted(host.link)):
        _end_load()
    del specs
    rehearse(host, BRIEF)
    forks = count()

    def fork() -> int:
        if next(forks) == _BUSY_AFTER:
            compile_templates(dags.values(), _COMPILING_TIME)
        return _fork()

    _serve(host, lambda host: host.take_order(dags, error), fork)


def _load_and_check(host: ProcessHost, job: CheckFile) -> NoReturn:
    source = job.source
    mark = newest_module()
    host.ask(ReportFindings(check_file(source.path, source.folders, _load(host, source))))
    send(host.link, ("loaded", Loaded(b"", None, {}, False, _shareable(modules_after(mark)))))
    _end_load()


def _load_and_render(host: ProcessHost, job: RenderTask) -> NoReturn:
    dags, _, error = _load(host, job.source)
    order = host.ask(GetOrder())
    if order.run.dag_id in dags:
        host.ask(ReportRendered(render_fields(dags[order.run.dag_id], order, host)))
    send(host.link, ("loaded", Loaded(b"", error, {}, False)))
    _end_load()


def _end_load() -> NoReturn:
    """What a file has started as it loaded does not live on: an untidy exit has the parent kill it."""
    os._exit(1 if process_tree.has_children() else TIDY_EXIT)


def _load_and_attempt(host: ProcessHost, job: RunAttempt) -> bool:
    dags, _, error = _load(host, job.source)
    host.ask(ReportStart())
    host.attempt(dags, error, job.order)
    return False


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
    Preload: _preload_and_serve,
    CheckFile: _load_and_check,
    RenderTask: _load_and_render,
    RunAttempt: _load_and_attempt,
    RunCommand: _command,
}
"""What carries out each job. It returns whether its process could take another."""
_decode_job = msgspec.msgpack.Decoder(Union[*_JOBS, None]).decode
