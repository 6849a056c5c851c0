"""`airflow.api.common.mark_tasks`."""

from collections.abc import Collection
from datetime import datetime
from functools import partial

from ..authoring.dag import DAG
from ..authoring.operator import BaseOperator
from ..execution.engine_calls import ask
from ..execution.instances import TaskInstance
from ..execution.marking import chosen_run, mark_tasks
from ..model.errors import AirflowBadRequest
from ..model.records import task_key
from ..model.requests.steering import MarkRun
from ..model.states import FINISHED, RUN_ENDED, RunState, TaskState


def set_state(
    *,
    tasks: Collection[BaseOperator | tuple[BaseOperator, int]],
    run_id: str | None = None,
    execution_date: datetime | None = None,
    upstream: bool = False,
    downstream: bool = False,
    future: bool = False,
    past: bool = False,
    state: TaskState = TaskState.SUCCESS,
    commit: bool = False,
    session: object = None,
) -> list[TaskInstance]:
    """Return the task instances that have another state. With `commit` they get this one, and nothing is cleared."""
    pairs = [each if isinstance(each, tuple) else (each, -1) for each in tasks]
    if not pairs:
        return []
    dag_ids = {task.dag_id for task, _ in pairs}
    if len(dag_ids) > 1:
        raise AirflowBadRequest(
            f"The tasks belong to several DAGs: {', '.join(sorted(dag_ids))}. Mark each apart."
        )
    found = mark_tasks(
        pairs[0][0].dag,
        [task_key(task.task_id, index) for task, index in pairs],
        state=state,
        run_id=run_id,
        execution_date=execution_date,
        upstream=upstream,
        downstream=downstream,
        future=future,
        past=past,
        commit=False,
    )
    if commit:
        for ti in found:
            ti.set_state(state)
    return found


def _set_run_state(
    state: RunState,
    *,
    dag: DAG,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    commit: bool = False,
    session: object = None,
) -> list[TaskInstance]:
    """Mark a run as the console does, and return the task instances that this changes."""
    run = chosen_run(dag, run_id, execution_date)
    if state not in RUN_ENDED:
        if commit:
            run.store_state(state)
        return []
    settled = {TaskState.SUCCESS} if state is RunState.SUCCESS else FINISHED
    changed = [ti for ti in run.get_task_instances() if ti.state not in settled]
    if commit:
        ask(MarkRun(*run.names, str(state)))
        for ti in changed:
            ti.refresh_from_db()
    return changed


set_dag_run_state_to_success = partial(_set_run_state, RunState.SUCCESS)
set_dag_run_state_to_failed = partial(_set_run_state, RunState.FAILED)
set_dag_run_state_to_running = partial(_set_run_state, RunState.RUNNING)
set_dag_run_state_to_queued = partial(_set_run_state, RunState.QUEUED)
