"""Clearing and marking from a task or a callback. The Engine's own commands do the work."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime

from ..authoring.dag import DAG
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.records import TaskKey, split_key, task_key
from ..model.requests.steering import ClearTasks, MarkTask, PreviewClear
from ..model.states import RunState, TaskState
from ..model.views import TaskRef
from .engine_calls import ask, blocking_host
from .instances import TaskInstance
from .runs import DagRun
from .searches import micros_of, run_named, runs_with


def clear_task_instances(
    tis: Iterable[TaskInstance],
    session: object = None,
    activate_dag_runs: bool | None = None,
    dag: object = None,
    dag_run_state: RunState | bool = RunState.QUEUED,
    run_on_latest_version: bool = False,
    prevent_running_task: bool | None = None,
) -> None:
    """Have these run again. With `dag_run_state=False`, a run that has ended is not taken up again."""
    tis = [ti for ti in tis if ti.state != TaskState.REMOVED and not _is_own_retry(ti)]
    running = [ti for ti in tis if ti.state == TaskState.RUNNING] if prevent_running_task else []
    if running:
        raise AirflowBadRequest(
            f"{running[0]!r} is running, and prevent_running_task is set. Nothing was cleared."
        )
    if dag_run_state is False or activate_dag_runs is False:
        for ti in sorted(tis, key=lambda ti: ti.is_own):
            ti.set_state(None)
        return
    keys: dict[tuple[str, str], list[TaskKey]] = {}
    own_run = next((ti.dag_run.names for ti in tis if ti.is_own), None)
    for ti in tis:
        blocking_host(ti.dag_run.dag)
        keys.setdefault(ti.dag_run.names, []).append(task_key(ti.task_id, ti.map_index))
    # Clearing the caller stops it, so its run comes last.
    for dag_id, run_id in sorted(keys, key=lambda names: names == own_run):
        ask(ClearTasks(dag_id, run_id, keys[dag_id, run_id]))
    for ti in tis:
        ti.take_cleared()


def _is_own_retry(ti: TaskInstance) -> bool:
    """A retry callback that clears its own task leaves it as it is, or its retries would never run out."""
    return ti.is_own and ti.state == TaskState.UP_FOR_RETRY


def instances_to_clear(
    dag: DAG,
    task_ids: Collection[TaskKey] | None,
    run_id: str | None,
    start: datetime | None,
    end: datetime | None,
    **options: bool,
) -> list[TaskInstance]:
    """What the Engine's `clear` would take with these options."""
    blocking_host(dag)
    if task_ids is not None:
        task_ids = [key for key in task_ids if split_key(key)[0] in dag.task_dict]
    preview = PreviewClear(dag.dag_id, run_id, task_ids, micros_of(start), micros_of(end), **options)
    return _instances(ask(preview), dag)


def mark_tasks(
    dag: DAG,
    keys: Iterable[TaskKey],
    *,
    state: str,
    run_id: str | None = None,
    execution_date: datetime | None = None,
    commit: bool = True,
    session: object = None,
    **options: bool,
) -> list[TaskInstance]:
    """Mark as the console does, which also clears the failed tasks downstream. Returns what changes.

    The options are `upstream`, `downstream`, `past` and `future`.
    """
    run = chosen_run(dag, run_id, execution_date)
    changed: list[TaskRef] = []
    for key in keys:
        task_id, map_index = split_key(key)
        changed += ask(MarkTask(*run.names, task_id, map_index, str(state), preview=not commit, **options))
    return _instances(changed, dag)


def chosen_run(dag: DAG, run_id: str | None, date: datetime | None) -> DagRun:
    if (run_id is None) == (date is None):
        raise AirflowBadRequest("Give either a run_id or an execution_date, and not both.")
    found = runs_with({"dag_id": dag.dag_id, "run_id": run_id, "logical_date": date}, dag=dag)
    if not found:
        raise AirflowNotFoundException(f"The DAG {dag.dag_id!r} has no run {run_id or date}.")
    return found[0]


def _instances(named: Iterable[TaskRef], dag: DAG) -> list[TaskInstance]:
    """The task instances that an answer names, as they now stand."""
    keys: dict[tuple[str, str], set[TaskKey]] = {}
    for each in named:
        keys.setdefault((each.dag_id, each.run_id), set()).add(task_key(each.task_id, each.map_index))
    runs = [run for names in keys if (run := run_named(*names, dag))]
    return [ti for run in runs for ti in run.get_task_instances() if ti.row.key in keys[run.names]]
