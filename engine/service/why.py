"""One sentence on what a task or a DAG is waiting for, from the engine's live state."""

from collections import Counter

from ..core import mapping
from ..core.slots import Limit, LimitKind
from ..core.state import Run, TaskInstance
from ..model.instants import Micros, to_datetime
from ..model.records import TaskRow
from ..model.specs import DEFAULT_POOL
from ..model.states import FAILURES, FINISHED, RunState, TaskState
from ..runtime import edits as repairs
from ..runtime.catalog import Entry
from ..runtime.runtime import Runtime
from .commands import Commands, RunRef, command

_NO_DAEMON = "it waits for a daemon: none is running (`tideloop serve`)"


class WhyCommands(Commands):
    @command
    async def why_task(self, run: RunRef, task_id: str, *, map_index: int = -1) -> str:
        """For a mapped task and no index, it speaks of the first instance that has not finished."""
        row, runtime = self._run(run), self._runtime
        self._require_task(row, task_id)
        await runtime.load_dag(row.dag_id)
        await runtime.driver.committed()
        entry, active = (
            await self._dag(row.dag_id, current=False),
            repairs.active_run(runtime.driver, row.key),
        )
        if map_index < 0 and (rows := runtime.driver.history.instances(row.key, task_id)):
            map_index = min(
                rows, key=lambda row: (row.state in FINISHED, row.state not in FAILURES)
            ).map_index
        stored = self._task(row, task_id, map_index)
        task = active and active.tasks.get(stored.key)
        stored = task.row if task else stored
        if stored.state in FINISHED:
            clause = f"it waits for nothing: it ended in {stored.state}" + (
                f" ({_reason(stored)})" if stored.reason else ""
            )
        elif active is None or task_id in (active.row.excluded or ()):
            clause = "it waits for nothing: it is no part of this run, or the run ended without it"
        else:
            clause = (
                _why_run(runtime, entry, active)
                if task is None or active.row.state is RunState.QUEUED
                else _why_task(runtime, entry, task)
            )
        return _sentence(clause)

    @command
    async def why_dag(self, dag_id: str) -> str:
        runtime = self._runtime
        await runtime.load_dag(dag_id)
        entry = await self._dag(dag_id, current=False)
        await runtime.driver.committed()
        dag, now = entry.dag, runtime.driver.clock.wall()
        if gate := _gate(runtime, entry):
            return _sentence(gate)
        if entry.plan.error:
            return entry.plan.error.splitlines()[0]
        upcoming = await runtime.planner.upcoming(entry, 1)
        is_due = bool(dag.queued or (upcoming and upcoming[0].run_after <= now))
        if not runtime.scheduling and (is_due or dag.running):
            return _sentence(_NO_DAEMON)
        if is_due and len(dag.running) >= dag.spec.max_active_runs:
            clause = f"its next run waits for one of its max_active_runs={dag.spec.max_active_runs} to end"
        elif (assets := dag.spec.schedule.assets) is not None:
            heard = ", ".join(sorted(term.partition(":")[2] for term in runtime.driver.assets.heard(dag_id)))
            clause = (
                f"it waits for updates of {assets}, and has had {f'those of {heard}' if heard else 'none'}"
            )
            clause += f"; its next run by time is due at {_time(upcoming[0].run_after)}" if upcoming else ""
        elif upcoming:
            clause = f"its next run is due at {_time(upcoming[0].run_after)}"
        elif dag.spec.schedule.timetable == "NullTimetable":
            clause = "it has no schedule, and waits to be triggered"
        else:
            clause = "its schedule has no more runs, so it waits to be triggered"
        if dag.running and (
            task := _most_telling(oldest := min(dag.running.values(), key=lambda run: run.date))
        ):
            clause += (
                f"; as for the task {task.row.name} of {oldest.row.run_id}, {_why_task(runtime, entry, task)}"
            )
        elif dag.spec.warnings:
            return dag.spec.warnings[0]
        elif failure := await runtime.shop.threads.run(_last_failure, runtime, dag_id):
            clause += f"; {failure}"
        return _sentence(clause)


def _last_failure(runtime: Runtime, dag_id: str) -> str | None:
    history = runtime.driver.history
    for run in history.runs(dag_id, None, None, None, 1):
        if run.state is RunState.FAILED:
            row = next((row for row in history.tasks(run.key) if row.state is TaskState.FAILED), None)
            cause = f"in the task {row.name} ({_reason(row)})" if row else f"as {run.reason}"
            return f"its latest run {run.run_id} failed, {cause}"
    return None


def _gate(runtime: Runtime, entry: Entry) -> str | None:
    spec = entry.dag.spec
    if not entry.dag.loaded and (runtime.scheduling or runtime.folder):
        error = runtime.folder and runtime.folder.errors().get(spec.fileloc)
        return (
            f"it waits for its file to load: {error.splitlines()[0]}"
            if error
            else "it waits for its code, which this engine does not have"
        )
    if entry.is_paused:
        tripped = 0 < spec.max_consecutive_failures <= entry.dag.failures_in_a_row
        cause = f", after {entry.dag.failures_in_a_row} failed runs in a row" if tripped else ""
        return f"the DAG is paused{cause} (`tideloop dags unpause {spec.dag_id}`)"
    return None


def _why_run(runtime: Runtime, entry: Entry, run: Run) -> str:
    if not run.is_allowed:
        return _gate(runtime, entry) or _NO_DAEMON
    return f"its run is queued until one of the DAG's max_active_runs={entry.dag.spec.max_active_runs} ends"


def _why_task(runtime: Runtime, entry: Entry, task: TaskInstance) -> str:
    row, run = task.row, task.run
    attempt = runtime.attempts.live.get(task.attempt or 0)
    if attempt is not None:
        if row.awaits_trigger and (deferral := attempt.order.deferral):
            return f"it is deferred, and waits for its trigger {deferral.trigger}"
        if row.state is TaskState.QUEUED:
            return f"it is queued, and waits for {runtime.attempts.placement.awaited_by(attempt)}"
        if row.due_at is not None:
            doing = f"waits for {attempt.waiting_for}" if attempt.waiting_for else "is poking now"
            return f"it is a sensor, and {doing}"
        return f"it is running, since {_time(row.started_at)}"
    if row.owes_callback and run.is_allowed:
        return "it waits for its callbacks to end"
    if row.state in (None, TaskState.UP_FOR_RETRY) and (waits := _upstream(task)):
        return waits
    if row.state is TaskState.UP_FOR_RETRY and row.due_at and row.due_at > runtime.driver.clock.wall():
        return f"it waits for its retry at {_time(row.due_at)}: try {row.try_number} failed ({_reason(row)})"
    if (
        blocker := runtime.past.find_blocker(task)
        if row.state is None and task.node and task.node.spec.depends_on_past
        else None
    ):
        state = blocker.state or "not done"
        return f"it depends on the previous run {blocker.run.run_id}, whose task {blocker.task_id} is {state}"
    if not run.is_allowed:
        return _why_run(runtime, entry, run)
    if task.occupant is not None:
        return "it waits for the code of its last try, which could not be stopped, to end"
    if task.timer is not None:
        return f"it is a sensor, and waits for its next poke at {_time(row.due_at)}"
    return _slot(runtime, task)


def _upstream(task: TaskInstance) -> str | None:
    node, run = task.node, task.run
    if node is None:
        return None
    if (mapped := run.mapped.get(node.spec.task_id)) is not None:
        if mapped.is_expanded and mapping.decide(mapped, task) is not None:
            return None
    elif node.decide(task.tally) is not None:
        return None
    names = [
        parent.row
        for name in (*node.spec.upstream, *node.spec.far)
        for parent in mapping.relevant(task, name)
        if not mapping.is_done(parent)
    ]
    if not names:
        return None
    listed = ", ".join(f"{row.name} ({row.state or 'not started'})" for row in names[:3])
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"it waits for its upstream {listed}{more}, under the trigger rule {node.spec.trigger_rule}"


def _slot(runtime: Runtime, task: TaskInstance) -> str:
    slots = runtime.driver.core.tasks.slots
    for limit, amount in task.ticket.needs if task.ticket else ():
        if limit.used + amount <= limit.size:
            continue
        pools = {DEFAULT_POOL, *(name for name, _, _ in runtime.driver.history.pools())}
        if limit.kind is LimitKind.POOL and limit.name not in pools:
            return f"it waits for {_limit_name(limit)}, which does not exist (`tideloop pools set`)"
        holders = Counter(
            f"{each.run.row.dag_id}.{each.task.row.task_id}"
            + " (a waiting sensor)" * bool(each.task.row.due_at)
            for each in runtime.attempts.live.values()
            if each.task is not None and any(held is limit for held, _ in each.task.held)
        )
        by = f", by {', '.join(name for name, _ in holders.most_common(3))}" if holders else ""
        return f"it waits for room in {_limit_name(limit)}: {limit.used} of {limit.size} slots are taken{by}"
    return f"it waits for a slot of parallelism: {slots.running} of {slots.parallelism} are taken"


def _limit_name(limit: Limit) -> str:
    return f"the pool {limit.name}" if limit.kind is LimitKind.POOL else limit.kind.value


def _most_telling(run: Run) -> TaskInstance | None:
    return next((task for task in run.tasks.values() if task.active or task in run.held), None)


def _reason(row: TaskRow) -> str:
    return (row.reason or "").partition("\n")[0].rstrip(".")


def _time(at: Micros | None) -> str:
    return to_datetime(at or 0).isoformat(timespec="seconds")


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}."
