"""Airflow's database objects. The common reads work; the rest say at use what to call instead."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from functools import wraps
from typing import Any, NoReturn, Self

from ..execution.dag_models import DagModel
from ..execution.instances import TaskInstance
from ..execution.marking import clear_task_instances
from ..execution.other_runs import trigger_dag
from ..model.errors import AirflowException
from ..model.signatures import signature_of
from .xcoms import XCom

__all__ = ["DagModel", "TaskInstance", "XCom", "clear_task_instances"]

_READS = (
    "In a task, use DagRun.find, dag_run.get_task_instances, ti.xcom_pull, Variable or BaseHook.get_connection. "
    "For the rest, use the `tideloop` command or the REST API."
)
_CLEAN = "To delete old history, use `tideloop db clean`."
_MENDS = {
    "Pool": "Use `tideloop pools`, or the REST API.",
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
    """It stores what code assigns to the runs and task instances that it has been given."""

    def __init__(self) -> None:
        self._tracked: list[Any] = []

    def __getattr__(self, name: str) -> NoReturn:
        raise NoDatabase(f"session.{name}")

    def add_all(self, records: Iterable[Any]) -> None:
        self._tracked += records

    def add(self, record: Any) -> Any:
        record.store()
        self._tracked.append(record)
        return record

    def commit(self) -> None:
        for record in self._tracked:
            record.store()

    def close(self, *_: object) -> None:
        self._tracked.clear()

    def __enter__(self) -> Self:
        return self

    merge = add
    flush = commit
    __exit__ = rollback = close


@contextmanager
def create_session() -> Generator[Session]:
    session = Session()
    yield session
    session.commit()


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = signature_of(function)

    @wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if "session" in signature.bind_partial(*args, **kwargs).arguments:
            return function(*args, **kwargs)
        with create_session() as session:
            return function(*args, **kwargs, session=session)

    return with_session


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
