"""Starting runs from a task."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from typing import Any

from ..authoring.host import now
from ..model.records import RunRequest
from ..model.refusals import refusal
from ..model.requests.runs import StartRun
from ..model.states import RunType
from .engine_calls import blocking_host
from .runs import DagRun, conf_as_json
from .searches import as_run, micros_of

find_runs = DagRun.find


class DagRunTriggeredByType(Enum):
    """Airflow 3 has code say who makes a run. Here the audit log tells that."""

    CLI = "cli"
    OPERATOR = "operator"
    REST_API = "rest_api"
    UI = "ui"
    TEST = "test"
    TIMETABLE = "timetable"
    ASSET = "asset"
    BACKFILL = "backfill"


def start_run(dag_id: str, conf: Mapping[str, Any] | str | None, **options: Any) -> DagRun:
    """The options are those of a `RunRequest`."""
    request = RunRequest(dag_id, conf_as_json(dag_id, conf), **options)
    return as_run(blocking_host().ask(StartRun(request)))


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: Mapping[str, Any] | str | None = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
    *,
    logical_date: datetime | None = None,
    run_after: datetime | None = None,
    run_type: str = RunType.MANUAL,
    note: str | None = None,
    partition_key: str | None = None,
    triggered_by: object = None,
    triggering_user_name: object = None,
    session: object = None,
) -> DagRun:
    refused = {
        "run_type": run_type != RunType.MANUAL,
        "partition_key": partition_key is not None,
    }
    for name, is_given in refused.items():
        if is_given:
            raise refusal("trigger_dag", name)
    date = logical_date or execution_date or (None if run_after else now())
    if date is not None and replace_microseconds:
        date = date.replace(microsecond=0)
    return start_run(
        dag_id, conf, run_id=run_id, logical_date=micros_of(date), note=note, run_after=micros_of(run_after)
    )
