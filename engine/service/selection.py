"""Turning what a user asks for into tasks, states and dates."""

import re
from collections.abc import Collection
from enum import StrEnum
from typing import Literal, NamedTuple, TypeVar

from ..authoring.dag import unknown_task
from ..core.state import Graph
from ..model.dates import When, as_datetime
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.instants import Micros, Zone, maybe_micros, to_datetime
from ..model.records import TaskKey, task_key
from ..model.states import RunState, TaskState

E = TypeVar("E", bound=StrEnum)
GivenRunState = RunState | Literal["queued", "running", "success", "failed"]
GivenTaskState = (
    TaskState
    | Literal[
        "scheduled", "queued", "running", "up_for_retry", "up_for_reschedule", "deferred", "awaiting_input"
    ]
    | Literal["restarting", "success", "failed", "upstream_failed", "skipped", "removed"]
)
"""A state or its text, which a type checker can then hold to its spelling."""


class Reach(NamedTuple):
    """Which other tasks are selected along with those that were named."""

    upstream: bool = False
    downstream: bool = False
    setups: bool = False
    """The setups that any of them lies in the scope of, and the teardowns of those."""


def compile_pattern(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except re.error as error:
        raise AirflowBadRequest(f"{regex!r} is not a regular expression: {error}.") from None


def select_tasks(
    dag: Graph, task_ids: Collection[str] | None, regex: str | None, reach: Reach
) -> set[str] | None:
    """Select tasks by id, group or pattern, with their relatives if asked. None stands for every task."""
    if task_ids is None and regex is None:
        return None
    if isinstance(task_ids, str):
        task_ids = [task_ids]
    chosen: set[str] = set()
    for name in task_ids or ():
        if name not in dag.nodes and name not in dag.spec.groups:
            raise unknown_task(dag.spec.dag_id, name, dag.nodes)
        chosen.update(dag.spec.groups.get(name, [name]))
    if regex is not None:
        matches = list(filter(compile_pattern(regex).search, dag.nodes))
        if not matches:
            raise AirflowNotFoundException(
                f"No task of the DAG {dag.spec.dag_id!r} matches {regex!r}.{nearest(regex, dag.nodes)}"
            )
        chosen.update(matches)
    ancestors = relatives(dag, chosen, upstream=True) if reach.upstream else set[str]()
    descendants = relatives(dag, chosen, upstream=False) if reach.downstream else set[str]()
    chosen |= ancestors | descendants
    return chosen | _setups_and_teardowns(dag, chosen) if reach.setups else chosen


def _setups_and_teardowns(dag: Graph, chosen: set[str]) -> set[str]:
    """Find the setups that are chosen or that chosen work needs, and their teardowns.

    As in Airflow, work needs a setup that comes before it, if a teardown of that comes after it or there is none.
    """
    nodes = dag.nodes
    work = {name for name in chosen if not (nodes[name].spec.is_setup or nodes[name].spec.is_teardown)}
    found: set[str] = set()
    for name in relatives(dag, chosen, upstream=True):
        if not nodes[name].spec.is_setup:
            continue
        teardowns = {child for child in nodes[name].downstream if nodes[child].spec.is_teardown}
        needing = work & relatives(dag, {name}, upstream=False)
        if needing and teardowns:
            needing &= relatives(dag, teardowns, upstream=True)
        if needing or name in chosen:
            found |= {name, *teardowns}
    return found


def select_instances(
    dag: Graph, keys: Collection[TaskKey] | None, regex: str | None, reach: Reach
) -> set[TaskKey] | None:
    """Select tasks, each of which may have a map index. Its relatives in its mapped group get that index."""
    keys = [keys] if isinstance(keys, str) else keys
    whole = None if keys is None else [key for key in keys if isinstance(key, str)]
    if (chosen := select_tasks(dag, whole, regex, reach)) is None:
        return None
    indexes: dict[str, list[int]] = {}
    for task_id, index in (key for key in keys or () if not isinstance(key, str)):
        indexes.setdefault(task_id, []).append(index)
    found: set[TaskKey] = {*chosen}
    for task_id, listed in indexes.items():
        if task_id not in dag.nodes:
            raise unknown_task(dag.spec.dag_id, task_id, dag.nodes)
        group = dag.nodes[task_id].spec.mapped_by
        for name in select_tasks(dag, [task_id], None, reach) or ():
            is_sibling = name == task_id or (group is not None and dag.nodes[name].spec.mapped_by == group)
            found.update([task_key(name, index) for index in listed] if is_sibling else [name])
    return found


def relatives(dag: Graph, task_ids: set[str], *, upstream: bool) -> set[str]:
    """Return these tasks and all their ancestors or descendants."""
    found = set(task_ids)
    todo = list(task_ids)
    while todo:
        node = dag.nodes[todo.pop()]
        new = set(node.spec.upstream if upstream else node.downstream) - found
        found |= new
        todo += new
    return found


def member(kind: type[E], value: str, name: str = "state") -> E:
    """Find an enum's member by its value, in any letter case."""
    try:
        return kind(str(value).strip().lower())
    except ValueError:
        raise AirflowBadRequest(f"{name} must be one of {', '.join(kind)}, not {value!r}.") from None


def date_range(
    start: When | None, end: When | None, zone: Zone = "UTC"
) -> tuple[Micros | None, Micros | None]:
    """Read the two ends of a range, either of which may be open."""
    first = maybe_micros(as_datetime(start, zone))
    last = maybe_micros(as_datetime(end, zone))
    if first is not None and last is not None and first > last:
        raise AirflowBadRequest(
            f"The start {to_datetime(first).isoformat()} is after the end {to_datetime(last).isoformat()}. Swap them."
        )
    return first, last
