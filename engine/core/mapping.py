"""Mapped tasks: laying out their instances, and keeping their tallies at a cost that follows the edges."""

from collections import deque
from collections.abc import Iterable, Iterator

from ..model.records import TaskRow
from ..model.states import FAILURES, FINISHED, TaskState
from .changes import Changes
from .rules import DOOM, RUN, SKIP, Decision, Tally
from .state import MappedTask, Node, Run, TaskInstance

NeedsRebuild = bool


def lay_out(run: Run, changes: Changes) -> None:
    """Give each mapped task the instances that the run's rows show it to have, with nothing counted yet."""
    expanded = _stored_sizes(run)
    group_sizes: dict[str | None, int] = {}
    for node in run.graph.mapped_nodes:
        group = node.spec.mapped_by
        group_sizes[group] = max(group_sizes.get(group, 0), expanded.get(node.spec.task_id, 0))
    run.mapped = {}
    for node in run.graph.mapped_nodes:
        name = node.spec.task_id
        if name in expanded:
            instances = spread(run, node, group_sizes[node.spec.mapped_by], changes)
        elif name in run.tasks or name not in (run.row.excluded or ()):
            instances = [_instance(run, node, -1)]
        else:
            continue
        outside = node.blank_tally()
        for sibling, is_far in node.siblings:
            outside.expect(-1, run.graph.nodes[sibling].spec.is_setup, is_far)
        run.mapped[name] = MappedTask(node, instances, outside, len(instances))


def _stored_sizes(run: Run) -> dict[str, int]:
    """How many instances each expanded task has rows for. One whose unmapped row is in use is not expanded."""
    sizes: dict[str, int] = {}
    for task in run.tasks.values():
        row = task.row
        if row.map_index >= 0 and not row.is_surplus:
            sizes[row.task_id] = max(sizes.get(row.task_id, 0), row.map_index + 1)
    return {
        name: size
        for name, size in sizes.items()
        if name not in run.tasks or run.tasks[name].row.state in (None, TaskState.REMOVED)
    }


def expand(
    run: Run, mapped: MappedTask, size: int, changes: Changes, undecided: deque[TaskInstance]
) -> NeedsRebuild:
    """Replace a mapped task's placeholder with `size` instances.

    If a sibling in its group has already finished, or is left out of the run, the new instances missed that
    result, so the caller must rebuild the run's tallies.
    """
    node = mapped.node
    mapped.instances = spread(run, node, size, changes)
    mapped.unfinished = size
    mapped.asker = None
    run.unfinished += size - 1
    widen(run, mapped)
    undecided += mapped.instances
    # Its followers go first, so that a whole group expands before any of it finishes.
    for name, _ in node.followers:
        follower = run.mapped.get(name)
        if follower is not None and not follower.is_expanded:
            undecided.extendleft(follower.instances)
    if any(name not in run.mapped for name, _ in node.siblings):
        return True
    return any(other.unfinished != len(other.instances) for other in _group(run, node))


def widen(run: Run, mapped: MappedTask) -> None:
    """Make the tasks that wait for a mapped task as a whole wait for all its instances."""
    node = mapped.node
    more = len(mapped.instances) - 1
    for names, is_far in ((node.children, False), (node.guarded, True)):
        for name in names:
            if (child := run.tasks.get(name)) is not None:
                child.tally.expect(more, node.spec.is_setup, is_far)
    for name, is_far in node.followers:
        follower = run.mapped.get(name)
        if follower is not None and not _are_siblings(node, follower.node):
            follower.outside.expect(more, node.spec.is_setup, is_far)


def tell(
    run: Run, node: Node, index: int, state: TaskState | None, by: int, undecided: deque[TaskInstance]
) -> None:
    """Count a finished instance for the mapped tasks that wait for it, and for those that expand over it."""
    for name, is_far in node.followers:
        if (mapped := run.mapped.get(name)) is None:
            continue
        if not _are_siblings(node, mapped.node):
            before = mapped.outside.outlook()
            _count(mapped.outside, node, state, is_far, by)
            if mapped.outside.outlook() != before:
                undecided += mapped.instances
        elif index < 0 or mapped.is_expanded:
            paired = mapped.instances if index < 0 else [mapped.instances[index]]
            for task in paired:
                _count(task.tally, node, state, is_far, by)
                undecided.append(task)
    if node.feeds and _has_ended(run, node.spec.task_id):
        for mapped in _mapped_among(run, node.feeds):
            mapped.is_stale = True
            undecided += mapped.instances


def decide(mapped: MappedTask, task: TaskInstance) -> Decision:
    """Apply the trigger rule to one instance."""
    tally = mapped.outside + task.tally if mapped.node.siblings else mapped.outside
    return mapped.node.decide(tally)


def decide_whole(run: Run, mapped: MappedTask, task: TaskInstance) -> Decision:
    """Decide for a task that is not expanded. RUN means that it is to expand, once its size is known.

    As in Airflow, a source that failed or was skipped passes that on, whatever the trigger rule. A task that its
    rule rules out is not expanded, unless its size is a given.
    """
    node = mapped.node
    if _follows_expanded(run, node) or _literal_size(node):
        return RUN
    decision = decide(mapped, task)
    sources = node.spec.size.sources() if node.spec.size else ()
    ended = {source.row.state for source in map(run.tasks.get, sources) if source and is_done(source)}
    if decision is DOOM or ended & FAILURES:
        return DOOM
    return SKIP if SKIP in ended else decision


def _literal_size(node: Node) -> int | None:
    return node.spec.size and node.spec.size.count(lambda _: None)


def _follows_expanded(run: Run, node: Node) -> bool:
    return any(name in run.mapped and run.mapped[name].is_expanded for name, _ in node.siblings)


def group_size(run: Run, node: Node) -> int | None:
    """The size of those tasks of its group that are expanded. They all have the same."""
    return next((len(mapped.instances) for mapped in _group(run, node) if mapped.is_expanded), None)


def _group(run: Run, node: Node) -> Iterator[MappedTask]:
    names = run.graph.spec.groups.get(node.spec.mapped_by or "", ())
    return _mapped_among(run, names)


def sources_have_ended(run: Run, node: Node) -> bool:
    return node.spec.size is None or all(_has_ended(run, name) for name in node.spec.size.sources())


def measure(run: Run, node: Node) -> int | None:
    """The size that a task's sources and literals give it, or None if a source has no length."""

    def length_of(name: str) -> int | None:
        if (mapped := run.mapped.get(name)) is not None:
            return sum(task.row.length is not None for task in mapped.instances)
        return run.tasks[name].row.length if name in run.tasks else None

    return node.spec.size and node.spec.size.count(length_of)


def skipped_by(task: TaskInstance) -> list[TaskInstance]:
    """The instances that a branch has ruled out. A mapped one speaks only for its own index."""
    names = task.row.skips or ()
    index = task.row.map_index
    if index < 0 or task.node is None:
        return [child for name in names for child in relevant(task, name)]
    return [
        mapped.instances[index]
        for mapped in _mapped_among(task.run, names)
        if _heeds(mapped, task.node) and index < len(mapped.instances)
    ]


def _heeds(mapped: MappedTask, branch: Node) -> bool:
    """Whether a mapped branch can skip this task's instances.

    It can in its own group. In Airflow 2 it can also skip its mapped children, wherever they are.
    """
    if not mapped.is_expanded:
        return False
    is_airflow_2 = mapped.instances[0].run.dag.spec.dialect.airflow == 2
    return _are_siblings(branch, mapped.node) or (
        is_airflow_2 and branch.spec.task_id in mapped.node.spec.upstream
    )


def skipped_beforehand(run: Run, mapped: MappedTask) -> list[TaskInstance]:
    """The instances of a task that has just expanded which mapped branches had already ruled out."""
    name = mapped.node.spec.task_id
    parents = _mapped_among(run, mapped.node.spec.upstream)
    branches = [parent for parent in parents if parent.is_expanded and _heeds(mapped, parent.node)]
    return [
        child
        for branch in branches
        for task, child in zip(branch.instances, mapped.instances, strict=False)
        if is_done(task) and name in (task.row.skips or ())
    ]


def relevant(task: TaskInstance, name: str) -> list[TaskInstance]:
    """The instances of another task that bear on this one: within its mapped group, only that of its own index."""
    run = task.run
    mapped = run.mapped.get(name)
    if mapped is None:
        return [run.tasks[name]] if name in run.tasks else []
    return [mapped.instances[task.row.map_index]] if _is_paired(task, name) else mapped.instances


def _is_paired(task: TaskInstance, name: str) -> bool:
    """Whether the other task has an instance for this one's index, in the same mapped group."""
    mapped = task.run.mapped.get(name)
    if mapped is None or task.node is None or task.row.map_index < 0:
        return False
    return mapped.is_expanded and _are_siblings(task.node, mapped.node)


def is_done(task: TaskInstance) -> bool:
    return task.row.state in FINISHED and not task.active


def _has_ended(run: Run, name: str) -> bool:
    if name in run.mapped:
        return not run.mapped[name].unfinished
    return name not in run.tasks or is_done(run.tasks[name])


def _mapped_among(run: Run, names: Iterable[str]) -> Iterator[MappedTask]:
    """The mapped tasks with these ids that the run has."""
    return filter(None, map(run.mapped.get, names))


def _are_siblings(parent: Node, child: Node) -> bool:
    return parent.spec.mapped_by == child.spec.mapped_by


def _count(tally: Tally, parent: Node, state: TaskState | None, is_far: bool, by: int) -> None:
    if is_far:
        tally.count_far(state, by)
    else:
        tally.count(state, parent.spec.is_setup, by)


def spread(run: Run, node: Node, size: int, changes: Changes) -> list[TaskInstance]:
    """Make the instances of a mapped task, in the place of its placeholder.

    Every index gets a row at once, since the rows are all that records the size.
    """
    name = node.spec.task_id
    whole = run.tasks.get(name)
    if whole is not None and not whole.row.is_surplus:
        whole.node = None
        whole.ticket = None
        run.held.pop(whole, None)
        if whole.row.try_number:  # it ran before an edit mapped it, and its tries stay on record
            whole.row.mark_surplus()
            changes.tasks[whole] = whole.row
        else:
            del run.tasks[name]
            changes.tasks.pop(whole, None)
            changes.replaced.append((run.row.key, name))
    instances: list[TaskInstance] = []
    for index in range(size):
        is_new = (name, index) not in run.tasks
        task = _instance(run, node, index)
        instances.append(task)
        if is_new or task.row.is_surplus:
            task.row.set_state(None, None)
            changes.tasks[task] = task.row
    return instances


def _instance(run: Run, node: Node, index: int) -> TaskInstance:
    """Find or make an instance, and give it a tally in which none of its siblings has finished."""
    tally = Tally(0)
    row = TaskRow(run.row.key, node.spec.task_id, index)
    for name, is_far in node.siblings:
        tally.expect(1, run.graph.nodes[name].spec.is_setup, is_far)
    task = run.tasks.setdefault(row.key, TaskInstance(row, run, node, tally))
    task.node = node
    task.tally = tally
    return task
