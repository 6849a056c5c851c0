"""Airflow's database objects. The common reads work; the rest say at use what to call instead."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from contextlib import contextmanager
from datetime import datetime
from functools import wraps
from typing import Any, NoReturn, Self

from ..authoring.host import current_host, get_current_context
from ..authoring.operator import BaseOperator
from ..execution import instances
from ..execution.other_runs import find_runs, trigger_dag
from ..model.errors import AirflowException, AirflowNotFoundException
from ..model.records import RETURN_KEY, TaskRow

_READS = (
    "In a task, use DagRun.find, dag_run.get_task_instances, ti.xcom_pull, Variable or BaseHook.get_connection. "
    "For the rest, use the `tideloop` command or the REST API."
)
_CLEAN = "To delete old history, use `tideloop db clean`."
_MENDS = {
    "DagModel": "Use `tideloop dags list`, `details`, `pause` and `unpause`, or the REST API.",
    "Pool": "Use `tideloop pools`, or the REST API.",
    "clear_task_instances": "Use `tideloop tasks clear`, or the REST API.",
    **dict.fromkeys(
        ("DatasetModel", "DatasetEvent", "AssetModel", "AssetEvent"), "Use inlet_events in a task."
    ),
    **dict.fromkeys(("DagTag", "DagCode", "SerializedDagModel", "Trigger", "engine"), _READS),
    **dict.fromkeys(("BaseJob", "Job", "Log", "ImportError", "ParseImportError", "SlaMiss"), _CLEAN),
    **dict.fromkeys(("TaskFail", "TaskReschedule", "RenderedTaskInstanceFields"), _CLEAN),
}
NEW_SESSION = None


class NoDatabase(AirflowException, AttributeError):
    """It is an AttributeError too, for code that only probes."""

    def __init__(self, what: str, mend: str = _READS) -> None:
        super().__init__(f"{what} needs Airflow's database, which Tideloop does not have. {mend}")


class _Table(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise NoDatabase(f"{cls.__name__}.{name}", _MENDS.get(cls.__name__, _READS))

    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        raise NoDatabase(cls.__name__, _MENDS.get(cls.__name__, _READS))


globals().update({name: _Table(name, (), {}) for name in _MENDS})


class Session:
    """It can be opened, handed on and closed, which is all that many DAGs do with one."""

    def __getattr__(self, name: str) -> NoReturn:
        raise NoDatabase(f"session.{name}")

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = commit = rollback = flush = close


@contextmanager
def create_session() -> Generator[Session]:
    yield Session()


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if "session" not in signature.bind_partial(*args, **kwargs).arguments:
            kwargs["session"] = Session()
        return function(*args, **kwargs)

    return with_session


class _Ours(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, instances.TaskInstance)


class TaskInstance(instances.TaskInstance, metaclass=_Ours):
    """As DAGs make one, in order to ask about another task or another date."""

    def __init__(
        self,
        task: BaseOperator,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        map_index: int = -1,
    ) -> None:
        if not (runs := (execution_date or run_id) and find_runs(task.dag_id, run_id, execution_date)):
            raise AirflowNotFoundException(f"The DAG {task.dag_id!r} has no run {run_id or execution_date}.")
        stored = runs[0].get_task_instance(task.task_id, map_index=map_index)
        super().__init__(
            task, stored.row if stored else TaskRow(runs[0].id, task.task_id, map_index), runs[0]
        )


class XCom(metaclass=_Table):
    @staticmethod
    def get_one(
        execution_date: datetime | None = None,
        key: str | None = RETURN_KEY,
        task_id: str | None = None,
        dag_id: str | None = None,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        ti = get_current_context()["ti"]
        if execution_date is not None:
            end = "execution_end_date" if include_prior_dates else "execution_date"
            conditions: dict[str, Any] = {end: execution_date, "latest": 1}
            if not (runs := find_runs(dag_id or ti.dag_id, **conditions)):
                return None
            run_id = runs[0].run_id
        index = -1 if map_index is None else map_index
        return ti.xcom_pull(task_id, dag_id, key, include_prior_dates, run_id=run_id, map_indexes=index)

    @staticmethod
    def get_value(*, ti_key: instances.TaskInstanceKey, key: str = RETURN_KEY, session: object = None) -> Any:
        dag_id, task_id, run_id, _, index = ti_key
        return XCom.get_one(None, key, task_id, dag_id, run_id=run_id, map_index=index)

    @staticmethod
    def set(
        key: str, value: Any, *, dag_id: str, task_id: str, run_id: str, map_index: int = -1, **_: Any
    ) -> None:
        context = current_host().context
        ti = context["ti"] if context is not None else None
        if ti is None or (ti.dag_id, ti.task_id, ti.run_id, ti.map_index) != (
            dag_id,
            task_id,
            run_id,
            map_index,
        ):
            raise AirflowException(f"Only the task {task_id!r} itself can push its XComs.")
        ti.xcom_push(key, value)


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
        raise NoDatabase(f"Client.{name}")
