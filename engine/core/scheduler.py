"""The scheduler: DAGs and their runs. Events go in as calls; `advance` gives out the changes."""

from collections.abc import Iterable
from functools import partial

from ..model.instants import Micros
from ..model.records import Ending, Outcome, RunRow, TaskRow
from ..model.specs import DEFAULT_POOL, DagSpec, TaskSpec
from ..model.states import FAILURES, RUN_ENDED, RunState, RunType, TaskState
from ..model.timers import Timers
from .changes import CallBack, Changes, RunEnded
from .rules import Tally
from .slots import UNLIMITED, Limit, Needs
from .state import Dag, Run, TaskInstance, build_nodes
from .tasks import Tasks

CUT_OFF = "The engine stopped while this attempt was running."
INTERRUPTED_TEST = "the test was interrupted"


class Scheduler:
    def __init__(self, timers: Timers, parallelism: int) -> None:
        self.tasks = Tasks(timers, parallelism)
        self.dags: dict[str, Dag] = {}
        self.runs: dict[int, Run] = {}
        """The runs that are queued, running, or waiting for their callbacks."""
        self.pools = {DEFAULT_POOL: Limit(f"pool {DEFAULT_POOL}", UNLIMITED)}
        self.starting = True
        """False during a graceful stop: outcomes are still recorded, but nothing new begins."""
        self.roomy: dict[Dag, None] = {}
        """DAGs that may have gained room for a scheduled run. Whoever creates runs empties this."""
        self._admitting: dict[Dag, None] = {}
        self._overdue: list[Run] = []

    def set_spec(self, spec: DagSpec) -> Dag:
        """Add a DAG, or bring its active runs in line with an edit."""
        dag = self.dags.get(spec.dag_id)
        if dag is None:
            dag = self.dags[spec.dag_id] = Dag(spec)
        old, dag.spec = dag.spec, spec
        if not dag.nodes or old.tasks != spec.tasks:
            dag.nodes = build_nodes(spec.tasks, partial(self._shared_needs, dag))
        elif (old.max_active_tasks, old.timeout) == (spec.max_active_tasks, spec.timeout):
            self._admitting[dag] = self.roomy[dag] = None
            return dag
        for limit in (dag.limit, *(run.limits.get(None) for run in dag.running.values())):
            if limit is not None:
                self.tasks.slots.resize(limit, spec.max_active_tasks)
        self._rebuild_runs(dag)
        return dag

    def set_gates(self, dag: Dag, *, loaded: bool, enabled: bool) -> None:
        """A DAG that is paused or lacks its code starts nothing. What is running goes on."""
        if (dag.loaded, dag.enabled) != (loaded, enabled):
            dag.loaded, dag.enabled = loaded, enabled
            self._rebuild_runs(dag)

    def set_pool(self, name: str, slots: int) -> None:
        self.tasks.slots.resize(self._pool(name), UNLIMITED if slots < 0 else slots)

    def add_run(self, row: RunRow) -> Run:
        run = self.runs[row.key] = Run(row, self.dags[row.dag_id])
        self.tasks.changes.runs[row.key] = row
        self._queue(run)
        return run

    def restore_run(self, row: RunRow, rows: Iterable[TaskRow]) -> Run:
        """Take up a stored run. Its cut-off attempts stay as they are until `recover`."""
        run = self.runs[row.key] = Run(row, self.dags[row.dag_id])
        if row.state is RunState.QUEUED:
            self._queue(run)
            return run
        run.dag.running[row.key] = run
        if row.state is RunState.RUNNING:
            run.tasks = {task.task_id: TaskInstance(task, run, None, Tally(0)) for task in rows}
            for task in run.tasks.values():
                if task.row.state is TaskState.RUNNING and task.row.due_at is None:
                    task.attempt = task.occupant = 0
            self._set_going(run)
        return run

    def recover(self, run: Run, now: Micros) -> None:
        """Fail the attempts that the last engine left running, and make good the callbacks that it owed."""
        effects = self.tasks.changes.effects
        if run.row.owes_callback:
            effects.append(CallBack(run))
        elif run.row.is_test:
            self.abort(run, INTERRUPTED_TEST, TaskState.FAILED, now)
        for task in list(run.tasks.values()):
            if task.row.owes_callback:
                effects.append(CallBack(run, task))
            elif task.attempt == 0:
                task.occupant = None
                self.tasks.attempt_ended(task, 0, Outcome(Ending.FAILED, CUT_OFF), now)

    def abort(self, run: Run, reason: str, tasks_become: TaskState, now: Micros) -> None:
        """Fail a run that has not ended, stopping whatever it is doing."""
        if run.row.state in RUN_ENDED:
            return
        if run.row.state is RunState.QUEUED:
            run.dag.queued.remove(run)
            self._begin(run, now)
        for task in run.tasks.values():
            self.tasks.abandon(task, tasks_become, f"The run ended first: {reason}.", now)
        self._end(run, RunState.FAILED, reason, now)

    def drop(self, run: Run, now: Micros) -> None:
        """Let go of a run that is about to be deleted. It gets no callbacks."""
        self.abort(run, "deleted", TaskState.FAILED, now)
        self.run_callbacks_done(run)

    def run_callbacks_done(self, run: Run) -> None:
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
                self._admit(self._admitting.popitem()[0], now)
            tasks.decide(now)
            if not tasks.stirred:
                return
            stirred, tasks.stirred = tasks.stirred, {}
            for run in stirred:
                if not run.active and run.row.state is RunState.RUNNING:
                    self._judge(run, now)

    def advance(self, now: Micros) -> Changes:
        self.settle(now)
        if self.starting:
            self.tasks.start(now)
        changes, self.tasks.changes = self.tasks.changes, Changes()
        return changes

    def _pool(self, name: str) -> Limit:
        """A pool that does not exist has no slots, so its tasks wait until it is created."""
        if name not in self.pools:
            self.pools[name] = Limit(f"pool {name}", 0, holds_waiters=True)
        return self.pools[name]

    def _shared_needs(self, dag: Dag, task: TaskSpec) -> Needs:
        pool = self._pool(task.pool)
        needs: Needs = pool.one_slot if task.pool_slots == 1 else ((pool, task.pool_slots),)
        if task.max_per_dag is not None:
            limit = Limit("max_active_tis_per_dag", 0, holds_waiters=True)
            limit = dag.task_limits.setdefault(task.task_id, limit)
            self.tasks.slots.resize(limit, task.max_per_dag)
            needs += limit.one_slot
        return needs

    def _queue(self, run: Run) -> None:
        (run.dag.queued.appendleft if run.row.is_test else run.dag.queued.append)(run)
        self._admitting[run.dag] = None

    def _rebuild_runs(self, dag: Dag) -> None:
        self._admitting[dag] = self.roomy[dag] = None
        for run in dag.running.values():
            if run.row.state is RunState.RUNNING:
                self._set_going(run)

    def _admit(self, dag: Dag, now: Micros) -> None:
        queued = dag.queued
        while queued and queued[0].may_start_tasks:
            if len(dag.running) >= dag.spec.max_active_runs and not queued[0].row.is_test:
                return
            self._begin(queued.popleft(), now)

    def _begin(self, run: Run, now: Micros) -> None:
        row = run.row
        row.state, row.started_at = RunState.RUNNING, now
        row.excluded = row.excluded or _outside_their_dates(run.dag.spec, row) or None
        self.tasks.changes.runs[row.key] = row
        run.dag.running[row.key] = run
        self._set_going(run)

    def _set_going(self, run: Run) -> None:
        spec, timers = run.dag.spec, self.tasks.timers
        if run.dag.limits_each_run and None not in run.limits:
            run.limits[None] = Limit("max_active_tasks", spec.max_active_tasks)
        timers.cancel(run.timer)
        if spec.timeout is not None and run.row.started_at is not None and run.may_start_tasks:
            run.timer = timers.add(run.row.started_at + spec.timeout, partial(self._overdue.append, run))
        self.tasks.rebuild(run)

    def _judge(self, run: Run, now: Micros) -> None:
        """End a run that has nothing under way."""
        if run.unfinished:
            if run.may_start_tasks:  # what is left waits for a task that is no part of this run
                for task in run.tasks.values():
                    self.tasks.changes.tasks[task] = task.row
                self._end(run, RunState.FAILED, "all_tasks_deadlocked", now)
            return
        if not run.dag.nodes and run.tasks:
            self._end(run, RunState.FAILED, "dag_removed", now)
            return
        for task in run.tasks.values():
            if task.row.state in FAILURES and task.node is not None and task.node.decides_run:
                self._end(run, RunState.FAILED, "task_failure", now)
                return
        self._end(run, RunState.SUCCESS, "success", now)

    def _end(self, run: Run, state: RunState, reason: str, now: Micros) -> None:
        row, changes = run.row, self.tasks.changes
        row.state, row.reason, row.ended_at = state, reason, now
        changes.runs[row.key] = row
        self.tasks.timers.cancel(run.timer)
        run.tasks, run.timer = {}, None  # this also frees the instances without the cycle collector
        if state in run.dag.spec.callbacks:
            row.owes_callback = True
            changes.effects.append(CallBack(run))
        else:
            self._forget(run)

    def _forget(self, run: Run) -> None:
        del self.runs[run.row.key], run.dag.running[run.row.key]
        self._admitting[run.dag] = self.roomy[run.dag] = None
        self.tasks.changes.effects.append(RunEnded(run.row))


def _outside_their_dates(spec: DagSpec, run: RunRow) -> list[str]:
    """Airflow leaves a task out of a run whose logical date is outside the task's start and end dates."""
    date = run.logical_date
    if date is None or run.run_type is RunType.BACKFILL_JOB:
        return []
    outside = [task_id for task_id, window in spec.windows.items() if not _within(date, *window)]
    # Airflow also empties a manual run outside the DAG's own dates. The native API runs what was asked for.
    if run.run_type is RunType.MANUAL and spec.dialect.airflow:
        earliest = None if spec.moving_start else spec.schedule.earliest
        if not _within(date, earliest, spec.schedule.latest):
            return [task.task_id for task in spec.tasks]
    return outside


def _within(date: Micros, start: Micros | None, end: Micros | None) -> bool:
    return (start is None or start <= date) and (end is None or date <= end)
