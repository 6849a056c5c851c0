"""Whether a user's function may remember something from one call to the next.

A sensor in Airflow's poke mode keeps its process, so its check may count calls in a global or a closure. One that
plainly does not can have a new process for each poke, and none in between.
"""

import dis
import sys
from collections.abc import Iterator
from datetime import date, time, timedelta
from re import Pattern
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

_CONSTANTS = (str, bytes, int, float, type(None), date, time, timedelta, Pattern)
_WRITES = frozenset({"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "IMPORT_NAME"})
_DEEPEST = 4


def may_keep_state(value: object, depth: int = 0) -> bool:
    """Say False only if the value is a constant, or a function that reaches nothing but constants and such code."""
    if isinstance(value, _CONSTANTS):
        return False
    if isinstance(value, tuple | frozenset):
        return any(may_keep_state(item, depth + 1) for item in value)  # pyright: ignore
    if isinstance(value, ModuleType):
        return not _is_standard(value.__name__)
    if isinstance(value, BuiltinFunctionType):  # It may be the `append` of a list.
        return may_keep_state(value.__self__)
    if isinstance(value, type | FunctionType) and _is_standard(value.__module__):
        return False
    if not isinstance(value, FunctionType) or depth > _DEEPEST:
        return True
    steps = [step for code in _with_nested(value.__code__) for step in dis.get_instructions(code)]
    if any(step.opname in _WRITES for step in steps):
        return True
    reached = [value.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    reached += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    try:
        reached += [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # A name that it closes over has no value yet.
        return True
    return any(may_keep_state(each, depth + 1) for each in reached)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _is_standard(module: str | None) -> bool:
    return (module or "").partition(".")[0] in sys.stdlib_module_names
