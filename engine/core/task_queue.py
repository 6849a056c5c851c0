"""Where an active task waits between attempts: for its time to come, and then for its slots."""

from functools import partial
from itertools import count

from ..model.specs import DEFAULT_POOL
from ..model.states import TaskState
from ..model.timers import Timers
from .slots import UNLIMITED, Limit, LimitKind, Needs, Slots
from .state import Node, PokeTurn, Run, TaskInstance

_AWAITING_INPUT = TaskState.AWAITING_INPUT  # On Python 3.11 each use of a member is a call.
_UP_FOR_RESCHEDULE = TaskState.UP_FOR_RESCHEDULE


class TaskQueue(Slots[TaskInstance | PokeTurn]):
    def __init__(self, timers: Timers, parallelism: int) -> None:
        super().__init__(timers, parallelism)
        self.turns = count()
        """Numbers the runs as they begin. A further poke draws one too, and so goes to the back of the queue."""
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
        self.occupy(task, () if task.node is None else self._needs(task.run, task.node))

    def leave_pool(self, task: TaskInstance) -> None:
        """Give back a waiting sensor's slots in its pool, unless it is Airflow's, which keeps them."""
        if task.run.dag.spec.dialect.airflow is None:
            own = tuple(need for need in task.held if need[0].kind is not LimitKind.POOL)
            task.held = tuple(need for need in task.held if need[0].kind is LimitKind.POOL)
            self.release(task)
            task.held = own

    def ask_turn(self, task: TaskInstance, attempt: int) -> PokeTurn | None:
        """Queue a waiting sensor's next poke in its pool. None means that it need not wait."""
        node = task.node
        if node is None:
            return None
        pool, amount = self._shared_needs(task.run, node)[0]
        if not pool.holds_waiters or task.run.dag.spec.dialect.airflow is not None:
            amount = 0
        if not amount and pool.pace is None:
            return None
        turn = PokeTurn(task, attempt)
        # With its task's own priority, it could keep the pokes of other DAGs out for ever.
        self.enqueue(turn, min(node.spec.priority, 1), next(self.turns), ((pool, amount),))
        return turn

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
            turn = next(self.turns) if task.row.state is _UP_FOR_RESCHEDULE else run.turn
            self.enqueue(task, priority, turn, self._needs(run, node))

    def _needs(self, run: Run, node: Node) -> Needs:
        """The slots that a task takes in this run: `max_active_tasks`, its pool, and then its own limits."""
        max_active_tasks = run.limits.get(None) or run.dag.limit
        shared = node.needs if run.backfill is None else self._shared_needs(run, node)
        needs = max_active_tasks.one_slot + shared
        if node.spec.max_per_run is not None:
            limit = Limit(LimitKind.PER_RUN, node.spec.max_per_run, holds_waiters=True)
            needs += run.limits.setdefault(node.spec.task_id, limit).one_slot
        return needs

    def _shared_needs(self, run: Run, node: Node) -> Needs:
        """The task's slots in its pool, or in that of its backfill, and then in its limit for the whole DAG."""
        if run.backfill is None or run.backfill.pool is None:
            return node.needs
        return ((self.pool(run.backfill.pool), node.spec.pool_slots), *node.needs[1:])
