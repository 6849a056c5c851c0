"""Airflow's `XCom` class: the values of any task, by its names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Self

from ..authoring.host import current_host
from ..authoring.logs import LoggingMixin
from ..execution.attributes import derived
from ..execution.engine_calls import ask
from ..execution.runs import DagRun
from ..execution.searches import micros_of, run_named, runs_with, xcom_query
from ..execution.task_record import TaskInstanceKey
from ..execution.xcom_backend import backend_of, read_xcom
from ..model import values
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.instants import maybe_datetime, to_datetime
from ..model.query import UNLIMITED
from ..model.query_fields import XComQuery
from ..model.records import RETURN_KEY, TaskRow
from ..model.refusals import refuses
from ..model.requests.runs import SearchXComs
from ..model.requests.steering import RemoveXComs
from ..model.requests.xcoms import GetXComs
from ..model.results import FoundXCom


class FoundXComs(list["XCom"]):
    """What `get_many` found. It has the few methods of a query that code calls on that."""

    def all(self) -> Self:
        return self

    def first(self) -> XCom | None:
        return self[0] if self else None

    def count(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return len(self)

    def limit(self, most: int) -> FoundXComs:
        return FoundXComs(self[:most])

    def delete(self, synchronize_session: object = None) -> int:
        XCom.delete(self)
        return len(self)


@refuses("XCom")
class XCom(LoggingMixin):
    XCOM_RETURN_KEY = RETURN_KEY

    def __init__(self, found: FoundXCom) -> None:
        self._found = found

    key = derived(lambda xcom: xcom._found.key)
    value = derived(lambda xcom: values.decode(xcom._found.text))
    dag_id = derived(lambda xcom: xcom._found.dag_id)
    run_id = derived(lambda xcom: xcom._found.run_id)
    task_id = derived(lambda xcom: xcom._found.task_id)
    map_index = derived(lambda xcom: xcom._found.map_index)
    timestamp = derived(lambda xcom: to_datetime(xcom._found.at))
    logical_date = derived(lambda xcom: maybe_datetime(xcom._found.logical_date))
    execution_date = derived(lambda xcom: xcom.logical_date)
    dag_run = derived(lambda xcom: run_named(xcom.dag_id, xcom.run_id))
    dag_run_id = derived(lambda xcom: xcom.dag_run.id)

    @staticmethod
    def deserialize_value(result: XCom) -> Any:
        """Read the real value of an XCom that was found. With a backend, `value` is only what the store keeps."""
        names = {name: getattr(result, name) for name in ("key", "task_id", "dag_id", "run_id", "map_index")}
        return read_xcom(current_host().settings, result._found.text, **names)

    @staticmethod
    def serialize_value(value: Any, **names: Any) -> Any:
        return _configured_class().serialize_value(value, **names)

    @staticmethod
    def purge(xcom: Any, session: object = None, *args: object) -> None:
        _configured_class().purge(xcom, session, *args)

    def orm_deserialize_value(self) -> Any:
        return self.value

    @staticmethod
    def matching(query: XComQuery) -> FoundXComs:
        found = ask(SearchXComs(query, UNLIMITED))
        return FoundXComs(map(XCom, found))

    @staticmethod
    def get_many(
        execution_date: datetime | None = None,
        key: str | None = None,
        task_ids: str | Iterable[str] | None = None,
        dag_ids: str | Iterable[str] | None = None,
        map_indexes: int | Iterable[int] | None = None,
        include_prior_dates: bool = False,
        limit: int | None = None,
        session: object = None,
        *,
        run_id: str | None = None,
    ) -> FoundXComs:
        """Find the XComs that fit. Those of the latest run come first."""
        _require_one(execution_date, run_id)
        query = xcom_query(
            {"key": key or None, "task_id": task_ids, "dag_id": dag_ids, "map_index": map_indexes}
        )
        if include_prior_dates and run_id is not None:
            runs = runs_with({"dag_id": dag_ids, "run_id": run_id}, latest=1)
            execution_date = runs[0].logical_date if runs else None
        if execution_date is None:
            query = query.having({"run_id": run_id})
        elif include_prior_dates:
            query = query.also("logical_date", "<=", micros_of(execution_date))
        else:
            query = query.having({"logical_date": micros_of(execution_date)})
        return XCom.matching(replace(query.sorted_by("logical_date", "desc"), limit=limit or UNLIMITED))

    @staticmethod
    def get_one(
        execution_date: datetime | None = None,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        """Read one value. In a task, the DAG and the run are its own unless they are given."""
        host = current_host()
        if host.context is not None:
            dag_id = dag_id or host.context["dag"].dag_id
            run_id = None if execution_date else run_id or host.context["run_id"]
        if dag_id is None or run_id is None:
            many = XCom.get_many(
                execution_date, key, task_id, dag_id, map_index, include_prior_dates, 1, run_id=run_id
            )
            return XCom.deserialize_value(many[0]) if many else None
        index = -1 if map_index is None and key and task_id else map_index
        indexes = None if index is None else [index]
        [text] = host.ask(GetXComs(dag_id, run_id, [task_id], key, include_prior_dates, indexes))
        if not isinstance(text, str):
            return None
        return read_xcom(
            host.settings, text, key=key, task_id=task_id, dag_id=dag_id, run_id=run_id, map_index=index
        )

    @staticmethod
    def get_value(*, ti_key: TaskInstanceKey, key: str = RETURN_KEY, session: object = None) -> Any:
        return XCom.get_one(
            None, key, ti_key.task_id, ti_key.dag_id, run_id=ti_key.run_id, map_index=ti_key.map_index
        )

    @staticmethod
    def get_all(
        *, key: str, dag_id: str, task_id: str, run_id: str, include_prior_dates: bool = False
    ) -> list[Any] | None:
        """Read the values of all of a task's indexes, in order."""
        found = XCom.get_many(None, key, task_id, dag_id, None, include_prior_dates, run_id=run_id)
        return [
            XCom.deserialize_value(xcom) for xcom in sorted(found, key=lambda xcom: xcom.map_index)
        ] or None

    @staticmethod
    def set(
        key: str,
        value: Any,
        task_id: str,
        dag_id: str,
        execution_date: datetime | None = None,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int = -1,
        dag_result: bool = False,
    ) -> None:
        run = _run(dag_id, execution_date, run_id)
        run.instance_of(TaskRow(run.row.key, task_id, map_index)).xcom_push(key, value)

    @staticmethod
    async def aget_one(**names: Any) -> Any:
        return await current_host().call(partial(XCom.get_one, **names))

    @staticmethod
    async def aget_value(**names: Any) -> Any:
        return await current_host().call(partial(XCom.get_value, **names))

    @staticmethod
    async def aget_all(**names: Any) -> Any:
        return await current_host().call(partial(XCom.get_all, **names))

    @staticmethod
    async def aset(key: str, value: Any, **names: Any) -> None:
        await current_host().call(partial(XCom.set, key, value, **names))

    @staticmethod
    def clear(
        execution_date: datetime | None = None,
        dag_id: str = "",
        task_id: str = "",
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> None:
        run = _run(dag_id, execution_date, run_id)
        ask(RemoveXComs(*run.names, task_id, map_index))

    @staticmethod
    def delete(
        key: str | XCom | Iterable[XCom] = (),
        task_id: Any = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
        *,
        xcoms: XCom | Iterable[XCom] = (),
        session: object = None,
    ) -> None:
        """Delete values. Airflow 3 takes the names of one, and Airflow 2 what `get_many` found."""
        if isinstance(key, str):
            index = -1 if map_index is None else map_index
            ask(RemoveXComs(dag_id or "", run_id or "", task_id, index, key))
            return
        given = key or xcoms
        for xcom in [given] if isinstance(given, XCom) else given:
            XCom.delete(xcom.key, xcom.task_id, xcom.dag_id, xcom.run_id, xcom.map_index)

    def __repr__(self) -> str:
        return f'<XCom "{self.key}" ({self.task_id} @ {self.run_id})>'


def _configured_class() -> Any:
    from .xcom_bases import BaseXCom  # it is a subclass

    backend = backend_of(current_host().settings)
    return BaseXCom if backend is None else backend.kind


def _require_one(date: datetime | None, run_id: str | None) -> None:
    if (date is None) == (run_id is None):
        raise AirflowBadRequest("Give either a run_id or an execution_date, and not both.")


def _run(dag_id: str, date: datetime | None, run_id: str | None) -> DagRun:
    _require_one(date, run_id)
    run = run_named(dag_id, run_id) if run_id else DagRun.find_duplicate(dag_id, "", date)
    if run is None:
        raise AirflowNotFoundException(f"The DAG {dag_id!r} has no run {run_id or date}.")
    return run
