"""What providers build their kinds of `@task` from: `@task.docker`, `@task.kubernetes`, `@task.sql`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..engine.authoring.dag import DAG
from ..engine.authoring.decorators import TaskFactory
from ..engine.authoring.host import Context
from ..engine.authoring.operator import BaseOperator
from ..engine.authoring.scope import place
from ..engine.authoring.task_group import TaskGroup
from .python import Decorated

_SCRIPT = """\
from __future__ import annotations
import sys, {pickling_library} as _pickling
{python_callable_source}
with open(sys.argv[1], "rb") as _file:
    _call = _pickling.load(_file) if _file.peek() else {{"args": (), "kwargs": {{}}}}
_result = {python_callable}(*_call["args"], **_call["kwargs"])
with open(sys.argv[2], "wb") as _file:
    if _result is not None:
        _pickling.dump(_result, _file)
"""


class DecoratedOperator(Decorated):
    """A provider mixes this into one of its operators, and calls or ships the function in `execute`."""

    template_fields = ("op_args", "op_kwargs")

    def __init__(self, *, kwargs_to_upstream: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, **(kwargs_to_upstream or {})})

    def get_python_source(self) -> str:
        """The function alone, without its decorators."""
        # Dedenting the text would change the strings in it that span lines.
        source = inspect.getsource(self.python_callable)
        tree: Any = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        function = tree.body[0].body[0] if source[0].isspace() else tree.body[0]
        function.decorator_list = []
        return ast.unparse(function)


class BaseAsyncOperator(BaseOperator):
    async def execute(self, context: Context) -> Any:
        return await self.aexecute(context)

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define `async def aexecute(self, context)`.")


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None, *, decorated_operator_class: type, **options: Any
) -> Any:
    make = partial(TaskFactory, options=options, kind=decorated_operator_class)
    return make if python_callable is None else make(python_callable)


def get_unique_task_id(task_id: str, dag: DAG | None = None, task_group: TaskGroup | None = None) -> str:
    group = place(dag, task_group)
    return task_id if group is None else group.free_name(task_id)


def write_python_script(jinja_context: Mapping[str, Any], filename: str, **_: Any) -> None:
    """The script that a container runs: it reads pickled arguments from one file, and writes the result to another."""
    Path(filename).write_text(_SCRIPT.format_map(jinja_context), encoding="utf-8")
