"""Finding what differs between two outlines of a folder."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from msgspec import Struct

from .probe.outline import UNRENDERED
from .probe.values import NOTHING
from .sides import DagOutline, Outlines, TaskOutline

_KEPT_DIFFERENTLY = {
    "ExternalTaskMarker": ("logical_date", "execution_date"),
    "TriggerDagRunOperator": ("durable",),
}
"""By operator: the arguments whose default one engine fills in as the task is made, and the other as it runs."""
_ASSET_TASK = "_AssetMainOperator"
"""Airflow's operator for `@asset`. Tideloop makes a plain `@task`, and passes it the assets as arguments."""


class Kind(StrEnum):
    FILE = "file"
    """It loads on one side only. The other side's value is its error."""
    DAG = "dag"
    TASK = "task"
    EDGE = "edge"
    ARGUMENT = "argument"
    SCHEDULE = "schedule"
    TEMPLATE = "template"
    CODE = "code"
    RUNS = "runs"
    """Runs that would start because of the change."""


class Difference(Struct, frozen=True):
    """For a DAG, a task or an edge, the two values say whether each side has it."""

    kind: Kind
    file: str
    dag_id: str | None
    task_id: str | None
    name: str | None
    before: Any
    """In Airflow, or in the first folder."""
    after: Any

    @property
    def place(self) -> tuple[object, ...]:
        return self.kind, self.file, self.dag_id, self.task_id, self.name


_Found = tuple[Kind, str | None, Any, Any]


def dags_in(outlines: Outlines) -> dict[str, tuple[str, DagOutline]]:
    """By id, each DAG with its file. A DAG that moves to another file is still the same DAG."""
    return {
        dag_id: (file, dag)
        for file, outline in reversed(outlines.items())
        for dag_id, dag in outline.dags.items()
    }


def differences(before: Outlines, after: Outlines, *, same_engine: bool) -> list[Difference]:
    """List all that differs. Between two engines, an argument that only one keeps as an attribute is passed over."""
    found: list[Difference] = []
    for file in sorted(before.keys() | after.keys()):
        errors = [side[file].error if file in side else None for side in (before, after)]
        if any(errors) and not all(errors):
            found.append(Difference(Kind.FILE, file, None, None, None, *errors))
    explained = {difference.file for difference in found}
    old_dags = dags_in(before)
    new_dags = dags_in(after)
    for dag_id in sorted(old_dags.keys() | new_dags.keys()):
        file = (new_dags.get(dag_id) or old_dags[dag_id])[0]
        if dag_id in old_dags and dag_id in new_dags:
            found += _in_dag(file, dag_id, old_dags[dag_id][1], new_dags[dag_id][1], same_engine)
        elif same_engine or file not in explained:
            found.append(
                Difference(Kind.DAG, file, dag_id, None, None, dag_id in old_dags, dag_id in new_dags)
            )
        if same_engine and dag_id in new_dags and (due := new_dags[dag_id][1].due).runs:
            found.append(Difference(Kind.RUNS, file, dag_id, None, None, None, due))
    return found


def _in_dag(
    file: str, dag_id: str, old: DagOutline, new: DagOutline, same_engine: bool
) -> Iterator[Difference]:
    own = [
        *_in_values(
            Kind.SCHEDULE, {"schedule": old.schedule, **old.runs}, {"schedule": new.schedule, **new.runs}
        ),
        *_in_values(Kind.ARGUMENT, old.arguments, new.arguments),
    ]
    for kind, name, before, after in own:
        yield Difference(kind, file, dag_id, None, name, before, after)
    for task_id in sorted(old.tasks.keys() | new.tasks.keys()):
        if task_id in old.tasks and task_id in new.tasks:
            found = [
                *_in_task(old.tasks[task_id], new.tasks[task_id], same_engine),
                *_in_values(Kind.CODE, {"code": old.code.get(task_id)}, {"code": new.code.get(task_id)}),
            ]
        else:
            is_new = task_id in new.tasks
            found: list[_Found] = [(Kind.TASK, None, not is_new, is_new)]
            parents = (new if is_new else old).tasks[task_id].upstream
            found += ((Kind.EDGE, parent, not is_new, is_new) for parent in parents)
        for kind, name, before, after in found:
            yield Difference(kind, file, dag_id, task_id, name, before, after)


def _in_task(old: TaskOutline, new: TaskOutline, same_engine: bool) -> Iterator[_Found]:
    for parent in sorted({*old.upstream} ^ {*new.upstream}):
        yield Kind.EDGE, parent, parent in old.upstream, parent in new.upstream
    found = [*_in_values(Kind.ARGUMENT, old.arguments, new.arguments), *_in_templates(old, new, same_engine)]
    operator = old.arguments["operator"]
    for kind, name, before, after in found:
        is_default = name in _KEPT_DIFFERENTLY.get(operator, ()) and None in (before, after)
        is_internal = operator == _ASSET_TASK and name in ("operator", "op_kwargs")
        if same_engine or not (is_default or is_internal):
            yield kind, name, before, after


def _in_templates(old: TaskOutline, new: TaskOutline, same_engine: bool) -> Iterator[_Found]:
    # A field that only one side takes for a template is an argument on the other.
    old_values = old.arguments | old.rendered
    new_values = new.arguments | new.rendered
    for name in dict.fromkeys([*old.rendered, *new.rendered]):
        if not (same_engine or (name in old_values and name in new_values)):
            continue
        before = old_values.get(name)
        after = new_values.get(name)
        if not _is_same(before, after):
            yield Kind.TEMPLATE, name, before, after
        elif same_engine or before == UNRENDERED:
            yield from _in_values(Kind.ARGUMENT, {name: old.templates.get(name)}, new.templates)


def _in_values(kind: Kind, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Found]:
    for name, value in old.items():
        if name in new and not _is_same(value, new[name]):
            yield kind, name, value, new[name]


def _is_same(old: Any, new: Any) -> bool:
    return old == new or (old in NOTHING and new in NOTHING)
