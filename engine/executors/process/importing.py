"""How a child process loads a file, or imports libraries for the files that it will fork."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import count
from types import ModuleType
from typing import NoReturn

from msgspec.structs import replace

from ...authoring.secret_search import has_used_backend
from ...loading.calls import Variation
from ...loading.importer import Described, Importer, load_and_describe
from ...loading.inputs import LoadWatch, reseed_libraries
from ...loading.libraries import ImportFollower, ImportRecorder, Load, around_modules, holding
from ...loading.own_code import OwnSourceLoader
from ...loading.steps import Step, environment, set_environment
from ...model.errors import AirflowTaskTimeout, describe, storable
from ...model.files import Signature
from ...model.requests.secrets import GetSecret, ListSecrets, PutSecret
from . import process_tree
from .forkserver import TIDY_EXIT
from .frames import encode, send
from .host import ProcessHost, flush_output
from .huge_pages import release_heap, reserve_heap
from .loads import HoldLibraries, HoldListed, Loaded, Source, WatchedJob, load_timeout_message

_MODULES_A_RESERVE = 300
_kept = ExitStack()


def install_importer(host: ProcessHost, source: Source) -> Importer:
    """Put a file's folders within reach of `import`, for the rest of this process."""
    return _kept.enter_context(_folders_of(host, source))


def load_file(host: ProcessHost, source: Source) -> Described:
    """Load a file in a fork of the launcher."""
    importer = install_importer(host, source)
    with _time_limit(host):
        return load_and_describe(importer, source.path, with_links=False)


def load_for_attempt(host: ProcessHost, source: Source, start_over: Callable[[], NoReturn]) -> Described:
    """Load a file in a fork of a process that holds the libraries which the file last imported.

    If this time it imports others, or under other conditions, `start_over` is called.
    """
    if not holding.steps:
        return load_file(host, source)
    importer = install_importer(host, source)
    follower = ImportFollower(lambda _: start_over())
    with _time_limit(host), follower.following():
        described = load_and_describe(importer, source.path, with_links=False)
    if described.dags and not follower.has_used_all:
        start_over()
    return described


def load_watched(host: ProcessHost, job: WatchedJob) -> tuple[Described, Loaded]:
    """Load a file, and say what it read and imported, and whether attempts could share this load."""

    def leave(steps: list[Step]) -> NoReturn:
        end_with(host, Loaded(steps=steps, has_left=True))

    importer = install_importer(host, job.source)
    watch = LoadWatch()
    recorder = ImportRecorder(watch, leave, asks=job.asks, is_loose=job.is_loose)
    host.asked.clear()
    began = os.times().user  # The system's time is mostly that of copying pages, which any fork takes.
    with _time_limit(host):
        described = load_and_describe(importer, job.source.path, partial(_watching, watch, recorder))
    cpu_seconds = os.times().user - began
    steps = recorder.finish()
    variations = watch.conclude() | _variations_of_secrets(host)
    return described, Loaded(
        specs=encode(described.specs),
        error=described.error and storable(described.error),
        read=_encoded(watch.inputs),
        can_fork=recorder.has_used_all and not variations,
        variations=sorted(variations),
        steps=steps,
        cpu_seconds=cpu_seconds,
    )


def hold_libraries(host: ProcessHost, job: HoldLibraries) -> Loaded:
    """Make the job's imports, each under its conditions, and then undo what they did to those."""
    watch = LoadWatch()
    recorder = ImportRecorder(watch, lambda _: end_with(host, Loaded()), asks=False, is_loose=False)
    costs: dict[str, float] = {}
    host.asked.clear()
    with _folders_of(host, job.source), _time_limit(host), _heap_in_one_piece(), _watching(watch, recorder):
        for step in job.steps:
            with watch.paused():
                began = time.process_time()
            fault = _fault_of(partial(recorder.repeat, step))
            if fault or watch.library_variations or GetSecret in host.asked or _variations_of_secrets(host):
                return Loaded(refused=step.module)
            with watch.paused():
                costs[step.module] = costs.get(step.module, 0) + time.process_time() - began
    set_environment(holding.environment)
    holding.steps = recorder.steps
    holding.effects |= recorder.effects
    steering = [step.module for step in holding.effects]
    return Loaded(
        read=_encoded(watch.inputs), can_fork=True, steps=holding.steps, costs=costs, steering=steering
    )


def hold_listed(host: ProcessHost, job: HoldListed) -> Loaded:
    """Import the modules that the user has listed. From here on they count as there from the start."""
    watch = LoadWatch()
    recorder = ImportRecorder(watch, lambda _: end_with(host, Loaded()), asks=False, is_loose=False)
    began = time.process_time()
    with _folders_of(host, job.source), _time_limit(host), _heap_in_one_piece(), _watching(watch, recorder):
        for name in job.modules:
            fault = _fault_of(partial(import_module, name))
            if Variation.LEFTOVERS in watch.library_variations:
                fault = f"Its import {Variation.LEFTOVERS}, which processes cannot share."
            if fault:
                return Loaded(refused=name, error=storable(fault), read=_encoded(watch.inputs))
    holding.modules.clear()
    holding.environment = environment()
    return Loaded(read=_encoded(watch.inputs), can_fork=True, cpu_seconds=time.process_time() - began)


def end_with(host: ProcessHost, loaded: Loaded) -> NoReturn:
    send(host.link, ("loaded", replace(loaded, can_fork=False)))
    end_load()


def end_load() -> NoReturn:
    """Exit. What a file has started as it loaded does not live on: an untidy exit has the parent kill it."""
    os._exit(1 if process_tree.has_children() else TIDY_EXIT)


@contextmanager
def _folders_of(host: ProcessHost, source: Source) -> Generator[Importer]:
    settings = host.settings
    path = sys.path.copy()
    if source.is_copy:
        folders = dict(zip(("dags_folder", "plugins_folder"), source.folders, strict=False))
        host.settings = replace(settings, **folders)
    elif settings.dags_folder is None:  # The home remembers it.
        host.settings = replace(settings, dags_folder=source.folders[0])
    OwnSourceLoader.cache_folder = _cache_folder(settings.home)
    sys.path[:0] = source.python_path
    reseed_libraries()
    importer = Importer(source.folders)
    try:
        with importer.installed():
            yield importer
    finally:
        host.settings = settings
        sys.path[:] = path


def _cache_folder(home: str) -> str | None:
    """`tideloop check` and a Dask worker may have no home, and must not make one."""
    return f"{home}/bytecode" if os.access(f"{home}/tideloop.db", os.W_OK) else None


@contextmanager
def _time_limit(host: ProcessHost) -> Generator[None]:
    def give_up(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(load_timeout_message(host.settings))

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, host.settings.load_timeout)
    gc.disable()  # A load makes little garbage, and collecting takes a third of a large one's time.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, host.on_signal)
        flush_output()


@contextmanager
def _heap_in_one_piece() -> Generator[None]:
    """Keep reserving heap while a large library is imported."""
    modules = count(1)

    def reserve_and_load(spec: ModuleSpec, load: Load) -> ModuleType:
        if next(modules) % _MODULES_A_RESERVE == 0:
            reserve_heap()
        return load(spec)

    with around_modules(reserve_and_load):
        yield
    release_heap()


@contextmanager
def _watching(watch: LoadWatch, recorder: ImportRecorder) -> Generator[None]:
    with recorder.following(), watch.watching():
        yield


def _fault_of(work: Callable[[], object]) -> str | None:
    try:
        work()
    except BaseException as error:
        return describe(error)
    return None


def _variations_of_secrets(host: ProcessHost) -> set[Variation]:
    """The engine tells when a Variable or connection that was read changes, but not a backend's, nor their list."""
    found: set[Variation] = set()
    if PutSecret in host.asked:
        found.add(Variation.WRITING)
    if ListSecrets in host.asked or has_used_backend():
        found.add(Variation.NETWORK)
    return found


def _encoded(inputs: dict[str, Signature]) -> dict[bytes, Signature]:
    return {os.fsencode(path): version for path, version in inputs.items()}
