"""The life of task instances: from their trigger rule, through their tries, to what lies downstream."""

from collections import deque
from functools import partial
from itertools import count

from ..model.errors import too_long
from ..model.instants import Micros
from ..model.records import SURPLUS, Ending, Outcome, TaskKey, TaskRow
from ..model.specs import DEFAULT_POOL
from ..model.states import FINISHED, Executor, TaskState
from ..model.timers import Timers
from . import mapping
from .changes import CallBack, Changes, Start, Stop
from .retries import retry_delay
from .rules import DOOM, RUN, Decision
from .slots import UNLIMITED, Limit, LimitKind, Needs, Slots
from .state import MappedTask, Node, Past, Run, TaskInstance

SCHEDULED, RUNNING, SUCCESS = TaskState.SCHEDULED, TaskState.RUNNING, TaskState.SUCCESS
FAILED, SKIPPED, REMOVED = TaskState.FAILED, TaskState.SKIPPED, TaskState.REMOVED
UP_FOR_RETRY, UP_FOR_RESCHEDULE = TaskState.UP_FOR_RETRY, TaskState.UP_FOR_RESCHEDULE
_DASK = Executor.DASK
DEFERRED = TaskState.DEFERRED
_UNDECIDED = (None, UP_FOR_RETRY)
"""The states in which a task needs the leave of its trigger rule."""
_STATE_AFTER = {
    Ending.SUCCESS: SUCCESS,
    Ending.SKIPPED: SKIPPED,
    Ending.FAILED: FAILED,
    Ending.FATAL: FAILED,
    Ending.RESCHEDULED: UP_FOR_RESCHEDULE,
    Ending.DEFERRED: TaskState.DEFERRED,
    Ending.RESUMED: SCHEDULED,
    Ending.WITHDRAWN: SCHEDULED,
}


class Tasks:
    """The public methods are the events. Each takes effect in `changes`, at the latest by `decide` and `start`."""

    def __init__(self, timers: Timers, parallelism: int, max_map_length: int) -> None:
        self.timers, self._max_map_length = timers, max_map_length
        self.slots = Slots[TaskInstance](parallelism)
        self.pools = {DEFAULT_POOL: Limit(LimitKind.POOL, UNLIMITED, name=DEFAULT_POOL)}
        self.changes = Changes()
        self.runs_to_check: dict[Run, None] = {}
        """Runs that may have ended."""
        self.lingering: dict[tuple[int, TaskKey], TaskInstance] = {}
        """Tasks whose stopped code may still be running. A run that is cleared after its end must still wait for it."""
        self._undecided: deque[TaskInstance] = deque()
        self._deferred: list[TaskInstance] = []
        self._attempt_ids = count(1)

    def pool(self, name: str) -> Limit:
        """A pool that does not exist has no slots, so its tasks wait until it is created."""
        if name not in self.pools:
            self.pools[name] = Limit(LimitKind.POOL, 0, name=name, holds_waiters=True)
        return self.pools[name]

    def rebuild(self, run: Run) -> None:
        """Derive all of a run's state from its DAG's graph and its rows.

        This starts a new run, and serves a restart, an edit, a pause and an unpause.
        """
        row, nodes, tasks = run.row, run.dag.nodes, run.tasks
        excluded = frozenset(row.excluded or ())
        for task in tasks.values():
            task.node = None
        if run.dag.mapped_nodes or run.mapped:
            mapping.lay_out(run, self.changes)
        known = list(tasks.values())
        for task_id, node in nodes.items():
            if node.spec.mapped_by is not None:
                continue
            tally = node.blank_tally()
            if (task := tasks.get(task_id)) is not None:
                task.node, task.tally = node, tally
            elif task_id in excluded:
                continue
            else:
                task = tasks[task_id] = TaskInstance(TaskRow(row.key, task_id), run, node, tally)
            if node.decide(tally):
                self._undecided.append(task)
        for mapped in run.mapped.values():
            mapping.widen(run, mapped)
            self._undecided += mapped.instances
        run.unfinished, run.active, run.held = len(tasks), 0, {}
        if row.backfill is not None:  # it does not wait for the tasks that it leaves out
            for task_id in excluded & nodes.keys() - tasks.keys() - run.mapped.keys():
                self._tell_downstream(run, nodes[task_id], -1, SUCCESS)
        for task in known:
            self._reconsider(task)
            if task.active:
                self._arm(task)
        for task in [task for task in known if task.row.state in FINISHED and not task.active]:
            self._pass_on(task)
        self.runs_to_check[run] = None

    def _reconsider(self, task: TaskInstance) -> None:
        row = task.row
        self._dequeue(task)
        task.past = Past.UNASKED
        if task.node is None:
            if row.state not in FINISHED and task.attempt is None:
                row.owes_callback = False
                self.slots.release(task)
                self._write(task, REMOVED)
        elif row.state is REMOVED:
            row.reason = None
            self._write(task, None)
        task.active = row.owes_callback or not (row.state in _UNDECIDED or row.state in FINISHED)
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
                self._begin_try(row, now)
                self._conclude(task, SUCCESS, now)
            else:
                self._activate(task)

    def _decide_retry(self, task: TaskInstance, node: Node, now: Micros) -> None:
        """A retry needs the leave of its trigger rule again, since its upstream may have been cleared."""
        if task.active:
            return
        mapped = task.run.mapped.get(task.row.task_id)
        if mapped is None:
            decision = node.decide(task.tally)
        elif mapped.is_expanded:
            decision = mapping.decide(mapped, task)
        else:  # it began before an edit mapped it
            decision = RUN
        if decision is RUN:
            self._activate(task)
        elif decision is not None:
            self._conclude(task, decision, now)

    def _decide_mapped(self, task: TaskInstance, mapped: MappedTask, now: Micros) -> Decision:
        run, node = task.run, mapped.node
        if mapped.is_expanded:
            if mapped.is_stale and mapping.sources_have_ended(run, node):
                mapped.is_stale, size = False, mapping.measure(run, node)
                if size is not None and size != len(mapped.instances):
                    self._resize(run, node, size, now)
                    return None
            return mapping.decide(mapped, task)
        decision = mapping.decide_whole(run, mapped, task)
        if decision is not RUN:
            return decision
        if (size := mapping.group_size(run, node)) is None:
            if not mapping.sources_have_ended(run, node):
                return None
            size = mapping.measure(run, node)
        if not size:
            task.row.reason = "It has nothing to expand over."
            return DOOM if size is None else SKIPPED
        if size > self._max_map_length:
            task.active, run.active = True, run.active + 1
            reason = f"It would expand into {size:,} instances, and {too_long(self._max_map_length)}"
            self.attempt_ended(task, None, Outcome(Ending.FATAL, reason), now)
        elif mapping.expand(run, mapped, size, self.changes, self._undecided):
            self._skip(mapping.skipped_beforehand(run, mapped), now)
        else:
            self.rebuild(run)
        return None

    def _resize(self, run: Run, node: Node, size: int, now: Micros) -> None:
        """A source has run again, or a literal was edited. With no instance left, the task starts afresh."""
        size = 0 if size > self._max_map_length else size
        for mapped in run.mapped.values():
            if mapped.is_expanded and mapped.node.spec.mapped_by == node.spec.mapped_by:
                for task in mapped.instances[size:]:
                    self.set_state(task, None, SURPLUS, now)
                    task.row.state, task.row.reason = REMOVED, SURPLUS
                if size > len(mapped.instances):
                    mapping.spread(run, mapped.node, size, self.changes)
        self.rebuild(run)

    def _awaits_past(self, task: TaskInstance, node: Node, decision: TaskState) -> bool:
        if (mapped := task.run.mapped.get(node.spec.task_id)) is not None:
            task = mapped.asker = mapped.asker or task
        if task.past is Past.MET or not (
            decision is RUN or (decision is SKIPPED and node.spec.wait_before_skipping)
        ):
            return False
        if task.past is Past.UNASKED:
            task.past, task.run.held[task] = Past.ASKED, None
            self.changes.questions.append(task)
        return True

    def past_is(self, task: TaskInstance, met: bool) -> None:
        if task in task.run.held:
            task.past = Past.MET if met else Past.BLOCKED
            if met:
                del task.run.held[task]
                mapped = task.run.mapped.get(task.row.task_id)
                self._undecided += [task] if mapped is None else mapped.instances
            self.runs_to_check[task.run] = None

    def start(self, now: Micros) -> None:
        """Start every ready task that the limits have room for."""
        changes = self.changes
        for task in self.slots.grant():
            row, state = task.row, task.row.state
            if state is None or state is UP_FOR_RETRY:
                self._begin_try(row, now)
            row.due_at = now if task.node and task.node.spec.resumable else None
            row.state, row.ended_at, row.reason = RUNNING, None, None
            if task.node and task.node.spec.executor is _DASK:
                # A crash costs it no try until it has a worker, and a cluster that is down holds up no local task.
                row.state = TaskState.QUEUED
                self.slots.uncount(task)
            changes.tasks[task] = row
            self._launch(task)
        while self._deferred:  # a trigger needs no slot, and changes no row
            task = self._deferred.pop()
            if task.row.awaits_trigger and task.occupant is None and task.run.may_start_tasks:
                self._launch(task)

    def _begin_try(self, row: TaskRow, now: Micros) -> None:
        if row.try_number > row.tries_forgiven:
            self.changes.past_tries.append(row.__copy__())
        row.try_number += 1
        row.started_at, row.due_at, row.skips, row.deferral = now, None, None, None

    def _launch(self, task: TaskInstance) -> None:
        task.attempt = task.occupant = attempt = next(self._attempt_ids)
        self.changes.effects.append(Start(task, attempt, task.row.__copy__()))

    def attempt_placed(self, task: TaskInstance, now: Micros) -> None:
        """A queued attempt has a worker. A sensor or a resumed task keeps its first start."""
        if task.row.due_at is None and task.row.deferral is None:
            task.row.started_at = now
        self._write(task, RUNNING)

    def attempt_waiting(self, task: TaskInstance, attempt: int, shown: TaskState, now: Micros) -> None:
        """A sensor has begun to wait. Only one that shows as running keeps its place in a named pool."""
        if attempt != task.attempt:
            return
        self.slots.release(task, waiting=shown is RUNNING)
        if task.row.state is not shown or task.row.due_at is None:
            task.row.due_at = now
            self._write(task, shown)

    def attempt_ended(
        self,
        task: TaskInstance,
        attempt: int | None,
        outcome: Outcome,
        now: Micros,
        deferral: str | None = None,
    ) -> None:
        # A timeout can overtake a slow worker, whose late report must change nothing.
        if attempt != task.attempt:
            return
        row, node = task.row, task.node
        state = _STATE_AFTER[outcome.ending]
        task.attempt = None
        row.reason, row.skips, row.due_at, row.ended_at = outcome.reason, outcome.skips, outcome.due_at, now
        row.length, row.label = outcome.length, outcome.label
        if state is SCHEDULED and outcome.ending is Ending.WITHDRAWN:
            state, deferral = TaskState.DEFERRED if row.awaits_trigger else state, row.deferral
        row.deferral = deferral
        if state is FAILED and task.occupant is not None:
            self.lingering[row.run, row.key] = task
        if state is DEFERRED:
            row.due_at, row.ended_at = now, None
        elif state is SCHEDULED:
            row.ended_at = None
        elif (
            state is FAILED
            and node
            and outcome.ending is Ending.FAILED
            and row.try_number <= row.tries_forgiven + _retries(task.run, node)
        ):
            state = UP_FOR_RETRY
            row.due_at = outcome.due_at or now + retry_delay(node.spec, task.run.row, row.try_number)
        elif state is FAILED:
            row.due_at = None
        row.state = REMOVED if node is None and state not in FINISHED else state
        self.changes.tasks[task] = row
        if node is not None and state in node.spec.callbacks:
            row.owes_callback = True
            self.changes.effects.append(CallBack(task.run, task))
        else:
            self._settle(task)
        if state is FAILED and task.run.dag.spec.fails_fast:
            self._fail_fast(task, now)

    def _fail_fast(self, cause: TaskInstance, now: Micros) -> None:
        """What is running fails, and what is not is skipped. Only the teardowns go on."""
        reason = f"The task {cause.row.name} failed, and the DAG has fail_fast."
        for task in cause.run.tasks.values():
            if task.row.state not in FINISHED and not (task.node and task.node.spec.is_teardown):
                self.set_state(task, FAILED if task.row.state is RUNNING else SKIPPED, reason, now)
        self.rebuild(cause.run)

    def callbacks_done(self, task: TaskInstance) -> None:
        if task.row.owes_callback:
            task.row.owes_callback = False
            self.changes.tasks[task] = task.row
            self._settle(task)

    def attempt_gone(self, task: TaskInstance, attempt: int) -> None:
        """None of the attempt's code is running any more."""
        if task.occupant == attempt:
            task.occupant = None
            if self.lingering:
                self.lingering.pop((task.row.run, task.row.key), None)
            if task.active:
                self._arm(task)

    def set_state(self, task: TaskInstance, state: TaskState | None, reason: str | None, now: Micros) -> None:
        """Give a task a state from outside, or with None clear it. Its run must then be rebuilt or ended."""
        row = task.row
        if task.attempt:
            self.changes.effects.append(Stop(task.attempt, reason or "The task was cleared."))
        task.occupant = task.occupant or None  # 0 stands for an attempt of an earlier engine
        if task.occupant is not None:
            self.lingering[row.run, row.key] = task
        self._dequeue(task)
        self.slots.release(task)
        task.attempt, task.active, row.owes_callback, row.due_at, row.deferral = (
            None,
            False,
            False,
            None,
            None,
        )
        if state is None:
            if row.try_number > row.tries_forgiven:
                if row.state not in FINISHED:
                    row.state, row.reason, row.ended_at = (
                        FAILED,
                        row.reason or "The task was cleared.",
                        row.ended_at or now,
                    )
                self.changes.past_tries.append(row.__copy__())
            row.tries_forgiven = row.try_number
            row.started_at = row.ended_at = row.reason = row.skips = row.length = row.label = None
        elif state is not row.state:
            row.reason, row.ended_at = reason, row.ended_at or now
        self._write(task, state)

    def set_deferral(self, task: TaskInstance, deferral: str) -> None:
        """Replace a deferred task's trigger by the same one under another encryption key."""
        task.row.deferral = deferral
        self.changes.tasks[task] = task.row

    def free_slots(self, task: TaskInstance, attempt: int) -> None:
        """An attempt only awaits from here on, and gives up its slots."""
        if attempt == task.attempt:
            self.slots.release(task)

    def _write(self, task: TaskInstance, state: TaskState | None) -> None:
        task.row.state = state
        self.changes.tasks[task] = task.row

    def _settle(self, task: TaskInstance) -> None:
        self.slots.release(task)
        if task.row.state in FINISHED:
            self._pass_on(task)
            if task.row.skips:
                self._skip_late(task)
        elif task.row.state is UP_FOR_RETRY:
            self._deactivate(task)
            self._undecided.append(task)
        else:
            self._arm(task)

    def _skip_late(self, branch: TaskInstance) -> None:
        """Skip the tasks that a branch rules out, though a failure reached them first or they await a retry."""
        for child in mapping.skipped_by(branch):
            row = child.row
            if row.state is UP_FOR_RETRY and not row.owes_callback:
                self._dequeue(child)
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
                    self._dequeue(child)
                    self._deactivate(child)
                    self._undecided.append(child)

    def _activate(self, task: TaskInstance) -> None:
        task.active = True
        task.run.active += 1
        self._arm(task)

    def _deactivate(self, task: TaskInstance) -> None:
        run = task.run
        run.active -= task.active
        task.active = False
        if not run.active:
            self.runs_to_check[run] = None

    def _conclude(self, task: TaskInstance, state: TaskState, now: Micros | None) -> None:
        if task.row.state is not UP_FOR_RETRY:  # or else its last try keeps its times
            task.row.started_at = task.row.ended_at = now
        task.row.due_at = None
        if task in task.run.held:
            del task.run.held[task]
            if (mapped := task.run.mapped.get(task.row.task_id)) is not None:  # another must ask in its place
                mapped.asker = None
                self._undecided += mapped.instances
        self._write(task, state)
        self._pass_on(task)

    def _pass_on(self, task: TaskInstance) -> None:
        """Tell the run and the tasks downstream that this one has finished."""
        run, node, row = task.run, task.node, task.row
        run.unfinished -= 1
        self._deactivate(task)
        if node is None:
            return
        if node.spec.mapped_by is not None:
            run.mapped[row.task_id].unfinished -= 1
        self._tell_downstream(run, node, row.map_index, row.state)
        if row.skips:
            self._skip(mapping.skipped_by(task), row.ended_at)

    def _skip(self, ruled_out: list[TaskInstance], now: Micros | None) -> None:
        for task in ruled_out:
            if task.row.state is None:
                self._dequeue(task)
                self._conclude(task, SKIPPED, now)

    def _tell_downstream(
        self, run: Run, node: Node, index: int, state: TaskState | None, by: int = 1
    ) -> None:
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

    def _arm(self, task: TaskInstance) -> None:
        """Queue an active task that is between attempts, now or when its time comes."""
        row = task.row
        if task.occupant is not None or row.owes_callback or task.timer or task.ticket:
            return
        if row.due_at is None or row.awaits_trigger:
            self._enqueue(task)
        else:
            task.timer = self.timers.add(row.due_at, partial(self._enqueue, task))

    def _enqueue(self, task: TaskInstance) -> None:
        task.timer = None
        run, node = task.run, task.node
        if task.row.awaits_trigger:
            self._deferred.append(task)
        elif node is not None and run.may_start_tasks:
            priority = node.spec.priority
            if by_try := node.spec.priorities:
                priority = by_try[min(task.row.try_number, len(by_try) - 1)]
            self.slots.enqueue(task, priority, run.turn, self._needs(run, node))

    def _dequeue(self, task: TaskInstance) -> None:
        self.timers.cancel(task.timer)
        task.timer = task.ticket = task.blocked_by = None

    def _needs(self, run: Run, node: Node) -> Needs:
        needs = (run.limits.get(None) or run.dag.limit).one_slot + node.needs
        if run.backfill is not None and run.backfill.pool is not None:
            needs = (needs[0], (self.pool(run.backfill.pool), node.spec.pool_slots), *needs[2:])
        if (size := node.spec.max_per_run) is not None:
            limit = Limit(LimitKind.PER_RUN, size, holds_waiters=True)
            needs += run.limits.setdefault(node.spec.task_id, limit).one_slot
        return needs


def _retries(run: Run, node: Node) -> int:
    return 0 if run.backfill and run.backfill.disable_retry else node.spec.retries
