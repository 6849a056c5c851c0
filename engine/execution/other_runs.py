"""Starting runs from a task."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..authoring.host import now
from ..model.records import RunRequest
from .engine_calls import blocking_host
from .runs import DagRun, conf_as_json
from .searches import as_run, micros_of

find_runs = DagRun.find


def start_run(dag_id: str, conf: Mapping[str, Any] | str | None, **options: Any) -> DagRun:
    """The options are those of a `RunRequest`."""
    request = RunRequest(dag_id, conf_as_json(dag_id, conf), **options)
    return as_run(blocking_host().ask("start_run", request))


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
    at = micros_of(date.replace(microsecond=0) if replace_microseconds else date)
    return start_run(dag_id, conf, run_id=run_id, logical_date=at)
