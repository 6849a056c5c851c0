"""The attempts of task instances: starting them, taking their outcomes, and stopping them from outside."""

from functools import partial
from itertools import count

from ..model.instants import Micros
from ..model.records import Outcome, TaskKey
from ..model.states import FAILED_BY_CANCEL, FINISHED, QUEUEING, TaskState
from ..model.timers import Timers
from .changes import CallBack, Start, Stop, TakeUp
from .decisions import REMOVED, SKIPPED, UP_FOR_RETRY, Decisions
from .slots import Limit
from .state import INHERITED_ATTEMPT, PokeTurn, Run, Stopping, TaskInstance
from .tries import CLEARED, begin_try, clear, follow_version, record_outcome

# Looking a member up in its enum is slow, and these are on the path of every task.
RUNNING = TaskState.RUNNING
FAILED = TaskState.FAILED


class Tasks(Decisions):
    """The public methods are the events. Each takes effect in `changes`, at the latest by `decide` and `start`."""

    def __init__(self, timers: Timers, parallelism: int, max_map_length: int) -> None:
        super().__init__(timers, parallelism, max_map_length)
        self.lingering: dict[tuple[int, TaskKey], TaskInstance] = {}
        """Tasks whose stopped code may still be running. A run that is cleared after its end must still wait for it."""
        self.leader: int | None = None
        """The key of the engine that starts the attempts."""
        self._attempt_ids = count(1)

    @property
    def pools(self) -> dict[str, Limit]:
        return self.slots.pools

    def pool(self, name: str) -> Limit:
        return self.slots.pool(name)

    def start(self, now: Micros) -> None:
        """Start every ready task that the limits have room for, and the trigger of every task that has deferred."""
        changes = self.changes
        for task in self.slots.grant(now):
            if isinstance(task, PokeTurn):
                self._give_turn(task)
                continue
            row = task.row
            node = task.node
            if row.state is None or row.state is UP_FOR_RETRY:
                begin_try(row, changes, now)
            row.state = RUNNING
            row.leader = self.leader
            row.version = task.run.graph.version
            if row.version != task.run.row.version:
                follow_version(task.run, changes)
            row.due_at = now if node and node.spec.resumable else None
            row.ended_at = None
            row.reason = None
            row.timed_out = False
            if node and node.spec.executor in QUEUEING:
                # A crash costs it no try until it has a worker, and a cluster that is down holds up no local task.
                row.state = TaskState.QUEUED
                self.slots.uncount(task)
            changes.tasks[task] = row
            self._launch(task)
        deferred = self.slots.deferred
        while deferred:
            task = deferred.pop()
            if task.row.awaits_trigger and task.occupant is None and task.run.may_start_tasks:
                self._launch(task)

    def _give_turn(self, turn: PokeTurn) -> None:
        task = turn.task
        if task.attempt != turn.attempt:
            self.slots.release(turn)
            return
        self.slots.uncount(turn)
        task.held += tuple(need for need in turn.held if need[1])
        self.changes.effects.append(turn)

    def _launch(self, task: TaskInstance) -> None:
        attempt = next(self._attempt_ids)
        task.attempt = attempt
        task.occupant = attempt
        self.changes.effects.append(Start(task, attempt, task.row.__copy__()))

    def take_up(self, task: TaskInstance) -> None:
        """Give a task that an earlier engine left running an attempt, with its slots, even if that overfills them."""
        self.slots.seat(task)
        if task.node and task.node.spec.executor in QUEUEING:
            self.slots.uncount(task)
        attempt = next(self._attempt_ids)
        task.attempt = attempt
        task.occupant = attempt
        self.changes.effects.append(TakeUp(task, attempt, task.row.__copy__()))

    def attempt_reloaded(self, task: TaskInstance, attempt: int) -> None:
        """An attempt's file has changed between its grant and its launch, so it runs the newer version."""
        if attempt == task.attempt:
            task.row.version = task.run.graph.version
            self.changes.tasks[task] = task.row
            follow_version(task.run, self.changes)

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

    def free_slots(self, task: TaskInstance, attempt: int) -> None:
        """An attempt only awaits from here on, and gives up its slots."""
        if attempt == task.attempt:
            self.slots.release(task)

    def attempt_ended(
        self,
        task: TaskInstance,
        attempt: int | None,
        outcome: Outcome,
        now: Micros,
        deferral: str | None = None,
    ) -> None:
        """An attempt has an outcome. `deferral` is the outcome's own, encrypted."""
        # A timeout can overtake a slow worker, whose late report must change nothing.
        if attempt != task.attempt:
            return
        row = task.row
        node = task.node
        task.attempt = None
        state = record_outcome(task, outcome, deferral, now)
        if task.occupant is not None and (state is FAILED or state is UP_FOR_RETRY):
            self.lingering[row.run, row.key] = task
        row.state = REMOVED if node is None and state not in FINISHED else state
        self.changes.tasks[task] = row
        if node is not None and state in node.spec.callbacks:
            row.owes_callback = True
            self.changes.effects.append(CallBack(task.run, task))
        else:
            self._settle(task)
        if state is FAILED and task.run.graph.spec.fails_fast:
            self._fail_fast(task, now)

    def input_given(self, task: TaskInstance) -> None:
        """An answer or a signal has come for a task. If it is waiting for that, it goes on."""
        if task.row.state is not TaskState.AWAITING_INPUT:
            return
        self.slots.remove(task)
        task.row.due_at = None
        self._write(task, TaskState.SCHEDULED)
        if task.active:
            self.slots.add(task)

    def poke_now(self, task: TaskInstance, now: Micros) -> None:
        """Bring the next poke of a rescheduled sensor forward."""
        if task.ticket is None:
            self.slots.remove(task)
            task.row.due_at = now
            self.changes.tasks[task] = task.row
            if task.active:
                self.slots.add(task)

    def cancel(self, run: Run, tasks: list[TaskInstance], now: Micros, patience: Micros) -> None:
        """Fail these tasks of a run for good.

        Their callbacks and the tasks after them wait until all their code has ended, but no longer than `patience`.
        """
        stopping = Stopping(tasks, set())
        for task in tasks:
            row = task.row
            has_begun = row.state is not None
            self.set_state(task, FAILED, FAILED_BY_CANCEL, now)
            row.owes_callback = has_begun and task.node is not None and FAILED in task.node.spec.callbacks
            task.stopping = stopping
            if task.occupant is not None:
                stopping.running.add(task)
        self.rebuild(run)
        if stopping.running:
            stopping.timer = self.timers.add(now + patience, partial(self._stopped, stopping))
        else:
            self._stopped(stopping)

    def _stopped(self, stopping: Stopping) -> None:
        self.timers.cancel(stopping.timer)
        for task in stopping.tasks:
            if task.stopping is not stopping:  # It has been cleared or marked since.
                continue
            task.stopping = None
            if task.row.owes_callback:
                self.changes.effects.append(CallBack(task.run, task))
            else:
                self._settle(task)

    def callbacks_done(self, task: TaskInstance) -> None:
        """The callbacks that a task owed have run. Those that a cancel has brought about since are still to come."""
        if task.row.owes_callback and task.stopping is None:
            task.row.owes_callback = False
            self.changes.tasks[task] = task.row
            self._settle(task)

    def attempt_gone(self, task: TaskInstance, attempt: int) -> None:
        """None of the attempt's code is running any more."""
        if task.occupant != attempt:
            return
        task.occupant = None
        if self.lingering:
            self.lingering.pop((task.row.run, task.row.key), None)
        if task.stopping is not None:
            task.stopping.running.discard(task)
            if not task.stopping.running:
                self._stopped(task.stopping)
        elif task.active:
            self.slots.add(task)

    def set_state(self, task: TaskInstance, state: TaskState | None, reason: str | None, now: Micros) -> None:
        """Give a task a state from outside, or with None clear it. Its run must then be rebuilt or ended."""
        row = task.row
        if task.attempt is not None and task.attempt != INHERITED_ATTEMPT:
            self.changes.effects.append(Stop(task.attempt, reason or CLEARED))
        if task.occupant == INHERITED_ATTEMPT:
            task.occupant = None
        if task.occupant is not None:
            self.lingering[row.run, row.key] = task
        self.slots.remove(task)
        self.slots.release(task)
        task.stopping = None
        task.attempt = None  # From here on, a late report from the stopped attempt is ignored.
        task.active = False
        row.owes_callback = False
        row.stop_waiting()
        if state is None:
            clear(row, self.changes, now)
        elif state is not row.state:
            row.set_state(state, reason)
            row.ended_at = row.ended_at or now
        self.changes.tasks[task] = row

    def set_deferral(self, task: TaskInstance, deferral: str) -> None:
        """Replace a deferred task's trigger by the same one under another encryption key."""
        task.row.deferral = deferral
        self.changes.tasks[task] = task.row

    def _settle(self, task: TaskInstance) -> None:
        """Move a task on once its attempt and its callbacks are over."""
        self.slots.release(task)
        if task.row.state in FINISHED:
            self._pass_on(task)
            if task.row.skips:
                self._skip_late(task)
        elif task.row.state is UP_FOR_RETRY:
            self._deactivate(task)
            self._undecided.append(task)
        else:
            self.slots.add(task)

    def _fail_fast(self, cause: TaskInstance, now: Micros) -> None:
        """Fail the run's tasks that are running, and skip those that are not. Only the teardowns go on."""
        reason = f"The task {cause.row.name} failed, and the DAG has fail_fast."
        for task in cause.run.tasks.values():
            is_teardown = task.node is not None and task.node.spec.is_teardown
            if task.row.state not in FINISHED and not is_teardown:
                state = FAILED if task.row.state is RUNNING else SKIPPED
                self.set_state(task, state, reason, now)
        self.rebuild(cause.run)
