"""Deciding which tasks may run: trigger rules, `depends_on_past`, expansion, and what a finished task passes on."""

from abc import ABC, abstractmethod
from collections import deque

from ..model.errors import too_long
from ..model.instants import Micros
from ..model.records import SURPLUS_REASON, Ending, Outcome, TaskRow
from ..model.states import FINISHED, TaskState
from ..model.timers import Timers
from . import mapping
from .changes import Changes
from .rules import DOOM, RUN, Decision
from .state import MappedTask, Node, Past, Run, TaskInstance
from .task_queue import TaskQueue
from .tries import begin_try

# Looking a member up in its enum is slow, and these are on the path of every task.
SUCCESS = TaskState.SUCCESS
SKIPPED = TaskState.SKIPPED
REMOVED = TaskState.REMOVED
UP_FOR_RETRY = TaskState.UP_FOR_RETRY
_UNDECIDED = (None, UP_FOR_RETRY)
"""The states in which a task waits for its trigger rule."""


class Decisions(ABC):
    """The half of `Tasks` that follows the graph. It makes a task active, and hears when that has finished."""

    def __init__(self, timers: Timers, parallelism: int, max_map_length: int) -> None:
        self.timers = timers
        self.slots = TaskQueue(timers, parallelism)
        self.changes = Changes()
        self.runs_to_check: dict[Run, None] = {}
        """Runs that may have ended."""
        self._max_map_length = max_map_length
        self._undecided: deque[TaskInstance] = deque()

    @abstractmethod
    def attempt_ended(
        self, task: TaskInstance, attempt: int | None, outcome: Outcome, now: Micros
    ) -> None: ...

    @abstractmethod
    def set_state(
        self, task: TaskInstance, state: TaskState | None, reason: str | None, now: Micros
    ) -> None: ...

    def rebuild(self, run: Run) -> None:
        """Derive all of a run's state from its DAG's graph and its rows.

        This starts a new run, and serves a restart, an edit, a pause and an unpause.
        """
        nodes = run.graph.nodes
        tasks = run.tasks
        excluded = frozenset(run.row.excluded or ())
        for task in tasks.values():
            task.node = None
        if run.graph.mapped_nodes or run.mapped:
            mapping.lay_out(run, self.changes)
        known = list(tasks.values())

        # Give every task a tally in which nothing has finished.
        for task_id, node in nodes.items():
            if node.spec.mapped_by is not None:
                continue
            tally = node.blank_tally()
            task = tasks.get(task_id)
            if task is not None:
                task.node = node
                task.tally = tally
            elif task_id in excluded:
                continue
            else:
                task = TaskInstance(TaskRow(run.row.key, task_id), run, node, tally)
                tasks[task_id] = task
            if node.decide(tally):
                self._undecided.append(task)
        for mapped in run.mapped.values():
            mapping.widen(run, mapped)
            self._undecided += mapped.instances
        run.unfinished = len(tasks)
        run.active = 0
        run.held = {}

        # Count what has finished. A backfill does not wait for the tasks that it leaves out.
        if run.row.backfill is not None:
            for task_id in excluded & nodes.keys() - tasks.keys() - run.mapped.keys():
                self._tell_downstream(run, nodes[task_id], -1, SUCCESS)
        for task in known:
            self._reconsider(task)
            if task.active and task.stopping is None:
                self.slots.add(task)
        for task in [task for task in known if task.row.state in FINISHED and not task.active]:
            self._pass_on(task)
        self.runs_to_check[run] = None

    def _reconsider(self, task: TaskInstance) -> None:
        """Remove a task that has left its DAG or restore one that is back, and see whether it is active."""
        row = task.row
        self.slots.remove(task)
        task.past = Past.UNASKED
        if task.node is None:
            if row.state not in FINISHED and task.attempt is None:
                row.owes_callback = False
                self.slots.release(task)
                self._write(task, REMOVED)
        elif row.state is REMOVED:
            row.set_state(None, None)
            self.changes.tasks[task] = row
        is_ending = row.owes_callback or task.stopping is not None
        task.active = is_ending or not (row.state in _UNDECIDED or row.state in FINISHED)
        task.run.active += task.active

    def decide(self, now: Micros) -> None:
        """Apply the trigger rule of every task whose tally has changed."""
        undecided = self._undecided
        while undecided:
            task = undecided.popleft()
            node = task.node
            row = task.row
            if row.state not in _UNDECIDED or node is None or not task.run.may_start_tasks:
                continue
            if row.state is UP_FOR_RETRY:
                self._decide_retry(task, node, now)
                continue
            if node.spec.mapped_by is not None:
                decision = self._decide_mapped(task, task.run.mapped[row.task_id], now)
            else:
                decision = node.decide(task.tally)
            if decision is None or task.active:
                continue
            if node.spec.depends_on_past and self._awaits_past(task, node, decision):
                continue
            if decision is not RUN:
                self._conclude(task, decision, now)
            elif node.spec.executor is None or (task.run.backfill and task.run.backfill.mark_success):
                begin_try(row, self.changes, now)
                self._conclude(task, SUCCESS, now)
            else:
                self._activate(task)

    def _decide_retry(self, task: TaskInstance, node: Node, now: Micros) -> None:
        """Apply the trigger rule again before a retry, since the task's upstream may have been cleared."""
        if task.active:
            return
        mapped = task.run.mapped.get(task.row.task_id)
        if mapped is None:
            decision = node.decide(task.tally)
        elif mapped.is_expanded:
            decision = mapping.decide(mapped, task)
        else:  # It began before an edit mapped it.
            decision = RUN
        if decision is RUN:
            self._activate(task)
        elif decision is not None:
            self._conclude(task, decision, now)

    def _decide_mapped(self, task: TaskInstance, mapped: MappedTask, now: Micros) -> Decision:
        """Decide for an instance of a mapped task, after checking that the task still has the right size."""
        if not mapped.is_expanded:
            return self._decide_placeholder(task, mapped, now)
        run = task.run
        if mapped.is_stale and mapping.sources_have_ended(run, mapped.node):
            mapped.is_stale = False
            size = mapping.measure(run, mapped.node)
            if size is not None and size != len(mapped.instances):
                self._resize(run, mapped.node, size, now)
                return None
        return mapping.decide(mapped, task)

    def _decide_placeholder(self, task: TaskInstance, mapped: MappedTask, now: Micros) -> Decision:
        """Expand a mapped task once it may run and its size is known, or say how it ends instead."""
        run = task.run
        decision = mapping.decide_whole(run, mapped, task)
        if decision is not RUN:
            return decision
        size = mapping.group_size(run, mapped.node)
        if size is None:
            if not mapping.sources_have_ended(run, mapped.node):
                return None
            size = mapping.measure(run, mapped.node)
        if not size:
            task.row.reason = "It has nothing to expand over."
            return DOOM if size is None else SKIPPED
        if size > self._max_map_length:
            task.active = True
            run.active += 1
            reason = f"It would expand into {size:,} instances, and {too_long(self._max_map_length)}"
            self.attempt_ended(task, None, Outcome(Ending.FATAL, reason), now)
            return None
        needs_rebuild = mapping.expand(run, mapped, size, self.changes, self._undecided)
        if needs_rebuild:
            self.rebuild(run)
        else:
            self._skip(mapping.skipped_beforehand(run, mapped), now)
        return None

    def _resize(self, run: Run, node: Node, size: int, now: Micros) -> None:
        """Give a mapped group a new size, because a source has run again or a literal was edited.

        With no instance left, its tasks start afresh.
        """
        if size > self._max_map_length:
            size = 0
        for mapped in run.mapped.values():
            if mapped.is_expanded and mapped.node.spec.mapped_by == node.spec.mapped_by:
                for task in mapped.instances[size:]:
                    self.set_state(task, None, SURPLUS_REASON, now)
                    task.row.mark_surplus()
                if size > len(mapped.instances):
                    mapping.spread(run, mapped.node, size, self.changes)
        self.rebuild(run)

    def _awaits_past(self, task: TaskInstance, node: Node, decision: TaskState) -> bool:
        """Whether `depends_on_past` holds the task back. The first time, this asks the store through `changes`."""
        mapped = task.run.mapped.get(node.spec.task_id)
        if mapped is not None:
            mapped.asker = mapped.asker or task
            task = mapped.asker
        past_matters = decision is RUN or (decision is SKIPPED and node.spec.wait_before_skipping)
        if task.past is Past.MET or not past_matters:
            return False
        if task.past is Past.UNASKED:
            task.past = Past.ASKED
            task.run.held[task] = None
            self.changes.questions.append(task)
        return True

    def past_is(self, task: TaskInstance, met: bool) -> None:
        """Take the answer to one of the `questions`: whether the task's previous run lets it go."""
        run = task.run
        if task not in run.held:
            return
        task.past = Past.MET if met else Past.BLOCKED
        if met:
            del run.held[task]
            mapped = run.mapped.get(task.row.task_id)
            self._undecided += [task] if mapped is None else mapped.instances
        self.runs_to_check[run] = None

    def _write(self, task: TaskInstance, state: TaskState | None) -> None:
        task.row.state = state
        self.changes.tasks[task] = task.row

    def _activate(self, task: TaskInstance) -> None:
        task.active = True
        task.run.active += 1
        self.slots.add(task)

    def _deactivate(self, task: TaskInstance) -> None:
        run = task.run
        run.active -= task.active
        task.active = False
        if not run.active:
            self.runs_to_check[run] = None

    def _conclude(self, task: TaskInstance, state: TaskState, now: Micros | None) -> None:
        """Finish a task without an attempt."""
        row = task.row
        run = task.run
        if row.state is not UP_FOR_RETRY:  # Otherwise its last try keeps its times.
            row.started_at = now
            row.ended_at = now
        row.due_at = None
        if task in run.held:
            del run.held[task]
            mapped = run.mapped.get(row.task_id)
            if mapped is not None:  # Another instance must ask about the past in its place.
                mapped.asker = None
                self._undecided += mapped.instances
        self._write(task, state)
        self._pass_on(task)

    def _pass_on(self, task: TaskInstance) -> None:
        """Tell the run and the tasks downstream that this one has finished."""
        run = task.run
        node = task.node
        row = task.row
        run.unfinished -= 1
        self._deactivate(task)
        if node is None:
            return
        if node.spec.mapped_by is not None:
            run.mapped[row.task_id].unfinished -= 1
        self._tell_downstream(run, node, row.map_index, row.state)
        if row.skips:
            self._skip(mapping.skipped_by(task), row.ended_at)

    def _tell_downstream(
        self, run: Run, node: Node, index: int, state: TaskState | None, by: int = 1
    ) -> None:
        """Count a finished instance in the tallies of the tasks that wait for it, or with `by=-1` take that back."""
        tasks = run.tasks
        if node.followers or node.feeds:
            mapping.tell(run, node, index, state, by, self._undecided)
        for task_id in node.children:
            if (child := tasks.get(task_id)) is not None:
                child.tally.count(state, node.spec.is_setup, by)
                self._undecided.append(child)
        for task_id in node.guarded:
            if (child := tasks.get(task_id)) is not None:
                child.tally.count_far(state, by)
                self._undecided.append(child)

    def _skip(self, ruled_out: list[TaskInstance], now: Micros | None) -> None:
        for task in ruled_out:
            if task.row.state is None:
                self.slots.remove(task)
                self._conclude(task, SKIPPED, now)

    def _skip_late(self, branch: TaskInstance) -> None:
        """Skip the tasks that a branch rules out, though a failure reached them first or they await a retry."""
        for child in mapping.skipped_by(branch):
            row = child.row
            if row.state is UP_FOR_RETRY and not row.owes_callback:
                self.slots.remove(child)
                self._conclude(child, SKIPPED, None)
            elif row.state is DOOM and child.node is not None:
                self._skip_doomed(child, child.node)

    def _skip_doomed(self, task: TaskInstance, node: Node) -> None:
        """Count the task as skipped instead. Those after it that were only waiting to start are decided again."""
        self._write(task, SKIPPED)
        self._tell_downstream(task.run, node, task.row.map_index, DOOM, by=-1)
        self._tell_downstream(task.run, node, task.row.map_index, SKIPPED)
        for name in node.downstream:
            for child in mapping.relevant(task, name):
                if child.active and child.row.state in _UNDECIDED and not child.row.owes_callback:
                    self.slots.remove(child)
                    self._deactivate(child)
                    self._undecided.append(child)
