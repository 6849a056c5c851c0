"""A task's reach beyond its own run: finding runs, and starting them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import msgspec

from ..authoring.dag import DAG
from ..authoring.host import Host, current_host, now
from ..authoring.operator import BaseOperator
from ..model.dialects import NATIVE
from ..model.errors import AirflowBadRequest, AirflowException
from ..model.instants import maybe_micros, to_micros
from ..model.records import RunRequest, RunRow
from ..model.states import RunType
from .instances import DagRun


class _Tasks(dict[str, BaseOperator]):
    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, task_id: str) -> BaseOperator:
        task = object.__new__(BaseOperator)
        task.task_id, task.task_group = task_id, None
        return task


class _OtherDag:
    """Stands for a DAG whose file this process has not loaded."""

    dialect = NATIVE

    def __init__(self, dag_id: str) -> None:
        self.dag_id, self.task_dict = dag_id, _Tasks()


def _as_run(row: Any, host: Host) -> DagRun:
    run = msgspec.convert(row, RunRow)
    own: DAG | None = host.context["dag"] if host.context is not None else None
    dag: Any = own if own is not None and own.dag_id == run.dag_id else _OtherDag(run.dag_id)
    return DagRun(dag, run, host)


def _blocking_host(call: str) -> Host:
    if (host := current_host()).is_on_loop:
        raise AirflowException(f"{call} would block the event loop. Await it with asyncio.to_thread.")
    return host


def find_runs(
    dag_id: str | Collection[str] | None = None,
    run_id: str | Collection[str] | None = None,
    execution_date: datetime | Collection[datetime] | None = None,
    state: str | None = None,
    external_trigger: bool | None = None,
    no_backfills: bool = False,
    run_type: str | None = None,
    session: object = None,
    execution_start_date: datetime | None = None,
    execution_end_date: datetime | None = None,
    *,
    logical_date: datetime | Collection[datetime] | None = None,
    logical_start_date: datetime | None = None,
    logical_end_date: datetime | None = None,
    latest: int | None = None,
) -> list[DagRun]:
    """`DagRun.find`: oldest first."""
    host = _blocking_host("DagRun.find")
    given: dict[str, Any] = {
        "dag_id": dag_id,
        "run_id": run_id,
        "logical_date": logical_date or execution_date,
        "state": state,
    }
    equal: dict[str, list[Any]] = {
        name: [value] if isinstance(value, str | datetime) else list(value)
        for name, value in given.items()
        if value is not None
    }
    if "logical_date" in equal:
        equal["logical_date"] = [to_micros(date) for date in equal["logical_date"]]
    equal["run_type"] = [
        kind
        for kind in RunType
        if run_type in (None, kind)
        and external_trigger in (None, kind is RunType.MANUAL)
        and not (no_backfills and kind is RunType.BACKFILL_JOB)
    ]
    start, end = logical_start_date or execution_start_date, logical_end_date or execution_end_date
    rows = host.ask("find_runs", equal, maybe_micros(start), maybe_micros(end), latest)
    return [_as_run(row, host) for row in rows]


def start_run(dag_id: str, conf: Mapping[str, Any] | str | None, **options: Any) -> DagRun:
    """The options are those of a `RunRequest`."""
    try:
        text = json.dumps(json.loads(conf) if conf and isinstance(conf, str) else conf or {}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AirflowBadRequest(f"The conf for the DAG {dag_id!r} must be a JSON object: {error}.") from None
    host = _blocking_host("Triggering a run")
    return _as_run(host.ask("start_run", RunRequest(dag_id, text, **options)), host)


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: Mapping[str, Any] | str | None = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
    *,
    logical_date: datetime | None = None,
    triggered_by: object = None,
    session: object = None,
) -> DagRun:
    date = logical_date or execution_date or now()
    at = to_micros(date.replace(microsecond=0) if replace_microseconds else date)
    return start_run(dag_id, conf, run_id=run_id, logical_date=at)
