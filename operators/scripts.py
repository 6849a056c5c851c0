"""Turning a task's function into a script that another Python can run, and running it."""

import ast
import inspect
import os
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from ..engine.authoring.host import current_host
from ..engine.model.records import Command

SCRIPT = """\
from __future__ import annotations
import sys, {pickling_library} as _pickling

{python_callable_source}

with open(sys.argv[1], "rb") as _file:
    _call = _pickling.load(_file) if _file.peek() else {{"args": (), "kwargs": {{}}}}
if sys.argv[3] != "none":  # as Docker's provider says that it has no such file
    with open(sys.argv[3], encoding="utf-8") as _file:
        virtualenv_string_args = [_line.strip() for _line in _file]
exec(_call.get("prelude", ""))
_result = {python_callable}(*_call["args"], **_call["kwargs"])
if hasattr(_result, "__await__"):
    _result = __import__("asyncio").run(_result)
with open(sys.argv[2], "wb") as _file:
    if _result is not None:
        _pickling.dump(_result, _file)
"""
"""Its arguments are files: the pickled call, the result to write, and lines of text. Providers rely on that order."""


def function_source(function: Callable[..., Any]) -> str:
    """The function alone, without its decorators."""
    # Dedenting the text would change the strings in it that span lines.
    source = inspect.getsource(function)
    tree: Any = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    definition = tree.body[0].body[0] if source[0].isspace() else tree.body[0]
    definition.decorator_list = []
    return ast.unparse(definition)


def run(arguments: Iterable[object], environment: dict[str, str] | None = None) -> tuple[int, str | None]:
    """Run a program with its output going to the task's log. Returns its exit code and last line."""
    script = f"exec {shlex.join(map(str, arguments))}"
    return current_host().run_command(Command(script, environment, os.getcwd(), "utf-8", 4000))
