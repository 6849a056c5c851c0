"""One sentence on what a task or a DAG is waiting for, from the engine's live state."""

import os
from collections import Counter

from ..core import mapping
from ..core.slots import Limit, LimitKind, Ticket
from ..core.state import Run, TaskInstance
from ..model.instants import Micros, to_datetime
from ..model.records import TaskRow
from ..model.specs import DEFAULT_POOL
from ..model.states import FAILURES, FINISHED, InputKind, RunState, TaskState, explain_run
from ..runtime import edits
from ..runtime.catalog import Entry
from ..runtime.runtime import Runtime
from .commands import Service, command
from .lookup import RunRef

_STOPPING = "it was cancelled, and what follows it waits for the run's stopped code to end"
_NO_DAEMON = "it waits for a daemon: none is running (`tideloop serve`)"


class WhyService(Service):
    @command
    async def why_task(self, run: RunRef, task_id: str, *, map_index: int = -1) -> str:
        """Say what a task waits for. For a mapped task and no index, this is its first waiting instance."""
        runtime = self._runtime
        row = self._find.run(run)
        self._find.require_task(row, task_id)
        if runtime.driver.trouble is None:
            await runtime.load_dag(row.dag_id)
        await runtime.driver.caught_up()
        entry = await self._find.dag(row.dag_id, current=False)
        active = edits.active_run(runtime.driver, row.key)
        if map_index < 0:
            map_index = _index_to_explain(runtime.driver.history.instances(row.key, task_id))
        stored = self._find.task(row, task_id, map_index)
        task = active and active.tasks.get(stored.key)
        current = task.row if task else stored
        if task is not None and task.stopping is not None:
            return _sentence(_STOPPING)
        if current.state in FINISHED:
            reason = f" ({_reason(current)})" if current.reason else ""
            return _sentence(f"it waits for nothing: it ended in {current.state}{reason}")
        if active is None or task_id in (active.row.excluded or ()):
            return _sentence("it waits for nothing: it is no part of this run, or the run ended without it")
        if runtime.driver.trouble is not None and not (task and task.occupant in runtime.dispatcher.live):
            return _why_stuck(runtime)
        if task is None or active.row.state is RunState.QUEUED:
            return _sentence(_why_run(runtime, entry, active))
        return _sentence(_why_task(runtime, entry, task))

    @command
    async def why_dag(self, dag_id: str) -> str:
        """Say what a DAG's next run waits for, and how its oldest active run or its last failure stands."""
        runtime = self._runtime
        if runtime.driver.trouble is None:
            await runtime.load_dag(dag_id)
        entry = await self._find.dag(dag_id, current=False)
        await runtime.driver.caught_up()
        if runtime.driver.trouble is not None:
            return _why_stuck(runtime)
        dag = entry.dag
        now = runtime.driver.clock.wall()
        if gate := _gate(runtime, entry):
            return _sentence(gate)
        if entry.plan.error:
            return entry.plan.error.splitlines()[0]
        upcoming = await runtime.planner.upcoming(entry, 1)
        ticks = [runtime.schedules.stored.first_due_at(dag_id), *(slot.run_after for slot in upcoming)]
        due_at = min((tick for tick in ticks if tick is not None), default=None)
        is_due = len(dag.queued) > len(dag.postponed) or (due_at is not None and due_at <= now)
        if not runtime.scheduling and (is_due or dag.running):
            return _sentence(_NO_DAEMON)
        if is_due and len(dag.running) >= dag.spec.max_active_runs:
            clause = f"its next run waits for one of its max_active_runs={dag.spec.max_active_runs} to end"
        else:
            clause = _why_schedule(runtime, entry, due_at)
        if dag.postponed:
            first = min((run.row for run in dag.postponed.values()), key=lambda row: row.run_after)
            clause += f"; its run {first.run_id} waits for its run_after, {_time(first.run_after)}"
        oldest = min(dag.running.values(), key=lambda run: run.date, default=None)
        task = oldest and _task_to_explain(oldest)
        if (lost := next(filter(_has_lost_version, dag.running.values()), None)) is not None:
            clause += f"; as for {lost.row.run_id}, {_why_run(runtime, entry, lost)}"
        elif task is not None:
            waits = _why_task(runtime, entry, task)
            clause += f"; as for the task {task.row.name} of {task.run.row.run_id}, {waits}"
        elif dag.spec.warnings:
            return dag.spec.warnings[0]
        elif failure := await runtime.infra.threads.run(_last_failure, runtime, dag_id):
            clause += f"; {failure}"
        return _sentence(clause)


def _index_to_explain(instances: list[TaskRow]) -> int:
    """The index of the first instance that waits, or else of the first that runs, or that failed."""
    if not instances:
        return -1
    return min(
        instances,
        key=lambda row: (row.state in FINISHED, row.state is TaskState.RUNNING, row.state not in FAILURES),
    ).map_index


def _why_schedule(runtime: Runtime, entry: Entry, due_at: Micros | None) -> str:
    spec = entry.dag.spec
    if spec.schedule.assets is not None:
        heard = ", ".join(sorted(term.partition(":")[2] for term in runtime.driver.assets.heard(spec.dag_id)))
        had = f"those of {heard}" if heard else "none"
        by_time = "" if due_at is None else f"; its next run by time is due at {_time(due_at)}"
        trouble = "".join(f"; {failure}" for failure in runtime.watchers.failures(entry.dag))
        return f"it waits for updates of {spec.schedule.assets}, and has had {had}{by_time}{trouble}"
    if due_at is not None:
        return f"its next run is due at {_time(due_at)}"
    if spec.schedule.timetable == "NullTimetable":
        return "it has no schedule, and waits to be triggered"
    return "its schedule has no more runs, so it waits to be triggered"


def _last_failure(runtime: Runtime, dag_id: str) -> str | None:
    history = runtime.driver.history
    run = history.latest_run(dag_id)
    if run is None or run.state is not RunState.FAILED:
        return None
    row = next((row for row in history.tasks(run.key) if row.state is TaskState.FAILED), None)
    cause = f"in the task {row.name} ({_reason(row)})" if row else f"as {explain_run(run.reason)}"
    return f"its latest run {run.run_id} failed, {cause}"


def _why_stuck(runtime: Runtime) -> str:
    return _sentence(f"nothing starts until the store can be written: {runtime.driver.trouble}")


def _gate(runtime: Runtime, entry: Entry) -> str | None:
    spec = entry.dag.spec
    if not entry.dag.loaded and (runtime.scheduling or runtime.folder):
        return _why_no_code(runtime, entry)
    if entry.is_paused:
        has_failed_too_often = 0 < spec.max_consecutive_failures <= entry.dag.failures_in_a_row
        cause = f", after {entry.dag.failures_in_a_row} failed runs in a row" if has_failed_too_often else ""
        return f"the DAG is paused{cause} (`tideloop dags unpause {spec.dag_id}`)"
    return None


def _why_no_code(runtime: Runtime, entry: Entry) -> str:
    path = entry.dag.spec.fileloc
    folder = runtime.folder
    if entry.doubt is not None and entry.doubt.loss is None:
        return "it waits a moment, in case files are still being copied into the DAG folder"
    if entry.doubt is not None:
        seconds = max(1, round(entry.doubt.seconds_left))
        return (
            f"it waits {seconds} s more in case its file is half-written: {path} has lost {entry.doubt.loss}"
        )
    if folder is None or not folder.holds(path):
        return "it waits for its code, which this engine does not have"
    if error := folder.errors().get(path):
        return f"it waits for its file to load: {error.splitlines()[0]}"
    if not os.path.exists(path):
        return f"it waits for its file, which is missing: {path}. To give a run up, mark it failed"
    return f"it waits for its file, which no longer has the DAG: {path}. To give a run up, mark it failed"


def _why_run(runtime: Runtime, entry: Entry, run: Run) -> str:
    if _has_lost_version(run):
        return (
            f"its run began on version {run.graph.spec.version} of the DAG, which this engine does not have. "
            "Give it that version again, or to give the run up, mark it failed"
        )
    if run.row.is_postponed:
        return f"its run is queued until its run_after, {_time(run.row.run_after)}"
    if run.is_held:
        return f"its backfill is paused (`tideloop backfill unpause {run.row.backfill}`)"
    if not run.is_allowed:
        return _gate(runtime, entry) or _NO_DAEMON
    return f"its run is queued until one of the DAG's max_active_runs={entry.dag.spec.max_active_runs} ends"


def _has_lost_version(run: Run) -> bool:
    return run.dag.loaded and not run.graph.loaded


def _why_task(runtime: Runtime, entry: Entry, task: TaskInstance) -> str:
    row = task.row
    run = task.run
    attempt = runtime.dispatcher.live.get(task.attempt or 0)
    if task.stopping is not None:
        return _STOPPING
    if attempt is not None:
        if row.awaits_trigger and (deferral := attempt.order.deferral):
            return f"it is deferred, and waits for its trigger {deferral.trigger}"
        if row.state is TaskState.QUEUED:
            return f"it is queued, and waits for {runtime.dispatcher.awaited_by(attempt)}"
        if (turn := attempt.waiting and attempt.waiting.turn) is not None:
            return f"it is a sensor, and to poke again {_slot(runtime, turn.ticket)}"
        if row.due_at is not None and (attempt.waiting_for or row.deferral is None):
            doing = f"waits for {attempt.waiting_for}" if attempt.waiting_for else "is poking now"
            return f"it is a sensor, and {doing}"
        return f"it is running, since {_time(row.started_at)}"
    if _has_lost_version(run):
        return _why_run(runtime, entry, run)
    if row.state is TaskState.AWAITING_INPUT and task.ticket is None:
        return why_input(runtime, row)
    if row.owes_callback and run.is_allowed:
        return "it waits for its callbacks to end"
    if row.state in (None, TaskState.UP_FOR_RETRY) and (waits := _upstream(task)):
        return waits
    if row.state is TaskState.UP_FOR_RETRY and row.due_at and row.due_at > runtime.driver.clock.wall():
        return f"it waits for its retry at {_time(row.due_at)}: try {row.try_number} failed ({_reason(row)})"
    depends_on_past = row.state is None and task.node is not None and task.node.spec.depends_on_past
    if depends_on_past and (blocker := runtime.past.find_blocker(task)):
        state = blocker.state or "not done"
        return f"it depends on the previous run {blocker.run.run_id}, whose task {blocker.task_id} is {state}"
    if not run.is_allowed:
        return _why_run(runtime, entry, run)
    if task.occupant is not None:
        return "it waits for the code of its last attempt to end"
    if task.timer is not None:
        return f"it is a sensor, and waits for its next poke at {_time(row.due_at)}"
    return _slot(runtime, task.ticket)


def why_input(runtime: Runtime, row: TaskRow) -> str:
    """Say what a task in `awaiting_input` waits for, and which command gives it that."""
    until = "" if row.due_at is None else f", until {_time(row.due_at)}"
    asked = runtime.driver.inputs.find(row, InputKind.ANSWER)
    if asked is None or asked.question is None:
        return f"it waits for a signal{until} (`tideloop tasks signal`)"
    question = asked.question
    return f"it waits for {question.awaited} to answer {question.subject[:200]!r}{until} (`tideloop tasks respond`)"


def _upstream(task: TaskInstance) -> str | None:
    node = task.node
    run = task.run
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


def _slot(runtime: Runtime, ticket: Ticket | None) -> str:
    for limit, amount in ticket.needs if ticket else ():
        if limit.pace is not None and (not amount or limit.used + amount <= limit.slots):
            return (
                f"it waits for its turn in {_limit_name(limit)}, whose rate is {limit.pace.rate:g} a second"
            )
        if not limit.has_room_for(amount):
            return _why_limit(runtime, limit)
    slots = runtime.driver.core.tasks.slots
    return f"it waits for a slot of parallelism: {slots.running} of {slots.parallelism} are taken"


def _why_limit(runtime: Runtime, limit: Limit) -> str:
    pools = {DEFAULT_POOL, *runtime.driver.history.pools()}
    if limit.kind is LimitKind.POOL and limit.name not in pools:
        return f"it waits for {_limit_name(limit)}, which does not exist (`tideloop pools set`)"
    holders = Counter[str]()
    for attempt in runtime.dispatcher.live.values():
        task = attempt.task
        if task is not None and any(held is limit for held, _ in task.held):
            waiting = " (a waiting sensor)" if task.row.due_at else ""
            holders[f"{task.run.row.dag_id}.{task.row.task_id}{waiting}"] += 1
    by = f", by {', '.join(name for name, _ in holders.most_common(3))}" if holders else ""
    return f"it waits for room in {_limit_name(limit)}: {limit.used} of {limit.slots} slots are taken{by}"


def _limit_name(limit: Limit) -> str:
    return f"the pool {limit.name}" if limit.kind is LimitKind.POOL else limit.kind.value


def _task_to_explain(run: Run) -> TaskInstance | None:
    return next((task for task in run.tasks.values() if task.active or task in run.held), None)


def _reason(row: TaskRow) -> str:
    return (row.reason or "").partition("\n")[0].rstrip(".")


def _time(at: Micros | None) -> str:
    return to_datetime(at or 0).isoformat(timespec="seconds")


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}."
