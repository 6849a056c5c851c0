"""The versions of a DAG: what makes a new one, and what has changed between two."""

from datetime import datetime
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict, replace

from .instants import Micros, to_datetime
from .specs import DagSpec, TaskSpec
from .views import Fields

_DERIVED = {"upstream", "priority", "setups", "scope", "inputs"}
"""A task's fields that follow from the edges, which are compared for themselves."""
_NOT_SETTINGS = {"tasks", "labels", "groups", "owners", "assets"}
_AIRFLOW_NAMES = {
    "backoff": "retry_exponential_backoff",
    "max_per_dag": "max_active_tis_per_dag",
    "max_per_run": "max_active_tis_per_dagrun",
    "fails_fast": "fail_fast",
    "search_path": "template_searchpath",
}


class VersionRow(Struct, array_like=True, frozen=True):
    """Its fields are the store's columns, in order."""

    dag_id: str
    number: int
    created_at: Micros
    spec: str
    """The digest under which its spec is stored."""
    source: str | None
    """The same for the text of its file. None if that could not be read as it was loaded."""
    git_commit: str | None


class VersionInfo(Struct, Fields, frozen=True):
    dag_id: str
    number: int
    created_at: datetime
    git_commit: str | None
    """The commit that was checked out where its file lay."""

    @classmethod
    def of(cls, row: VersionRow) -> "VersionInfo":
        return cls(row.dag_id, row.number, to_datetime(row.created_at), row.git_commit)


class VersionChanges(Struct, Fields, frozen=True):
    """What it takes to get from one version of a DAG to another."""

    added_tasks: list[str]
    removed_tasks: list[str]
    changed_tasks: dict[str, list[str]]
    """By task id, the names of the settings that differ."""
    added_edges: list[tuple[str, str]]
    removed_edges: list[tuple[str, str]]
    changed_settings: list[str]
    """The names of the DAG's own settings that differ."""
    diff: str | None
    """A unified diff of the two files. None if the text of either was not kept."""


def versioned(spec: DagSpec) -> DagSpec:
    """Return what a version keeps of a spec.

    Dates, defaults and docs are left out, since many files work them out anew at each load. An edit to
    one of them still makes a version, by changing the source.
    """
    return replace(
        spec,
        tasks=tuple(replace(task, doc_md=None) if task.doc_md else task for task in spec.tasks),
        schedule=replace(spec.schedule, arguments={}, earliest=None, latest=None),
        fileloc="",
        windows={},
        moving_start=False,
        params={},
        deadlines=(),
        description=None,
        doc_md=None,
        warnings=(),
    )


def in_order(spec: DagSpec) -> DagSpec:
    """Sort what a file may give in another order at each load, as one that loops over a set does."""
    return replace(
        spec,
        tasks=tuple(sorted(spec.tasks, key=attrgetter("task_id"))),
        groups={name: tuple(sorted(members)) for name, members in spec.groups.items()},
        labels=tuple(sorted(spec.labels)),
        assets=tuple(sorted(spec.assets, key=attrgetter("uri", "name"))),
        owners=tuple(sorted(spec.owners)),
        tags=tuple(sorted(spec.tags)),
    )


def compare(old: DagSpec, new: DagSpec, diff: str | None) -> VersionChanges:
    old_tasks = {task.task_id: task for task in old.tasks}
    new_tasks = {task.task_id: task for task in new.tasks}
    changed = {
        task_id: _differences(old_tasks[task_id], task, _DERIVED)
        for task_id, task in new_tasks.items()
        if task_id in old_tasks and old_tasks[task_id] != task
    }
    return VersionChanges(
        added_tasks=sorted(new_tasks.keys() - old_tasks.keys()),
        removed_tasks=sorted(old_tasks.keys() - new_tasks.keys()),
        changed_tasks={task_id: names for task_id, names in sorted(changed.items()) if names},
        added_edges=sorted(_edges(new) - _edges(old)),
        removed_edges=sorted(_edges(old) - _edges(new)),
        changed_settings=_differences(in_order(old), in_order(new), _NOT_SETTINGS),
        diff=diff,
    )


def _edges(spec: DagSpec) -> set[tuple[str, str]]:
    return {(upstream, task.task_id) for task in spec.tasks for upstream in task.upstream}


def _differences(old: DagSpec | TaskSpec, new: DagSpec | TaskSpec, ignored: set[str]) -> list[str]:
    names = [name for name, value in asdict(old).items() if value != getattr(new, name)]
    return [_AIRFLOW_NAMES.get(name, name) for name in names if name not in ignored]


def joined(specs: list[DagSpec], extra_task_ids: set[str]) -> DagSpec:
    """Return the first spec, with those of the extra tasks that it lacks.

    Each comes with its edges and its groups, from the first of the other specs that has it. One that none of
    them has stands alone.
    """
    first, *others = specs
    tasks = {task.task_id: task for task in first.tasks}
    missing = extra_task_ids - tasks.keys()
    if not missing:
        return first
    known = tasks.keys() | missing
    groups = dict(first.groups)
    for spec in others:
        found = [task for task in spec.tasks if task.task_id in missing and task.task_id not in tasks]
        for task in found:
            tasks[task.task_id] = replace(task, upstream=tuple(up for up in task.upstream if up in known))
        names = {task.task_id for task in found}
        for group, members in spec.groups.items():
            if added := [name for name in members if name in names]:
                groups[group] = (*groups.get(group, ()), *added)
    for task_id in sorted(missing - tasks.keys()):
        tasks[task_id] = TaskSpec(task_id)
    return replace(first, tasks=tuple(tasks.values()), groups=groups)
