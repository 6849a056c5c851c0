"""Where an active task waits between attempts: for its time to come, and then for its slots."""

from functools import partial

from ..model.specs import DEFAULT_POOL
from ..model.states import TaskState
from ..model.timers import Timers
from .slots import UNLIMITED, Limit, LimitKind, Needs, Slots
from .state import Node, Run, TaskInstance

_AWAITING_INPUT = TaskState.AWAITING_INPUT  # On Python 3.11 each use of a member is a call.


class TaskQueue(Slots[TaskInstance]):
    def __init__(self, timers: Timers, parallelism: int) -> None:
        super().__init__(parallelism)
        self._timers = timers
        self.pools = {DEFAULT_POOL: Limit(LimitKind.POOL, UNLIMITED, name=DEFAULT_POOL)}
        self.deferred: list[TaskInstance] = []
        """Tasks whose trigger is to be started. A trigger needs no slot."""

    def pool(self, name: str) -> Limit:
        """Find a pool. One that does not exist has no slots, so its tasks wait until it is created."""
        if name not in self.pools:
            self.pools[name] = Limit(LimitKind.POOL, 0, name=name, holds_waiters=True)
        return self.pools[name]

    def add(self, task: TaskInstance) -> None:
        """Queue an active task, now or when its time comes. One that is busy or queued already is left alone."""
        row = task.row
        if task.occupant is not None or row.owes_callback or task.timer or task.ticket:
            return
        if row.due_at is not None and not row.awaits_trigger:
            task.timer = self._timers.add(row.due_at, partial(self._add_now, task))
        elif row.state is not _AWAITING_INPUT:  # With no timeout, only `input_given` ends that wait.
            self._add_now(task)

    def remove(self, task: TaskInstance) -> None:
        self._timers.cancel(task.timer)
        task.timer = None
        task.ticket = None
        task.blocked_by = None

    def seat(self, task: TaskInstance) -> None:
        """Give a task that is running already its slots, whether or not they are free."""
        self.remove(task)
        task.held = () if task.node is None else self._needs(task.run, task.node)
        task.is_counted = True
        self.running += 1
        for limit, amount in task.held:
            limit.used += amount

    def _add_now(self, task: TaskInstance) -> None:
        task.timer = None
        run = task.run
        node = task.node
        if task.row.awaits_trigger:
            self.deferred.append(task)
        elif node is not None and run.may_start_tasks:
            priority = node.spec.priority
            if by_try := node.spec.priorities:
                priority = by_try[min(task.row.try_number, len(by_try) - 1)]
            self.enqueue(task, priority, run.turn, self._needs(run, node))

    def _needs(self, run: Run, node: Node) -> Needs:
        """The slots that a task takes in this run: `max_active_tasks`, its pool, and then its own limits."""
        max_active_tasks = run.limits.get(None) or run.dag.limit
        shared = node.needs
        if run.backfill is not None and run.backfill.pool is not None:
            pool = self.pool(run.backfill.pool)
            shared = ((pool, node.spec.pool_slots), *shared[1:])
        needs = max_active_tasks.one_slot + shared
        if node.spec.max_per_run is not None:
            limit = Limit(LimitKind.PER_RUN, node.spec.max_per_run, holds_waiters=True)
            needs += run.limits.setdefault(node.spec.task_id, limit).one_slot
        return needs
