"""Watching a load: what it reads, and whether another load could give anything else."""

import os
import random
import stat
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType
from typing import Any
from weakref import WeakSet

from ..model.files import A_FOLDER, Signature, signature
from .bytecode import stored_calls
from .calls import CallWatch, Variation
from .own_code import OwnSourceLoader, is_built_in, is_installed, library_folders

_WRITES = os.O_WRONLY | os.O_RDWR
_KERNEL = ("/dev/", "/proc/", "/sys/")
_READING = ("open", "os.listdir", "os.scandir")
_HARMLESS = (
    *(
        "builtins.id",
        "object.",
        "sys._getframe",
        "import",
        "exec",
        "compile",
        "marshal.",
        "pickle.",
        "array.",
    ),
    *("code.", "function.", "glob.", "pathlib.", "os.walk", "time.sleep"),
    *("socket.gethostname", "cpython._PySys", "gc."),
)
"""How the names of audit events begin that neither change anything outside the process nor depend on it."""
_NETWORK = ("socket.", "subprocess.", "os.system", "os.posix_spawn", "os.fork", "os.exec", "sqlite3.")
_WRITING = ("tempfile.", "shutil.", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link")
_NEW_EACH_TIME = {
    **dict.fromkeys(
        ("now", "utcnow", "today", "days_ago", "time_ns", "time.time", "time.strftime"), Variation.CLOCK
    ),
    **dict.fromkeys(
        ("uuid1", "uuid4", "urandom", "token_hex", "token_urlsafe", "default_rng"), Variation.RANDOMNESS
    ),
    **dict.fromkeys(("random.random", "randint", "random.choice", "getrandbits"), Variation.RANDOMNESS),
    "getpid": Variation.PROCESS_ID,
}
_NO_STEERING = {Variation.CLOCK, Variation.RANDOMNESS, Variation.PROCESS_ID}

_listeners: list[Callable[[str, tuple[Any, ...]], None]] = []
_has_hook = False
_generators: WeakSet[random.Random] = WeakSet()
"""Those that libraries have seeded from the system as they were imported."""
_read_by_libraries: dict[str, Signature] = {}


class LoadWatch:
    """Records what a load reads and does. Use it in a process of its own: an audit hook cannot be removed."""

    def __init__(self) -> None:
        self.variations: set[Variation] = set()
        self.library_variations: set[Variation] = set()
        """What the libraries that it imported did, which would differ between processes."""
        self.calls = CallWatch()
        self._read: dict[str, Signature] = {}
        self._written: set[str] = set()
        self._is_paused = False
        self._is_profiling = False
        self._package = ""
        """The library that is being imported."""

    @property
    def inputs(self) -> dict[str, Signature]:
        """The files and folders that were read or looked for, also by the libraries that this process holds."""
        read = _read_by_libraries | self._read
        return {path: version for path, version in read.items() if path not in self._written}

    @contextmanager
    def watching(self) -> Generator[None]:
        global _has_hook
        if not _has_hook:
            _has_hook = True
            sys.addaudithook(_hear)
        before = _resources()
        originals = {name: getattr(os, name) for name in ("stat", "lstat", "access", "readlink")}
        for name, function in originals.items():
            setattr(os, name, self._noting(function))
        self._is_profiling = True
        self.calls.profiler.enable()
        _listeners.append(self._hear)
        try:
            yield
        finally:
            self._is_paused = True
            self._stop_profiling()
            _listeners.clear()
            for name, function in originals.items():
                if getattr(getattr(os, name), "__wrapped__", None) is function:
                    setattr(os, name, function)
            if _resources() != before:
                self.variations.add(Variation.LEFTOVERS)

    def conclude(self) -> set[Variation]:
        """Return every way in which another load might differ, though it read the same files and Variables."""
        found = self.variations | self.library_variations | self.calls.variations()
        if not found and self.calls.uses_compiled_library():
            found.add(Variation.COMPILED_CODE)
        return found

    def could_steer_import(self, frame: FrameType | None, has_moved: bool) -> bool:
        """Say whether the code so far may affect a library's import, in a way that cannot be repeated without it.

        `has_moved` says that it has changed the environment or `sys.path`, perhaps to a value that varies.
        """
        with self.paused():
            found = self.variations | self.calls.variations()
            return bool(found if has_moved else found - _NO_STEERING) or self.calls.may_have_patched(frame)

    @contextmanager
    def paused(self) -> Generator[None]:
        """Leave out what is not the file's doing."""
        was_paused = self._is_paused
        self._is_paused = True
        if self._is_profiling:
            self.calls.profiler.disable()
        try:
            yield
        finally:
            if self._is_profiling and not was_paused:
                self.calls.profiler.enable()
            self._is_paused = was_paused

    @contextmanager
    def library(self, spec: ModuleSpec) -> Generator[None]:
        """Watch a library's import, by looser rules: nearly all of them look at the clock and the machine."""
        seed = random.Random.seed
        seed_global = random.seed

        def note_and_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (_generators.add if a is None else _generators.discard)(generator)
            seed(generator, a, version)

        def note_and_seed_global(a: Any = None, version: int = 2) -> None:
            if a is not None:  # A fork would lose the seed.
                self.library_variations.add(Variation.RANDOMNESS)
            seed_global(a, version)

        with self.paused():
            resources = _resources()
            for folder in library_folders():  # An installer changes these.
                _read_by_libraries.setdefault(folder, signature(folder))
            self._package = f"/{spec.name.partition('.')[0]}/"
            random.Random.seed = note_and_seed  # pyright: ignore[reportAttributeAccessIssue]
            random.seed = note_and_seed_global
            try:
                yield
            finally:
                random.Random.seed = seed
                random.seed = seed_global
                self._package = ""
                if _resources() != resources:
                    self.library_variations.add(Variation.LEFTOVERS)

    def note(self, path: str) -> None:
        """Count a file among the inputs, whether or not it exists."""
        with self.paused():
            self._read.setdefault(path, signature(path))

    def note_missing(self, module: str) -> None:
        """Count the places among the inputs where a module that was not found could appear."""
        package, _, name = module.rpartition(".")
        with self.paused():
            folders = (
                getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ()) if package else sys.path
            )
            for folder in map(os.path.abspath, folders):
                if not is_installed(folder):
                    self.note(f"{folder}/{name}.py")
                    self.note(f"{folder}/{name}/__init__.py")
            for folder in library_folders():
                self.note(folder)

    def _stop_profiling(self) -> None:
        if self._is_profiling:
            self._is_profiling = False
            self.calls.profiler.disable()

    def _noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function such as `os.stat`, which raises no audit event."""

        @wraps(function)
        def note_and_call(path: Any, *arguments: Any, **options: Any) -> Any:
            if not self._is_paused:
                self._note_use(path, is_opened=False)
            return function(path, *arguments, **options)

        for able in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if function in able:
                able.add(note_and_call)
        return note_and_call

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._package:
            self._hear_library(event, arguments)
        elif self._is_paused or event.startswith(_HARMLESS):
            return
        elif event in _READING:
            # The import system lists every folder on the path. What it found or missed is noted apart.
            if event == "open" or not _is_importing(sys._getframe(2)):  # pyright: ignore[reportPrivateUsage]
                writes = event == "open" and bool(arguments[2] & _WRITES)
                self._note_use(arguments[0] or ".", is_opened=True, writes=writes)
        elif event in ("os.putenv", "os.unsetenv"):
            if not is_built_in(sys._getframe(2).f_code.co_filename):  # pyright: ignore[reportPrivateUsage]
                self.variations.add(
                    Variation.SYSTEM
                )  # It has gone past `os.environ`, where it would be seen.
        elif event.startswith(_NETWORK):
            self.variations.add(Variation.NETWORK)
        elif not _is_importing(sys._getframe(2)):  # pyright: ignore[reportPrivateUsage]
            self.variations.add(Variation.WRITING if event.startswith(_WRITING) else Variation.SYSTEM)

    def _hear_library(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str) and not arguments[2] & _WRITES:
            if not is_installed(arguments[0]) and not arguments[0].startswith(_KERNEL):
                path = os.path.abspath(arguments[0])
                _read_by_libraries.setdefault(path, signature(path))
        elif event == "exec" and isinstance(code := arguments[0], CodeType):
            # What it depends on is not judged by this, or one such module would stop most sharing.
            if self._package in code.co_filename.replace(".py", "/"):
                called = stored_calls(code, frozenset(_NEW_EACH_TIME))
                self.library_variations.update(_NEW_EACH_TIME[name] for name in called)
        elif event == "tempfile.mkdtemp":
            self.library_variations.add(Variation.WRITING)
        elif event == "socket.connect":
            self.library_variations.add(Variation.NETWORK)

    def _note_use(self, target: Any, is_opened: bool, writes: bool = False) -> None:
        if not isinstance(target, str | bytes | os.PathLike):
            return
        self._is_paused = True
        try:
            self._note_path(os.path.abspath(os.fsdecode(target)), is_opened, writes)  # pyright: ignore[reportUnknownArgumentType]
        finally:
            self._is_paused = False

    def _note_path(self, path: str, is_opened: bool, writes: bool) -> None:
        cache = OwnSourceLoader.cache_folder
        if path == os.devnull or "/__pycache__/" in path or (cache and path.startswith(cache)):
            return
        if writes:
            self._written.add(path)
            self.variations.add(Variation.WRITING)
        elif path.startswith(_KERNEL) and not path.startswith("/dev/shm/"):
            self.variations.add(Variation.SYSTEM)
        elif self._read.get(path, A_FOLDER) == A_FOLDER and not is_installed(path):
            version = signature(path)
            with suppress(OSError, ValueError):
                mode = os.stat(path).st_mode
                if stat.S_ISDIR(mode) and not is_opened:
                    version = A_FOLDER
                elif not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
                    self.variations.add(Variation.SYSTEM)
            self._read[path] = version


def reseed_libraries() -> None:
    """Give a fork random numbers of its own. Python does so only for the functions of `random`."""
    if _generators:
        for generator in _generators:
            generator.seed()
    numpy = sys.modules.get("numpy.random")
    if numpy is not None and numpy.get_bit_generator().seed_seq is not None:
        numpy.set_bit_generator(numpy.MT19937())


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners:
        _listeners[0](event, arguments)


def _is_importing(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith("<frozen importlib") or file.endswith("/loading/own_code.py")


def _resources() -> object:
    """What forks of this process would share with it, or lack."""
    return os.listdir("/dev/fd"), threading.active_count()
