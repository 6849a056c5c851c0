"""The parts of `airflow.api` with which older DAGs trigger and ask about one another."""

from datetime import datetime
from typing import Any, NoReturn

from ..execution.other_runs import find_runs, trigger_dag
from ..model.errors import AirflowNotFoundException
from ..model.refusals import Refused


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


class Client:
    """`airflow.api.client.local_client.Client`."""

    def __init__(self, api_base_url: object = None, auth: object = None, session: object = None) -> None:
        pass

    def trigger_dag(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        run = trigger_dag(*args, **kwargs)
        facts = (
            "dag_id",
            "conf",
            "logical_date",
            "data_interval_start",
            "data_interval_end",
            "run_type",
            "state",
        )
        return {"dag_run_id": run.run_id} | {name: getattr(run, name) for name in facts}

    def __getattr__(self, name: str) -> NoReturn:
        raise Refused(f"Tideloop does not support Client.{name}. Use the `tideloop` command or the REST API.")
