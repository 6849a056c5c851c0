"""The scheduler: DAGs and their runs. Events go in as calls; `advance` gives out the changes."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from ..model.instants import Micros
from ..model.records import BackfillSpec, Ending, Outcome, RunRow, TaskKey, TaskRow, split_key
from ..model.specs import DagSpec, TaskSpec
from ..model.states import CANCELLED, FINISHED, FORKED, RUN_ENDED, RunState, TaskState, explain_run
from ..model.timers import Timers
from .cancelling import tasks_to_fail
from .changes import CallBack, Changes, RunEnded
from .graphs import set_tasks
from .rules import Tally
from .runs import (
    has_nothing_left,
    join_line,
    next_in_line,
    state_in_marked_run,
    tasks_outside_their_dates,
    verdict,
)
from .slots import UNLIMITED, Limit, LimitKind, Needs
from .state import INHERITED_ATTEMPT, Dag, Graph, Run, TaskInstance
from .tasks import Tasks
from .tries import follow_version

CUT_OFF = "The engine stopped while this attempt was running."
INTERRUPTED_TEST = "the test was interrupted"


class Scheduler:
    def __init__(self, timers: Timers, parallelism: int, max_map_length: int = UNLIMITED) -> None:
        self.tasks = Tasks(timers, parallelism, max_map_length)
        self.dags: dict[str, Dag] = {}
        self.runs: dict[int, Run] = {}
        """The runs that are queued, running, or waiting for their callbacks."""
        self.starting = True
        """False during a graceful stop: outcomes are still recorded, but nothing new begins."""
        self.dags_with_room: dict[Dag, None] = {}
        """DAGs that may have gained room for a scheduled run."""
        self.dags_to_pause: list[Dag] = []
        """DAGs that failed too often in a row and have stopped."""
        self._admitting: dict[Dag, None] = {}
        """DAGs with a queued run that may be able to begin."""
        self._overdue: list[Run] = []

    @property
    def has_work_for_planner(self) -> bool:
        return bool(self.dags_with_room or self.dags_to_pause)

    def check_room(self, dag: Dag) -> None:
        """Have the planner see whether this DAG is due a run."""
        self.dags_with_room[dag] = None

    def take_dags_with_room(self) -> Iterable[Dag]:
        """Hand over the DAGs that may have gained room for a scheduled run."""
        if not self.dags_with_room:
            return ()
        dags = self.dags_with_room
        self.dags_with_room = {}
        return dags

    def take_dags_to_pause(self) -> Iterable[Dag]:
        """Hand over the DAGs that have stopped after too many failed runs. The caller stores their pause."""
        if not self.dags_to_pause:
            return ()
        dags = self.dags_to_pause
        self.dags_to_pause = []
        return dags

    def stop_starting(self) -> None:
        """Begin a graceful stop: outcomes are still recorded, but nothing new begins."""
        self.starting = False

    def set_conf(self, run: Run, conf: str) -> None:
        run.row.conf = conf
        self.tasks.changes.runs[run.row.key] = run.row

    def set_course(self, run: Run, excluded: list[str] | None, ends_as: RunState | None) -> None:
        """Say which tasks a run leaves out, and whether its end is decided. `set_states` must follow."""
        run.row.excluded = excluded
        if ends_as is not run.row.ends_as:
            run.row.reason = None  # It is cancelled no longer.
        run.row.ends_as = ends_as
        self.tasks.changes.runs[run.row.key] = run.row

    def discard_queued(self, key: int) -> None:
        """Forget a queued run that never began, and whose rows are being deleted. An unknown key is ignored."""
        run = self.runs.pop(key, None)
        if run is not None:
            self._stop_postponing(run)
            del run.dag.queued[key]
            self.check_room(run.dag)

    def set_spec(self, spec: DagSpec) -> Dag:
        """Add a DAG, or bring its active runs in line with an edit."""
        if spec.dag_id not in self.dags:
            self.dags[spec.dag_id] = Dag(spec)
        dag = self.dags[spec.dag_id]
        old = dag.spec
        has_new_tasks = set_tasks(dag, spec, partial(self._shared_needs, dag))
        if not has_new_tasks and (old.max_active_tasks, old.timeout) == (spec.max_active_tasks, spec.timeout):
            self._check_queue_and_room(dag)
            return dag
        self.tasks.slots.resize(dag.limit, spec.max_active_tasks)
        for run in dag.running.values():
            if run.row.state is RunState.RUNNING:
                follow_version(run, self.tasks.changes)
            if None in run.limits:
                self.tasks.slots.resize(run.limits[None], spec.max_active_tasks)
        self._rebuild_runs(dag)
        return dag

    def other_version(self, dag: Dag, spec: DagSpec) -> Graph:
        """Give a DAG a graph for a version that its new runs do not take. No run goes on with it until it is kept."""
        graph = dag.others.setdefault(spec.version, Graph(spec))
        set_tasks(graph, spec, partial(self._shared_needs, dag))
        return graph

    def keep_versions(self, dag: Dag, kept: Collection[int]) -> None:
        """Say of which other versions the code is at hand. The runs on the rest stand still."""
        if kept or any(graph.loaded for graph in dag.others.values()):
            for version, graph in dag.others.items():
                graph.loaded = version in kept
            self._rebuild_runs(dag)

    def set_gates(self, dag: Dag, *, loaded: bool, enabled: bool) -> None:
        """Say whether a DAG's code is at hand and whether it is unpaused. Without both, it starts nothing new."""
        if (dag.loaded, dag.enabled) != (loaded, enabled):
            dag.loaded = loaded
            dag.enabled = enabled
            self._rebuild_runs(dag)

    def set_pool(self, name: str, slots: int, rate: float | None = None) -> None:
        """Create or change a pool. A negative number of slots is no limit. `rate` is its starts a second."""
        pool = self.tasks.pool(name)
        self.tasks.slots.resize(pool, UNLIMITED if slots < 0 else slots)
        self.tasks.slots.set_rate(pool, rate)

    def add_run(self, row: RunRow, backfill: BackfillSpec | None = None) -> Run:
        """Queue a new run."""
        dag = self.dags[row.dag_id]
        run = Run(row, dag, dag, backfill)
        self.runs[row.key] = run
        run.dag.backfilling += backfill is not None
        self.tasks.changes.runs[row.key] = row
        self._queue(run)
        return run

    def restore_run(self, row: RunRow, rows: Iterable[TaskRow], graph: Graph | None = None) -> Run:
        """Take up a stored run. Its cut-off attempts stay as they are until `recover`."""
        dag = self.dags[row.dag_id]
        run = Run(row, dag, graph or dag, announced=row.state)
        self.runs[row.key] = run
        if row.state not in RUN_ENDED:
            for stored in rows:
                run.tasks[stored.key] = self._restore_task(run, stored)
        if row.state is RunState.QUEUED:
            self._queue(run)
            return run
        run.dag.running[row.key] = run
        run.turn = next(self.tasks.slots.turns)
        if row.state is RunState.RUNNING:
            self._set_going(run)
        return run

    def _restore_task(self, run: Run, row: TaskRow) -> TaskInstance:
        task = self.tasks.lingering.get((run.row.key, row.key)) or TaskInstance(row, run, None, Tally(0))
        task.row = row
        task.run = run
        task.announced = (row.state, row.try_number)
        if row.state is TaskState.RUNNING and row.due_at is None:
            task.attempt = INHERITED_ATTEMPT
            task.occupant = INHERITED_ATTEMPT
        return task

    def reopen(
        self, row: RunRow, rows: Iterable[TaskRow], is_test: bool = False, graph: Graph | None = None
    ) -> Run:
        """Queue a run that has ended again."""
        if (lingering := self.runs.get(row.key)) is not None:
            self.run_callbacks_done(lingering)
        row.state = RunState.QUEUED
        row.ended_at = None
        row.reason = None
        row.owes_callback = False
        row.is_test = is_test
        self.tasks.changes.runs[row.key] = row
        run = self.restore_run(row, rows, graph)
        run.announced = None
        return run

    def set_states(
        self, run: Run, states: Mapping[TaskKey, TaskState | None], reason: str | None, now: Micros
    ) -> None:
        """Mark tasks of a queued or running run, or with None clear them."""
        for key, state in states.items():
            if key not in run.tasks:
                run.tasks[key] = TaskInstance(TaskRow(run.row.key, *split_key(key)), run, None, Tally(0))
            self.tasks.set_state(run.tasks[key], state, reason, now)
        if run.row.state is RunState.RUNNING:
            self.tasks.rebuild(run)
        elif has_nothing_left(run):
            # Nothing is left to run, so it need not wait its turn.
            self._begin(run, run.row.started_at or now)
            if run.unfinished:  # an edit has changed which instances it has
                self._put_back(run)
            else:
                self._end(run, *verdict(run), now, call_back=False)

    def set_backfill(self, run: Run, backfill: BackfillSpec | None, is_paused: bool = False) -> None:
        """A backfill takes a run over, or lets go of it. One that is paused keeps it from beginning."""
        if self.runs.get(run.row.key) is not run:
            return
        run.dag.backfilling += (backfill is not None) - (run.backfill is not None)
        run.backfill = backfill
        run.is_held = is_paused and run.row.state is RunState.QUEUED
        self.tasks.changes.runs[run.row.key] = run.row
        self.check_room(run.dag)
        if run.row.state is RunState.RUNNING:
            self._set_going(run)
        elif run.row.state is RunState.QUEUED:
            self._queue(run)

    def set_is_test(self, run: Run, is_test: bool) -> None:
        """Let a run go ahead as a test's run does, or take that back. No backfill drives it afterwards."""
        run.row.is_test = is_test
        self.set_backfill(run, None)

    def replace_row(self, run: Run, row: TaskRow) -> None:
        """Take the row of a task that ran outside the engine. Nothing follows from it until the run is rebuilt."""
        task = run.tasks.setdefault(row.key, TaskInstance(row, run, None, Tally(0)))
        task.row = row

    def recover(self, run: Run, now: Micros) -> None:
        """Deal with the attempts that the last engine left running, and make good the callbacks that it owed.

        One in a process of its own may have outlived that engine. Any other was cut off.
        """
        effects = self.tasks.changes.effects
        run.is_recovered = True
        if run.row.owes_callback:
            effects.append(CallBack(run))
        elif run.row.is_test:
            self.abort(run, INTERRUPTED_TEST, TaskState.FAILED, now)
        for task in list(run.tasks.values()):
            if task.row.owes_callback:
                effects.append(CallBack(run, task))
            elif task.row.state is TaskState.RUNNING and _may_have_survived(task):
                self.tasks.take_up(task)
            elif task.attempt == INHERITED_ATTEMPT:
                task.occupant = None
                outcome = Outcome(Ending.WITHDRAWN) if task.reruns else Outcome(Ending.FAILED, CUT_OFF)
                self.tasks.attempt_ended(task, INHERITED_ATTEMPT, outcome, now)

    def abort(self, run: Run, reason: str, tasks_become: TaskState, now: Micros) -> None:
        """Fail a run that has not ended, stopping whatever it is doing."""
        if run.row.state in RUN_ENDED:
            return

        def becomes(old: TaskState | None) -> TaskState | None:
            return old if old in FINISHED else tasks_become

        self._force_end(run, becomes, f"The run ended first: {explain_run(reason)}.", now)
        self._end(run, RunState.FAILED, reason, now)

    def mark_run(self, run: Run, state: RunState, reason: str, now: Micros) -> None:
        """End a queued or running run from outside, as Airflow does, and without callbacks."""
        self._force_end(run, partial(state_in_marked_run, marked=state), f"The run was {reason}.", now)
        self._end(run, state, reason, now, call_back=False)

    def cancel(self, run: Run, now: Micros, patience: Micros) -> None:
        """Fail what a run has under way, and let its other tasks follow their trigger rules. It ends as failed.

        A task's code gets `patience` to stop before the next may start. A run that never began has nothing to undo.
        """
        row = run.row
        if row.started_at is None:
            self.mark_run(run, RunState.FAILED, CANCELLED, now)
            return
        was_queued = row.state is RunState.QUEUED
        if was_queued:
            self._begin(run, row.started_at)
        self.tasks.decide(now)
        row.ends_as = RunState.FAILED
        row.reason = CANCELLED
        self.tasks.changes.runs[row.key] = row
        self.tasks.cancel(run, tasks_to_fail(run), now, patience)
        if was_queued:
            self.tasks.decide(now)
            if run.unfinished:  # What is left to run waits its turn under `max_active_runs`.
                self._put_back(run)

    def end_run(self, run: Run, state: RunState, reason: str | None, now: Micros) -> None:
        """End a run without callbacks. Its tasks keep their states, except that those under way fail."""

        def becomes(old: TaskState | None) -> TaskState | None:
            return old if old is None or old in FINISHED else TaskState.FAILED

        self._force_end(run, becomes, f"The run was set to {state}.", now)
        self._end(run, state, reason, now, call_back=False)

    def drop(self, run: Run, now: Micros) -> None:
        """Let go of a run that is about to be deleted."""
        if run.row.state in RUN_ENDED:
            self.run_callbacks_done(run)
        else:
            self.mark_run(run, RunState.FAILED, "deleted", now)

    def run_callbacks_done(self, run: Run) -> None:
        """The callbacks that a run owed have run."""
        if run.row.owes_callback:
            run.row.owes_callback = False
            self.tasks.changes.runs[run.row.key] = run.row
            self._forget(run)

    def settle(self, now: Micros) -> None:
        """Draw every conclusion from the events so far, but start no attempt."""
        tasks = self.tasks
        while self._overdue:
            self.abort(self._overdue.pop(), "timed_out", TaskState.SKIPPED, now)
        while True:
            while self._admitting and self.starting:
                dag, _ = self._admitting.popitem()
                self._admit(dag, now)
            tasks.decide(now)
            if not tasks.runs_to_check:
                return
            runs = tasks.runs_to_check
            tasks.runs_to_check = {}
            for run in runs:
                if not run.active and run.row.state is RunState.RUNNING:
                    self._judge(run, now)

    def advance(self, now: Micros) -> Changes:
        """Settle, start what can start, and hand over all that has changed since the last call."""
        self.settle(now)
        if self.starting:
            self.tasks.start(now)
        changes = self.tasks.changes
        self.tasks.changes = Changes()
        return changes

    def _shared_needs(self, dag: Dag, task: TaskSpec) -> Needs:
        """The slots that a task takes in any run: its pool's, and then that of `max_active_tis_per_dag`."""
        pool = self.tasks.pool(task.pool)
        needs: Needs = pool.one_slot if task.pool_slots == 1 else ((pool, task.pool_slots),)
        if task.max_per_dag is not None:
            limit = Limit(LimitKind.PER_DAG, 0, holds_waiters=True)
            limit = dag.task_limits.setdefault(task.task_id, limit)
            self.tasks.slots.resize(limit, task.max_per_dag)
            needs += limit.one_slot
        return needs

    def _queue(self, run: Run) -> None:
        run.dag.queued[run.row.key] = run
        self._admitting[run.dag] = None
        if run.is_allowed:
            join_line(run)
        elif run.row.is_postponed and run.row.key not in run.dag.postponed:
            run.dag.postponed[run.row.key] = run
            run.timer = self.tasks.timers.add(run.row.run_after, partial(self._come_due, run))

    def _come_due(self, run: Run) -> None:
        """Let a run join the line, now that its `run_after` has come."""
        self._stop_postponing(run)
        self.tasks.changes.runs[run.row.key] = run.row
        self._queue(run)

    def _stop_postponing(self, run: Run) -> None:
        self.tasks.timers.cancel(run.timer)
        run.row.is_postponed = False
        run.dag.postponed.pop(run.row.key, None)

    def _check_queue_and_room(self, dag: Dag) -> None:
        self._admitting[dag] = None
        self.dags_with_room[dag] = None

    def _rebuild_runs(self, dag: Dag) -> None:
        """Line up a DAG's queued runs again, and rebuild those that are running."""
        self._check_queue_and_room(dag)
        dag.fresh.clear()
        dag.repairs.clear()
        for run in dag.queued.values():
            self._queue(run)
        for run in dag.running.values():
            if run.row.state is RunState.RUNNING:
                self._set_going(run)

    def _admit(self, dag: Dag, now: Micros) -> None:
        """Begin as many of a DAG's queued runs as `max_active_runs` allows."""
        while heads := next_in_line(dag):
            running = dag.running.values()
            if not dag.enabled:  # The runs of a paused DAG stand still, and so do not keep a backfill out.
                running = [run for run in running if run.is_allowed]
            if len(running) < dag.spec.max_active_runs or heads[0].row.is_test:
                self._begin(heads[0], now)
                continue
            # A run that waits for an earlier one must not keep that one out: it goes back in the queue.
            stuck = [run for run in running if run.held and run.is_stuck_on_past]
            if not stuck:
                return
            earliest = min(heads, key=_date)
            latest_stuck = max(stuck, key=_date)
            if latest_stuck.date <= earliest.date:
                return
            self._begin(earliest, now)
            self._put_back(latest_stuck)

    def _put_back(self, run: Run) -> None:
        """Return a running run to the queue."""
        del run.dag.running[run.row.key]
        self.tasks.timers.cancel(run.timer)
        for task in run.tasks.values():
            self.tasks.slots.remove(task)
            task.active = False
        run.row.state = RunState.QUEUED
        run.active = 0
        run.held = {}
        run.unfinished = 0
        self.tasks.changes.runs[run.row.key] = run.row
        self._queue(run)

    def _begin(self, run: Run, now: Micros) -> None:
        row = run.row
        run.is_held = False
        if row.is_postponed:  # It is being marked.
            self._stop_postponing(run)
        if row.started_at is None and row.backfill is None and row.excluded is None:
            row.excluded = tasks_outside_their_dates(run.dag.spec, row.logical_date, row.run_type) or None
        if row.started_at is None:  # One that is cleared or marked moves on only if a task of it runs.
            row.first_version = run.graph.version
            follow_version(run, self.tasks.changes)
        row.state = RunState.RUNNING
        row.started_at = now
        self.tasks.changes.runs[row.key] = row
        run.dag.running[row.key] = run.dag.queued.pop(row.key)
        run.turn = next(self.tasks.slots.turns)
        self._set_going(run)

    def _force_end(
        self, run: Run, becomes: Callable[[TaskState | None], TaskState | None], reason: str, now: Micros
    ) -> None:
        """Stop all of a run's tasks, and give each the state that its present one `becomes`."""
        if run.row.state is RunState.QUEUED:
            self._begin(run, run.row.started_at or now)
        for task in run.tasks.values():
            self.tasks.set_state(task, becomes(task.row.state), reason, now)

    def _set_going(self, run: Run) -> None:
        """Set a running run's limit and timeout, and rebuild its tasks."""
        spec = run.graph.spec
        timers = self.tasks.timers
        if run.dag.limits_each_run and None not in run.limits:
            run.limits[None] = Limit(LimitKind.MAX_ACTIVE_TASKS, run.dag.spec.max_active_tasks)
        timers.cancel(run.timer)
        if spec.timeout is not None and run.row.started_at is not None and run.may_start_tasks:
            run.timer = timers.add(run.row.started_at + spec.timeout, partial(self._overdue.append, run))
        self.tasks.rebuild(run)

    def _judge(self, run: Run, now: Micros) -> None:
        """End a run that has nothing under way."""
        if run.held:
            self._admitting[run.dag] = None
        elif not run.unfinished:
            self._end(run, *verdict(run), now)
        elif run.may_start_tasks:  # what is left waits for a task that is no part of this run
            for task in run.tasks.values():
                self.tasks.changes.tasks[task] = task.row
            self._end(run, RunState.FAILED, "all_tasks_deadlocked", now)

    def _end(
        self, run: Run, state: RunState, reason: str | None, now: Micros, call_back: bool = True
    ) -> None:
        row = run.row
        changes = self.tasks.changes
        row.state = state
        row.reason = reason
        row.ended_at = now
        row.ends_as = None
        changes.runs[row.key] = row
        self.tasks.timers.cancel(run.timer)
        run.timer = None
        # This also frees the instances without the cycle collector.
        run.tasks = {}
        run.mapped = {}
        run.held = {}
        spec = run.dag.spec
        if call_back and state in run.graph.spec.callbacks:
            row.owes_callback = True
            changes.effects.append(CallBack(run))
        else:
            self._forget(run)
        if call_back and spec.max_consecutive_failures and not row.is_test:
            self._count_failures(run.dag, state)

    def _count_failures(self, dag: Dag, state: RunState) -> None:
        """Stop a DAG whose runs have failed too often in a row."""
        dag.failures_in_a_row = dag.failures_in_a_row + 1 if state is RunState.FAILED else 0
        if dag.enabled and dag.failures_in_a_row >= dag.spec.max_consecutive_failures:
            self.set_gates(dag, loaded=dag.loaded, enabled=False)
            self.dags_to_pause.append(dag)

    def _forget(self, run: Run) -> None:
        del self.runs[run.row.key]
        del run.dag.running[run.row.key]
        run.dag.backfilling -= run.backfill is not None
        self._check_queue_and_room(run.dag)
        self.tasks.changes.effects.append(RunEnded(run.row))


def _may_have_survived(task: TaskInstance) -> bool:
    is_inherited = task.occupant in (None, INHERITED_ATTEMPT)
    return is_inherited and (task.node is None or task.node.spec.executor in FORKED)


def _date(run: Run) -> int:
    return run.date
