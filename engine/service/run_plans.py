"""What a clear or a mark does to one run. The same plan is shown as the preview, and carried out.

A run that has ended is taken up with the DAG as it is today, at its own `version=` if that is kept. So a plan also
decides about the tasks that the run has never had: those that were asked for or are needed join it and are listed,
and the others are left out.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from ..core.runs import state_in_marked_run, tasks_outside_their_dates
from ..core.state import Node
from ..model.records import RunRow, TaskKey, TaskRow, split_key
from ..model.states import FAILURES, FINISHED, RunState, TaskState
from ..model.views import TaskRef
from ..runtime.edits import RunEdit, graph_of
from ..runtime.runtime import Runtime

_Change = tuple[TaskRow, TaskState | None]
"""A task instance, and the state that it is given. With None, it is to run."""


@dataclass
class RunPlan:
    listed: list[TaskRef]
    states: dict[TaskKey, TaskState | None] = field(default_factory=dict[TaskKey, TaskState | None])
    """The states to write. A task that is blank needs no clearing."""
    reason: str | None = None
    excluded: list[str] | None = None
    ends_as: RunState | None = None
    ends_now: bool = False

    def carry_out(self, edit: RunEdit) -> None:
        if self.ends_as is not None and self.ends_now:
            edit.set_course(self.excluded, None)
            edit.mark(self.ends_as)
        elif self.listed:
            edit.set_course(self.excluded, self.ends_as)
            edit.set_states(self.states, self.reason)


class RunPlanner:
    """Makes plans for a run as it stands in an edit."""

    def __init__(self, runtime: Runtime, edit: RunEdit, stored: RunRow) -> None:
        active = edit.active
        self._row = stored if active is None else active.row
        self._has_ended = active is None
        self._runtime = runtime
        self._entry = runtime.catalog.entries[stored.dag_id]
        self._nodes = graph_of(runtime.driver, self._entry.dag, stored).nodes
        self._rows = [row for row in edit.tasks if not row.is_surplus]
        self._tasks = _in_use(self._rows, self._nodes)
        """The instances that the run has of the DAG's tasks, whether they have begun or not."""
        without_row = self._nodes.keys() - {row.task_id for row in self._tasks}
        self._barred = self._never_part(without_row)
        self._absent = without_row
        """The DAG's tasks that are no part of the run so far."""
        if active is not None:
            self._absent = without_row.intersection(self._row.excluded or ()) | self._barred
            unwritten = [self._blank(name) for name in without_row - self._absent]
            self._tasks += unwritten
            self._rows += unwritten

    def clear(self, wanted: Collection[TaskKey] | None, only: Collection[TaskState]) -> RunPlan:
        """Plan to run tasks again: those that are `wanted`, or all, and if states are given `only` those in them."""
        chosen = [row for row in self._tasks if _is_among(row, wanted) and (not only or row.state in only)]
        if not only:
            chosen += self._joining(None if wanted is None else {split_key(key)[0] for key in wanted})
        return self._plan([(row, None) for row in chosen], None)

    def mark_tasks(self, names: Collection[TaskKey], state: TaskState, after: Collection[TaskKey]) -> RunPlan:
        """Plan to mark tasks. Unless they are marked failed, the failed ones that come `after` them run again."""
        chosen = [row for row in self._tasks if _is_among(row, names) and row.state is not state]
        changes: list[_Change] = [(row, state) for row in (*chosen, *self._joining(names))]
        if changes and state is not TaskState.FAILED:
            failed = (row for row in self._tasks if row.state in FAILURES and not _is_among(row, names))
            changes += [(row, None) for row in failed if _is_among(row, after)]
        return self._plan(changes, f"The task was marked {state}.")

    def mark_run(self, state: RunState) -> RunPlan:
        """Plan to end the run. As in Airflow, its teardowns still run, and it ends after them."""
        teardowns = self._teardowns_due(state)
        spared = {row.key for row in teardowns}
        changes: list[_Change] = [
            (row, becomes)
            for row in self._rows
            if row.key not in spared and (becomes := state_in_marked_run(row.state, state)) is not row.state
        ]
        return RunPlan(
            listed=self._listed([*changes, *((row, None) for row in teardowns)]),
            states={row.key: becomes for row, becomes in changes},
            reason=f"The run was marked {state}.",
            excluded=sorted(self._absent) or None,
            ends_as=state,
            ends_now=not teardowns,
        )

    def _plan(self, changes: list[_Change], reason: str | None) -> RunPlan:
        """Complete a plan with all else that these changes set going."""
        if not changes:
            return RunPlan([])
        states = {row.key: becomes for row, becomes in changes if becomes or not _is_blank(row)}
        if self._has_ended:
            changed = {row.key for row, _ in changes}
            changes += [(row, None) for row in self._tasks if row.key not in changed and _is_left(row)]
        changes += [(row, None) for row in self._gained_with(_to_run(changes))]
        to_run = _to_run(changes)
        absent = self._absent - {row.task_id for row, _ in changes}
        needed = self._needed_by(to_run, absent - self._barred)
        changes += [(self._blank(name), None) for name in needed]
        stays_marked = all(self._nodes[name].spec.is_teardown for name in to_run)
        return RunPlan(
            listed=self._listed(changes),
            states=states,
            reason=reason,
            excluded=sorted(absent - needed) or None,
            ends_as=self._row.ends_as if stays_marked else None,
        )

    def _gained_with(self, to_run: set[str]) -> list[TaskRow]:
        """Find the instances that the mapped tasks and groups of these gain, having grown since they were expanded.

        The size that a source gives is not known while that source is itself to run.
        """
        groups = {self._nodes[name].spec.mapped_by for name in to_run} - {None}
        if not groups:
            return []
        sizes = Counter(row.task_id for row in self._tasks if row.map_index >= 0)
        lengths: dict[str, int] = {}
        for row in self._tasks:
            is_counted = row.length is not None or self._nodes[row.task_id].spec.mapped_by is not None
            if is_counted and row.task_id not in to_run:
                lengths[row.task_id] = lengths.get(row.task_id, 0) + (row.length or 0)
        gained: list[TaskRow] = []
        for name, old_size in sizes.items():
            spec = self._nodes[name].spec
            size = spec.size.count(lengths.get) if spec.size and spec.mapped_by in groups else None
            if size is not None and size <= self._runtime.driver.settings.max_map_length:
                gained += [TaskRow(self._row.key, name, index) for index in range(old_size, size)]
        return gained

    def _needed_by(self, to_run: set[str], absent: set[str]) -> set[str]:
        """Find the absent tasks that these wait for, and the teardowns of the setups among them."""
        needed: set[str] = set()
        todo = list(to_run) if absent else []
        while todo:
            node = self._nodes[todo.pop()]
            new = absent.intersection(self._companions(node)) - needed
            needed |= new
            todo += new
        return needed

    def _companions(self, node: Node) -> Iterator[str]:
        spec = node.spec
        yield from spec.upstream
        yield from spec.far
        if spec.size is not None:
            yield from spec.size.sources()
        if spec.is_setup:
            yield from (name for name in node.downstream if self._nodes[name].spec.is_teardown)

    def _teardowns_due(self, state: RunState) -> list[TaskRow]:
        """Find the teardowns that are under way, or have something to tear down once the run is marked."""
        if self._has_ended or self._row.started_at is None:
            return []
        set_up = {
            row.task_id
            for row in self._tasks
            if row.state is not None and state_in_marked_run(row.state, state) is TaskState.SUCCESS
        }

        def is_due(row: TaskRow) -> bool:
            spec = self._nodes[row.task_id].spec
            if not spec.is_teardown or row.state in FINISHED:
                return False
            setups = [name for name in spec.upstream if self._nodes[name].spec.is_setup]
            return row.state is not None or not setups or not set_up.isdisjoint(setups)

        return list(filter(is_due, self._tasks))

    def _never_part(self, names: set[str]) -> set[str]:
        """Pick the tasks that no repair brings in: for their own dates, or because its backfill left them out."""
        row = self._row
        if not names:
            return set()
        if row.backfill is None:
            return names.intersection(
                tasks_outside_their_dates(self._entry.dag.spec, row.logical_date, row.run_type)
            )
        for backfill in self._runtime.driver.history.backfills(key=row.backfill):
            if backfill.spec.task_ids is not None:
                return names.difference(backfill.spec.task_ids).intersection(row.excluded or ())
        return set()

    def _joining(self, names: Collection[TaskKey] | None) -> list[TaskRow]:
        return [self._blank(name) for name in self._absent - self._barred if names is None or name in names]

    def _blank(self, task_id: str) -> TaskRow:
        return TaskRow(self._row.key, task_id)

    def _listed(self, changes: Iterable[_Change]) -> list[TaskRef]:
        run = self._row
        waits = self._entry.is_paused and not (run.is_test and not self._has_ended)
        waits = waits and not self._runtime.backfills.ignores_pause(run)
        return [
            TaskRef(run.dag_id, run.run_id, row.task_id, row.state, row.map_index, becomes, waits)
            for row, becomes in sorted(changes, key=lambda change: split_key(change[0].key))
        ]


def _in_use(rows: list[TaskRow], nodes: dict[str, Node]) -> list[TaskRow]:
    """Leave out the rows of tasks that have left the DAG, and those from before an edit mapped or unmapped one."""
    expanded = {row.task_id for row in rows if row.map_index >= 0}

    def is_in_use(row: TaskRow) -> bool:
        node = nodes.get(row.task_id)
        if node is None:
            return False
        if node.spec.mapped_by is None:
            return row.map_index < 0
        has_given_way = row.task_id in expanded and row.state in (None, TaskState.REMOVED)
        return row.map_index >= 0 or not has_given_way

    return list(filter(is_in_use, rows))


def _to_run(changes: list[_Change]) -> set[str]:
    return {row.task_id for row, becomes in changes if becomes is None}


def _is_blank(row: TaskRow) -> bool:
    """Whether a clear would change nothing. A task that is back in its DAG has no state, but may have had tries."""
    return row.state is None and row.try_number == row.tries_forgiven


def _is_left(row: TaskRow) -> bool:
    """Whether a task has yet to run. One that was removed has, now that it is back in its DAG."""
    return row.state not in FINISHED or row.state is TaskState.REMOVED


def _is_among(row: TaskRow, wanted: Collection[TaskKey] | None) -> bool:
    return wanted is None or row.task_id in wanted or row.key in wanted
