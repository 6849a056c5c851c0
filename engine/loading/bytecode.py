"""Reading from byte code which objects it names, and what it imports next.

A profiler hears of calls, but not of assignments, nor of calls into Cython. Those are found here.
"""

import builtins
import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "NOP", "RESUME", "NOT_TAKEN")
_PART_OF_AN_IMPORT = ("LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_FROM", "STORE_NAME", "SWAP", "POP_TOP")
_GLOBALS = ("LOAD_NAME", "LOAD_GLOBAL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_MISSING = object()


class Use(NamedTuple):
    """A dotted name in code, such as `os.environ.get`."""

    objects: list[Any]
    """What each part of the name stands for now, as far as that can be told without running anything."""
    is_assigned_to: bool
    """One of its attributes is set or deleted."""


def uses(code: CodeType, names: Mapping[str, Any], until: int = sys.maxsize) -> Iterator[Use]:
    """Yield the global and imported names that code uses before the offset `until`. `names` are its globals."""
    imported: dict[str, Any] = {}
    module: Any = _MISSING
    importing: Any = _MISSING
    objects: list[Any] = []
    for step in _steps_with_names(code):
        operation = step.opname
        if objects and operation in _ATTRIBUTES:
            found = inspect.getattr_static(objects[-1], step.argval, _MISSING)
            if found is not _MISSING:
                objects.append(found)
            continue
        if objects:
            yield Use(objects, operation in ("STORE_ATTR", "DELETE_ATTR"))
            objects = []
        if step.offset > until:
            return
        if operation == "IMPORT_NAME":
            module = sys.modules.get(step.argval, _MISSING)
            importing = sys.modules.get(step.argval.partition(".")[0], _MISSING)
        elif operation == "IMPORT_FROM":
            importing = inspect.getattr_static(module, step.argval, module)
        elif operation.startswith("STORE_") and importing is not _MISSING:
            imported[_last_name(step, 0)] = importing
            importing = _MISSING
        if operation in _GLOBALS:
            found = names.get(step.argval, vars(builtins).get(step.argval, _MISSING))
        elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            found = imported.get(_last_name(step, -1), _MISSING)
        else:
            continue
        if found is not _MISSING:
            objects = [found]


@cache
def _steps_with_names(code: CodeType) -> list[dis.Instruction]:
    """The instructions that `uses` needs. In code that imports nothing, those are each dotted global and its end.

    Reading them takes longer than a small file's load, so forks inherit those of the libraries that every load calls.
    """
    steps = list(_instructions(code))
    if any(step.opname == "IMPORT_NAME" for step in steps):
        return steps
    kept: list[dis.Instruction] = []
    is_in_name = False
    for step in steps:
        if is_in_name or step.opname in _GLOBALS:
            kept.append(step)
            is_in_name = step.opname in (*_GLOBALS, *_ATTRIBUTES)
    return kept


def _last_name(step: dis.Instruction, index: int) -> str:
    """Since Python 3.13, one instruction may name two variables."""
    return step.argval if isinstance(step.argval, str) else step.argval[index]


def stored_calls(code: CodeType, functions: frozenset[str]) -> Iterator[str]:
    """Yield which of these functions a module calls to compute a global. Its `__main__` part is left out.

    A function is known by its name alone, or by two parts, as `time.time` is.
    """
    if all(function.rpartition(".")[2] not in code.co_names for function in functions):
        return
    called: list[str] = []
    names: list[str] = []
    for step in _instructions(code):
        if step.argval == "__main__":
            return
        is_call = step.opname in ("PRECALL", "CALL") and not step.arg
        if names and (is_call or step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")):
            called += functions & {names[-1], ".".join(names[-2:])}
        if step.opname == "STORE_NAME":
            yield from called
        if step.opname.startswith(("STORE_", "POP_")):
            called.clear()
        is_name = step.opname in ("LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
        names = [*names, step.argval] if is_name else []


def next_imports(frame: FrameType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the module and the names of each import statement that directly follows the frame's present one."""
    constants: list[Any] = []
    for step in _instructions(frame.f_code):
        if step.offset <= frame.f_lasti:
            continue
        if step.opname == "IMPORT_NAME":
            level, names = constants[-2:]
            if level:
                return
            yield step.argval, names or ()
        elif step.opname not in _PART_OF_AN_IMPORT:
            return
        constants.append(step.argval)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for step in dis.get_instructions(code) if step.opname not in _PADDING)
