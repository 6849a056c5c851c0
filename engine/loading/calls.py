"""Judging the code that a load has run: whether it may give another result next time, or has patched a library."""

import cProfile
import re
import sys
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from types import BuiltinFunctionType, CodeType, FrameType, MethodType, ModuleType
from typing import Any

from .bytecode import Use, uses
from .own_code import is_built_in, is_installed


class Variation(StrEnum):
    """Why two loads of a file may differ. The value completes "As it loads, the file ..."."""

    CLOCK = "reads the clock"
    RANDOMNESS = "uses random values"
    PROCESS_ID = "reads its process id"
    NETWORK = "asks a network or runs a command"
    WRITING = "changes files or Variables"
    LEFTOVERS = "leaves a file open or a thread running"
    COMPILED_CODE = "calls a compiled library"
    SYSTEM = "uses the operating system"


_PURE_MODULES = frozenset(
    """
    _abc _ast _bisect _blake2 _codecs _collections _contextvars _csv _datetime _decimal _elementtree _functools
    _hashlib _heapq _imp _io _json _md5 _operator _pickle _sha1 _sha2 _sha256 _sha512 _sre _stat _string _struct
    _thread _typing _warnings _weakref _zoneinfo array binascii builtins collections datetime decimal functools gc
    grp io itertools marshal math pwd pyexpat re sys types typing unicodedata weakref xml zlib zoneinfo _lsprof
    """.split()  # noqa: SIM905
)
"""The standard library's compiled modules whose results follow from their arguments, or from files that are read."""
_PURE_FUNCTIONS = frozenset(
    """
    posix.fspath posix.getcwd posix.getcwdb posix.listdir posix.scandir posix.stat posix.lstat posix.fstat
    posix.access posix.readlink posix.putenv posix.unsetenv posix.getuid posix.geteuid posix.getgid posix.uname
    posix.cpu_count posix._path_normpath posix._path_splitroot_ex posix.DirEntry.is_dir posix.DirEntry.is_file
    posix.DirEntry.is_symlink posix.DirEntry.is_junction posix.ScandirIterator.__exit__ posix.ScandirIterator.close
    posix.ScandirIterator.__enter__ time.sleep time.mktime _locale.getencoding _socket.gethostname
    """.split()  # noqa: SIM905
)
_OUR_LIBRARIES = ("tideloop", "airflow", "pendulum", "_pendulum", "msgspec", "markupsafe", "yaml", "rpds")
"""The compiled parts of these only convert values."""
_NO_PATCHERS = re.compile(
    "/(airflow/providers|pendulum|dateutil|croniter|jinja2|markupsafe|yaml|dotenv|pluggy)/"
)
"""Calling these changes nothing that another library's import could see, but for the environment."""
_OVERHEAD = (
    "/logging/__init__.py",
    "/process/frames.py",
    "/process/host.py",
    "/loading/own_code.py",
    "_bootstrap_external>",
)
"""What these files ask of the system does not reach the file that is loading."""
_LABEL = re.compile(r"<(?:built-in method|function) ([\w.]+)|<method '(\w+)' of '([\w.]+)'")
_IMMUTABLE_TYPE = 1 << 8


class CallWatch:
    """Notes each function that runs, with Python's profiler, which makes a load about twice as slow."""

    def __init__(self) -> None:
        self.profiler = cProfile.Profile()
        self.own_modules: dict[str, dict[str, Any]] = {}
        """The globals of the team's modules, by file."""
        self.from_libraries: set[int] = set()
        """The ids of the objects that those have imported from other modules."""

    def variations(self) -> set[Variation]:
        """Say how the compiled functions that were called may differ next time."""
        counts: Counter[str] = Counter()
        for entry in self._entries():
            if isinstance(entry.code, str):
                counts[entry.code] += entry.callcount
            elif entry.code.co_filename.endswith(_OVERHEAD):
                counts.subtract({call.code: call.callcount for call in entry.calls or ()})
        return {found for label in +counts if (found := _variation_of(label))}

    def uses_compiled_library(self) -> bool:
        """Say whether code that ran names a compiled object, whose calls the profiler may not have heard."""
        modules = self.own_modules.copy()
        for code in self._codes():
            file = code.co_filename
            if is_built_in(file):
                continue
            if file not in modules:
                modules[file] = _globals_in(file)
            if any(_is_compiled_use(use) for use in uses(code, modules[file])):
                return True
        return False

    def may_have_patched(self, frame: FrameType | None) -> bool:
        """Say whether the code that has run up to this frame may have changed a module that is not the team's."""
        reached: dict[CodeType, int] = {}
        while frame is not None:
            reached[frame.f_code] = frame.f_lasti
            frame = frame.f_back
        for code in {*self._codes(), *(code for code in reached if code.co_filename in self.own_modules)}:
            file = code.co_filename
            if is_built_in(file):
                if file.endswith("/unittest/mock.py"):
                    return True
            elif is_installed(file):
                # A module's `__getattr__` is how it imports its parts when they are first asked for.
                if code.co_qualname != "__getattr__" and not _NO_PATCHERS.search(file):
                    return True
            else:
                found = uses(code, self.own_modules.get(file, {}), reached.get(code, sys.maxsize))
                if any(self._is_patch(use) or _is_compiled_use(use) for use in found):
                    return True
        return False

    def _is_patch(self, use: Use) -> bool:
        root = use.objects[0]
        if root is setattr or root is delattr or root is exec:
            return True
        if issubclass(type(root), ModuleType):
            is_foreign = root.__dict__.get("__file__") not in self.own_modules
        else:
            is_foreign = id(root) in self.from_libraries
        if not is_foreign or any(thing is sys.path for thing in use.objects):
            return False
        return use.is_assigned_to or any(type(thing) in (dict, list, set) for thing in use.objects)

    def _entries(self) -> list[Any]:
        return self.profiler.getstats()  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]

    def _codes(self) -> Iterator[CodeType]:
        """Yield the code that has run, but for that of import hooks, which every import passes through."""
        hooks = {_file_of(getattr(hook, "__module__", "")) for hook in (*sys.meta_path, *sys.path_hooks)}
        for entry in self._entries():
            if isinstance(entry.code, CodeType) and entry.code.co_filename not in hooks:
                yield entry.code


def _file_of(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))


def _globals_in(file: str) -> dict[str, Any]:
    """Return the globals of the module that has this file.

    The names that its path suggests are tried first. In a fork, going through all modules copies a page for each.
    """
    parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
    likely = [".".join(parts[start:]) for start in range(len(parts))]
    for names in (likely, sys.modules):
        for name in list(names):
            if _file_of(name) == file:
                return sys.modules[name].__dict__
    return {}


@cache
def _variation_of(label: str) -> Variation | None:
    """Judge a compiled function by the profiler's label, such as `<built-in method time.time>`."""
    match = _LABEL.match(label)
    if match is None:
        return Variation.COMPILED_CODE
    name = match[1] or f"{match[3]}.{match[2]}"
    owner, _, function = name.rpartition(".")
    module = owner.partition(".")[0]
    if name in _PURE_FUNCTIONS:
        return None
    if module == "time" or function in ("now", "utcnow", "today"):
        return Variation.CLOCK
    if module in ("_random", "Random", "_uuid") or function in ("urandom", "getrandom"):
        return Variation.RANDOMNESS
    if function in ("getpid", "getppid", "get_native_id"):
        return Variation.PROCESS_ID
    if function.startswith("start_") and module == "_thread":
        return Variation.SYSTEM
    if module in _PURE_MODULES or module in _OUR_LIBRARIES:
        return None
    if module in sys.stdlib_module_names:
        return Variation.SYSTEM
    # A built-in type such as `list`, or a class that overrides one of its methods, is no module.
    return Variation.COMPILED_CODE if module in sys.modules else None


def _is_compiled_use(use: Use) -> bool:
    last = use.objects[-1]
    if issubclass(type(last), ModuleType):  # It is passed on, or has no such attribute yet.
        return not _is_known(last.__name__) and is_installed(_file_of(last.__name__))
    return any(map(_is_compiled, use.objects))


def _is_compiled(thing: Any) -> bool:
    kind: type = type(thing)  # pyright: ignore[reportUnknownVariableType]
    if kind is MethodType:
        return _is_compiled(thing.__func__) or _is_compiled(thing.__self__)
    if kind is BuiltinFunctionType:
        return not _is_known(thing.__module__ or type(thing.__self__).__module__)
    classes: tuple[type, ...] = thing.__mro__ if issubclass(kind, type) else kind.__mro__
    return any(not _is_known(str(each.__module__)) and not _is_python_class(each) for each in classes)


def _is_python_class(kind: type) -> bool:
    return not kind.__flags__ & _IMMUTABLE_TYPE and _file_of(str(kind.__module__)).endswith(".py")


def _is_known(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in _OUR_LIBRARIES
