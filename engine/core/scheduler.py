"""The scheduler: DAGs and their runs. Events go in as calls; `advance` gives out the changes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from heapq import heappop, heappush
from itertools import count

from ..model.instants import Micros
from ..model.records import BackfillSpec, Ending, Outcome, RunRow, TaskKey, TaskRow, split_key
from ..model.specs import DagSpec, TaskSpec
from ..model.states import FAILURES, FINISHED, RUN_ENDED, RunState, RunType, TaskState
from ..model.timers import Timers
from .changes import CallBack, Changes, RunEnded
from .rules import Tally
from .slots import UNLIMITED, Limit, LimitKind, Needs
from .state import Dag, Run, TaskInstance, build_nodes
from .tasks import Tasks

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
        """DAGs that may have gained room for a scheduled run. Whoever creates runs empties this."""
        self.dags_to_pause: list[Dag] = []
        """DAGs that failed too often in a row and have stopped. Whoever stores their pause empties this."""
        self._admitting: dict[Dag, None] = {}
        self._turns = count()
        self._overdue: list[Run] = []

    # OLD WAY {
    def overrule(self, *arguments):  # type: ignore
        self.set_states(*arguments)  # type: ignore

    roomy = property(lambda s: s.dags_with_room, lambda s, v: setattr(s, "dags_with_room", v))  # type: ignore
    tripped = property(lambda s: s.dags_to_pause)  # type: ignore
    # }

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

    def discard_queued(self, key: int) -> None:
        """Forget a queued run that never began, and whose rows are being deleted. An unknown key is ignored."""
        run = self.runs.pop(key, None)
        if run is not None:
            del run.dag.queued[key]
            self.check_room(run.dag)

    def set_spec(self, spec: DagSpec) -> Dag:
        """Add a DAG, or bring its active runs in line with an edit."""
        dag = self.dags.get(spec.dag_id)
        if dag is None:
            dag = self.dags[spec.dag_id] = Dag(spec)
        old, dag.spec = dag.spec, spec
        if not dag.nodes or old.tasks != spec.tasks:
            dag.nodes = build_nodes(spec.tasks, partial(self._shared_needs, dag))
            dag.mapped_nodes = [node for node in dag.nodes.values() if node.spec.mapped_by is not None]
        elif (old.max_active_tasks, old.timeout) == (spec.max_active_tasks, spec.timeout):
            self._admitting[dag] = self.dags_with_room[dag] = None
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
        self.tasks.slots.resize(self.tasks.pool(name), UNLIMITED if slots < 0 else slots)

    def add_run(self, row: RunRow, backfill: BackfillSpec | None = None) -> Run:
        run = self.runs[row.key] = Run(row, self.dags[row.dag_id], backfill)
        run.dag.backfilling += backfill is not None
        self.tasks.changes.runs[row.key] = row
        self._queue(run)
        return run

    def restore_run(self, row: RunRow, rows: Iterable[TaskRow]) -> Run:
        """Take up a stored run. Its cut-off attempts stay as they are until `recover`."""
        run = self.runs[row.key] = Run(row, self.dags[row.dag_id], announced=row.state)
        if row.state not in RUN_ENDED:
            for stored in rows:
                task = self.tasks.lingering.get((row.key, stored.key)) or TaskInstance(
                    stored, run, None, Tally(0)
                )
                task.row, task.run, task.announced = stored, run, (stored.state, stored.try_number)
                if stored.state is TaskState.RUNNING and stored.due_at is None:
                    task.attempt = task.occupant = 0
                run.tasks[stored.key] = task
        if row.state is RunState.QUEUED:
            self._queue(run)
        else:
            run.dag.running[row.key], run.turn = run, next(self._turns)
            if row.state is RunState.RUNNING:
                self._set_going(run)
        return run

    def reopen(self, row: RunRow, rows: Iterable[TaskRow], is_test: bool = False) -> Run:
        """Queue a run that has ended again."""
        if (lingering := self.runs.get(row.key)) is not None:
            self.run_callbacks_done(lingering)
        row.state, row.ended_at, row.reason, row.owes_callback = RunState.QUEUED, None, None, False
        row.is_test = is_test
        self.tasks.changes.runs[row.key] = row
        run = self.restore_run(row, rows)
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
        elif _has_nothing_left(run):
            # Nothing is left to run, so it need not wait its turn.
            self._begin(run, run.row.started_at or now)
            if run.unfinished:  # an edit has changed which instances it has
                self._put_back(run)
            else:
                self._end(run, *_verdict(run), now, call_back=False)

    def set_backfill(self, run: Run, backfill: BackfillSpec | None) -> None:
        """A backfill takes a run over, or lets go of it."""
        if self.runs.get(run.row.key) is not run:
            return
        run.dag.backfilling += (backfill is not None) - (run.backfill is not None)
        run.backfill, self.tasks.changes.runs[run.row.key] = backfill, run.row
        self.dags_with_room[run.dag] = None
        if run.row.state is RunState.RUNNING:
            self._set_going(run)
        elif run.row.state is RunState.QUEUED:
            self._queue(run)

    def recover(self, run: Run, now: Micros) -> None:
        """Fail the attempts that the last engine left running, and make good the callbacks that it owed."""
        effects, run.is_recovered = self.tasks.changes.effects, True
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
        if run.row.state not in RUN_ENDED:
            self._force_end(
                run,
                lambda state: state if state in FINISHED else tasks_become,
                f"The run ended first: {reason}.",
                now,
            )
            self._end(run, RunState.FAILED, reason, now)

    def mark_run(self, run: Run, state: RunState, reason: str, now: Micros) -> None:
        """End a queued or running run from outside, as Airflow does, and without callbacks."""

        def becomes(old: TaskState | None) -> TaskState | None:
            if state is RunState.SUCCESS:
                return old if old is TaskState.REMOVED else TaskState.SUCCESS
            return old if old in FINISHED else TaskState.SKIPPED if old is None else TaskState.FAILED

        self._force_end(run, becomes, f"The run was {reason}.", now)
        self._end(run, state, reason, now, call_back=False)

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
            if not tasks.runs_to_check:
                return
            runs_to_check, tasks.runs_to_check = tasks.runs_to_check, {}
            for run in runs_to_check:
                if not run.active and run.row.state is RunState.RUNNING:
                    self._judge(run, now)

    def advance(self, now: Micros) -> Changes:
        self.settle(now)
        if self.starting:
            self.tasks.start(now)
        changes, self.tasks.changes = self.tasks.changes, Changes()
        return changes

    def _shared_needs(self, dag: Dag, task: TaskSpec) -> Needs:
        pool = self.tasks.pool(task.pool)
        needs: Needs = pool.one_slot if task.pool_slots == 1 else ((pool, task.pool_slots),)
        if task.max_per_dag is not None:
            limit = Limit(LimitKind.PER_DAG, 0, holds_waiters=True)
            limit = dag.task_limits.setdefault(task.task_id, limit)
            self.tasks.slots.resize(limit, task.max_per_dag)
            needs += limit.one_slot
        return needs

    def _queue(self, run: Run) -> None:
        dag, row = run.dag, run.row
        dag.queued[row.key] = run
        self._admitting[dag] = None
        if not run.is_allowed:
            return
        if row.started_at is not None or row.backfill is not None:
            heappush(dag.repairs, (run.date, row.key))
            return
        # One that is dated before another in the line may be what the running ones wait for.
        if dag.fresh and run.date < dag.latest_fresh:
            heappush(dag.repairs, (run.date, row.key))
        else:
            dag.latest_fresh = run.date
        (dag.fresh.appendleft if row.is_test else dag.fresh.append)(run)

    def _rebuild_runs(self, dag: Dag) -> None:
        self._admitting[dag] = self.dags_with_room[dag] = None
        dag.fresh.clear()
        dag.repairs.clear()
        for run in dag.queued.values():
            self._queue(run)
        for run in dag.running.values():
            if run.row.state is RunState.RUNNING:
                self._set_going(run)

    def _admit(self, dag: Dag, now: Micros) -> None:
        while heads := _next_in_line(dag):
            # The runs of a paused DAG stand still, and so do not keep a backfill out.
            running = (
                dag.running.values()
                if dag.enabled
                else [run for run in dag.running.values() if run.is_allowed]
            )
            if len(running) < dag.spec.max_active_runs or heads[0].row.is_test:
                self._begin(heads[0], now)
                continue
            # A run that waits for an earlier one must not keep that one out: it goes back in the queue.
            earliest = min(heads, key=_date)
            stuck = max(
                (run for run in running if run.held and run.is_stuck_on_past), key=_date, default=None
            )
            if stuck is None or stuck.date <= earliest.date:
                return
            self._begin(earliest, now)
            self._put_back(stuck)

    def _put_back(self, run: Run) -> None:
        del run.dag.running[run.row.key]
        self.tasks.timers.cancel(run.timer)
        run.row.state, run.held, run.unfinished = RunState.QUEUED, {}, 0
        self.tasks.changes.runs[run.row.key] = run.row
        self._queue(run)

    def _begin(self, run: Run, now: Micros) -> None:
        row = run.row
        if row.started_at is None and row.backfill is None:
            row.excluded = _outside_their_dates(run.dag.spec, row) or None
        row.state, row.started_at = RunState.RUNNING, now
        self.tasks.changes.runs[row.key] = row
        run.dag.running[row.key], run.turn = run.dag.queued.pop(row.key), next(self._turns)
        self._set_going(run)

    def _force_end(
        self, run: Run, becomes: Callable[[TaskState | None], TaskState | None], reason: str, now: Micros
    ) -> None:
        if run.row.state is RunState.QUEUED:
            self._begin(run, run.row.started_at or now)
        for task in run.tasks.values():
            self.tasks.set_state(task, becomes(task.row.state), reason, now)

    def _set_going(self, run: Run) -> None:
        spec, timers = run.dag.spec, self.tasks.timers
        if run.dag.limits_each_run and None not in run.limits:
            run.limits[None] = Limit(LimitKind.MAX_ACTIVE_TASKS, spec.max_active_tasks)
        timers.cancel(run.timer)
        if spec.timeout is not None and run.row.started_at is not None and run.may_start_tasks:
            run.timer = timers.add(run.row.started_at + spec.timeout, partial(self._overdue.append, run))
        self.tasks.rebuild(run)

    def _judge(self, run: Run, now: Micros) -> None:
        """End a run that has nothing under way."""
        if run.held:
            self._admitting[run.dag] = None
        elif not run.unfinished:
            self._end(run, *_verdict(run), now)
        elif run.may_start_tasks:  # what is left waits for a task that is no part of this run
            for task in run.tasks.values():
                self.tasks.changes.tasks[task] = task.row
            self._end(run, RunState.FAILED, "all_tasks_deadlocked", now)

    def _end(
        self, run: Run, state: RunState, reason: str | None, now: Micros, call_back: bool = True
    ) -> None:
        row, dag, changes = run.row, run.dag, self.tasks.changes
        row.state, row.reason, row.ended_at = state, reason, now
        changes.runs[row.key] = row
        self.tasks.timers.cancel(run.timer)
        # This also frees the instances without the cycle collector.
        run.tasks, run.mapped, run.held, run.timer = {}, {}, {}, None
        if call_back and state in dag.spec.callbacks:
            row.owes_callback = True
            changes.effects.append(CallBack(run))
        else:
            self._forget(run)
        if call_back and dag.spec.max_consecutive_failures and not row.is_test:
            dag.failures_in_a_row = dag.failures_in_a_row + 1 if state is RunState.FAILED else 0
            if dag.enabled and dag.failures_in_a_row >= dag.spec.max_consecutive_failures:
                self.set_gates(dag, loaded=dag.loaded, enabled=False)
                self.dags_to_pause.append(dag)

    def _forget(self, run: Run) -> None:
        del self.runs[run.row.key], run.dag.running[run.row.key]
        run.dag.backfilling -= run.backfill is not None
        self._admitting[run.dag] = self.dags_with_room[run.dag] = None
        self.tasks.changes.effects.append(RunEnded(run.row))


def _date(run: Run) -> int:
    return run.date


def _has_nothing_left(run: Run) -> bool:
    """For a queued run. A removed task that is back in its DAG has yet to run."""
    rows = [task.row for task in run.tasks.values() if not task.row.is_surplus]
    left = {row.task_id for row in rows if row.state not in FINISHED or row.state is TaskState.REMOVED}
    return run.dag.nodes.keys() <= ({row.task_id for row in rows} - left).union(run.row.excluded or ())


def _next_in_line(dag: Dag) -> list[Run]:
    """The first new run and the earliest repair, of those that are still queued and may start."""
    queued, fresh, repairs = dag.queued, dag.fresh, dag.repairs
    while fresh and not (queued.get(fresh[0].row.key) is fresh[0] and fresh[0].is_allowed):
        fresh.popleft()
    while repairs and not (repairs[0][1] in queued and queued[repairs[0][1]].is_allowed):
        heappop(repairs)
    return [*([fresh[0]] if fresh else ()), *([queued[repairs[0][1]]] if repairs else ())]


def _verdict(run: Run) -> tuple[RunState, str]:
    """Only the last tasks decide, so a clean-up task that succeeds hides a failure before it."""
    if not run.dag.nodes and run.tasks:
        return RunState.FAILED, "dag_removed"
    for task in run.tasks.values():
        if task.row.state in FAILURES and (node := task.node) is not None:
            if run.dag.spec.fails_fast and node.spec.decides_run:  # what came after it was only skipped
                return RunState.FAILED, "task_failure"
            is_cut_short = (
                run.row.excluded
                and node.spec.decides_run
                and not any(name in run.tasks or name in run.mapped for name in node.downstream)
            )
            if node.decides_run or is_cut_short:
                return RunState.FAILED, "task_failure"
    return RunState.SUCCESS, "success"


def _outside_their_dates(spec: DagSpec, run: RunRow) -> list[str]:
    """Airflow leaves a task out of a run whose logical date is outside the task's start and end dates."""
    date = run.logical_date
    if date is None:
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
