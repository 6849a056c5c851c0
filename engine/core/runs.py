"""Rules about a whole run: its place in its DAG's queue, which tasks it has, and how it ends."""

from heapq import heappop, heappush

from ..model.instants import Micros
from ..model.specs import DagSpec
from ..model.states import FAILURES, FINISHED, RunState, RunType, TaskState
from .state import Dag, Node, Run


def join_line(run: Run) -> None:
    """Give a queued run its place among its DAG's new runs, or among the repairs."""
    dag = run.dag
    row = run.row
    if row.started_at is not None or row.backfill is not None:
        heappush(dag.repairs, (run.date, row.key))
        return
    # One that is dated before another in the line may be what the running ones wait for.
    if dag.fresh and run.date < dag.latest_fresh:
        heappush(dag.repairs, (run.date, row.key))
    else:
        dag.latest_fresh = run.date
    if row.is_test:
        dag.fresh.appendleft(run)
    else:
        dag.fresh.append(run)


def next_in_line(dag: Dag) -> list[Run]:
    """The first new run and the earliest repair, of those that are still queued and may start."""
    heads: list[Run] = []
    while dag.fresh:
        run = dag.fresh[0]
        if dag.queued.get(run.row.key) is run and run.is_allowed:
            heads.append(run)
            break
        dag.fresh.popleft()
    while dag.repairs:
        _, key = dag.repairs[0]
        run = dag.queued.get(key)
        if run is not None and run.is_allowed:
            heads.append(run)
            break
        heappop(dag.repairs)
    return heads


def tasks_outside_their_dates(spec: DagSpec, date: Micros | None, run_type: RunType) -> list[str]:
    """The tasks that are left out of a run, as in Airflow, because its logical date is outside their own dates."""
    if date is None:
        return []
    # Airflow also empties a manual run outside the DAG's own dates. The native API runs what was asked for.
    if run_type is RunType.MANUAL and spec.dialect.airflow:
        earliest = None if spec.moving_start else spec.schedule.earliest
        if not _within(date, earliest, spec.schedule.latest):
            return [task.task_id for task in spec.tasks]
    return [task_id for task_id, window in spec.windows.items() if not _within(date, *window)]


def _within(date: Micros, start: Micros | None, end: Micros | None) -> bool:
    return (start is None or start <= date) and (end is None or date <= end)


def has_nothing_left(run: Run) -> bool:
    """Whether every task of a queued run has finished. A removed task that is back in its DAG has yet to run."""
    rows = [task.row for task in run.tasks.values() if not task.row.is_surplus]
    left = {row.task_id for row in rows if row.state not in FINISHED or row.state is TaskState.REMOVED}
    done = {row.task_id for row in rows} - left
    return run.graph.nodes.keys() <= done.union(run.row.excluded or ())


def state_in_marked_run(old: TaskState | None, marked: RunState) -> TaskState | None:
    """The state that a task is given when its run is marked."""
    if marked is RunState.SUCCESS:
        return old if old is TaskState.REMOVED else TaskState.SUCCESS
    if old in FINISHED:
        return old
    return TaskState.SKIPPED if old is None else TaskState.FAILED


def verdict(run: Run) -> tuple[RunState, str]:
    """The state and reason that a run ends with, once all its tasks have finished.

    Only the last tasks decide, so a clean-up task that succeeds hides a failure before it.
    """
    if run.row.ends_as is not None:
        return run.row.ends_as, run.row.reason or f"marked {run.row.ends_as}"
    if not run.graph.nodes and run.tasks:
        return RunState.FAILED, "dag_removed"
    for task in run.tasks.values():
        if task.row.state in FAILURES and task.node is not None and _failure_decides(run, task.node):
            return RunState.FAILED, "task_failure"
    return RunState.SUCCESS, "success"


def _failure_decides(run: Run, node: Node) -> bool:
    if node.decides_run:
        return True
    if not node.spec.decides_run:
        return False
    if run.graph.spec.fails_fast:  # What came after it was only skipped.
        return True
    # It is a last task of this run, if all that follows it is left out.
    following = [name for name in node.downstream if run.graph.nodes[name].spec.decides_run]
    return bool(run.row.excluded) and not any(name in run.tasks or name in run.mapped for name in following)
