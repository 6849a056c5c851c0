"""Telling an edit that takes work out of a DAG from a deploy that is half done.

A half-written file may load cleanly, without its last tasks or its last dependencies. Nothing but time tells
that from an edit, so what a load takes away is believed only once it has stayed away for `deploy_grace`.
"""

import os
import time
from typing import NamedTuple

from ..model.files import A_FOLDER
from ..model.specs import DagSpec
from .load import Load

_NAMED = 3
_SHARE_FOR_EDITS = 1 / 10


class Loss(NamedTuple):
    """What one version of a DAG has, and another lacks."""

    tasks: frozenset[str]
    edges: frozenset[tuple[str, str]]

    def __bool__(self) -> bool:
        return bool(self.tasks or self.edges)

    def __str__(self) -> str:
        kind = "task" if self.tasks else "dependency"
        names = sorted(self.tasks or map(" >> ".join, self.edges))
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return f"the {kind} {', '.join(names[:_NAMED])}{more}"


def loss_between(old: DagSpec, new: DagSpec) -> Loss:
    tasks = {task.task_id for task in old.tasks} - {task.task_id for task in new.tasks}
    return Loss(frozenset(tasks), frozenset(_edges(old) - _edges(new)))


def time_to_believe(old: DagSpec, new: DagSpec, load: Load, grace: float, is_in_use: bool) -> float:
    """Return for how many more seconds a load that takes something away is doubted.

    A DAG that also gains something, and has no runs under way or on a schedule, is probably being worked on.
    Its author is not kept waiting for long.
    """
    if not is_in_use and loss_between(new, old):
        grace *= _SHARE_FOR_EDITS
    if load.asked_network:  # Nothing says when its answer changed.
        return grace
    paths = [path for path, seen in load.inputs.items() if seen != A_FOLDER]
    age = time.time() - max(map(_changed_at, paths), default=0)
    return grace - max(age, 0)


def _edges(spec: DagSpec) -> set[tuple[str, str]]:
    return {(parent, task.task_id) for task in spec.tasks for parent in task.upstream}


def _changed_at(path: str) -> float:
    """When a file last changed. For one that is not there, when its folder did."""
    try:
        return os.stat(path).st_ctime
    except (OSError, ValueError):
        parent = os.path.dirname(path)
        return 0 if parent == path else _changed_at(parent)
