"""What providers build their kinds of `@task` from: `@task.docker`, `@task.kubernetes`, `@task.sql`."""

from __future__ import annotations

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
from .scripts import SCRIPT


class DecoratedOperator(Decorated):
    """A provider mixes this into one of its operators, and calls or ships the function in `execute`."""

    template_fields = ("op_args", "op_kwargs")


class BaseAsyncOperator(BaseOperator):
    is_async = True  # pyright: ignore[reportAssignmentType]

    @property
    def tl_is_async(self) -> bool:
        return not self.tl_is_overridden("execute") or super().tl_is_async

    def execute(self, context: Context) -> Any:
        return self.tl_result_of(self.aexecute(context))

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define `async def aexecute(self, context)`.")


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None, *, decorated_operator_class: type, **options: Any
) -> Any:
    make = partial(TaskFactory, options=options, kind=decorated_operator_class)
    return make if python_callable is None else make(python_callable)


def get_unique_task_id(task_id: str, dag: DAG | None = None, task_group: TaskGroup | None = None) -> str:
    group = place(dag, task_group)
    return task_id if group is None else group.tl_free_name(task_id)


def write_python_script(jinja_context: Mapping[str, Any], filename: str, **_: Any) -> None:
    """The script that a container runs: it reads pickled arguments from one file, and writes the result to another."""
    Path(filename).write_text(SCRIPT.format_map(jinja_context), encoding="utf-8")
