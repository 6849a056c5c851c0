"""The reads of `airflow.api.common.experimental`, with which older DAGs ask about one another."""

from datetime import datetime
from typing import Any

from ..execution.other_runs import find_runs
from ..model.errors import AirflowNotFoundException


def _run_at(dag_id: str, execution_date: datetime) -> Any:
    runs = find_runs(dag_id, execution_date=execution_date)
    if not runs:
        raise AirflowNotFoundException(f"The DAG {dag_id!r} has no run for {execution_date}.")
    return runs[0]


def get_dag_run_state(dag_id: str, execution_date: datetime) -> dict[str, str]:
    return {"state": _run_at(dag_id, execution_date).state}


def get_task_instance(dag_id: str, task_id: str, execution_date: datetime) -> Any:
    found = _run_at(dag_id, execution_date).get_task_instance(task_id)
    if found is None:
        raise AirflowNotFoundException(f"The run of {dag_id!r} for {execution_date} has no task {task_id!r}.")
    return found
