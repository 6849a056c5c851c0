"""The jobs that run the user's code for a deadline: one works out its time, and one tells that it was missed."""

from datetime import datetime
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import msgspec

from ..authoring.dag import DAG
from ..authoring.deadlines import DeadlineAlert, VariableInterval
from ..model.deadlines import DeadlineRow
from ..model.errors import AirflowException
from ..model.instants import maybe_datetime, maybe_micros, span, to_pendulum
from ..model.lookup import by_name
from ..model.requests.attempts import ReportDeadline
from .instances import DagRun


def alert_of(dag: DAG, deadline: DeadlineRow) -> DeadlineAlert:
    """Find a deadline's alert in the DAG as it is now: by its name, or else by its place."""
    alerts = dag.deadline or []
    for alert in (*alerts[deadline.number : deadline.number + 1], *alerts):
        if deadline.name is not None and alert.name == deadline.name:
            return alert
    if deadline.number < len(alerts):
        return alerts[deadline.number]
    raise AirflowException("The DAG no longer has this deadline.")


def deadline_time(run: DagRun, deadline: DeadlineRow) -> None:
    """Tell the engine when a deadline is due. A reference that gives None leaves the run without it."""
    alert = alert_of(run.dag, deadline)
    since = deadline.since
    if since is None:
        session = by_name("engine.compat.session:Session")()
        since = maybe_micros(alert.reference.tl_evaluate(session, dag_id=run.dag_id, run_id=run.run_id))
    interval = alert.interval.resolve() if isinstance(alert.interval, VariableInterval) else alert.interval
    if since is not None:
        run.host.ask(ReportDeadline(since + span(interval)))


def deadline_alert(run: DagRun, deadline: DeadlineRow) -> Any:
    """Call a missed deadline's callback."""
    assert deadline.due_at is not None
    due = to_pendulum(deadline.due_at)
    alert = alert_of(run.dag, deadline)
    run.host.write(
        f"The run has missed its deadline of {due.isoformat()}, so {alert.callback.path} is called.\n"
    )
    identity = uuid5(NAMESPACE_URL, f"{run.dag_id}/{run.run_id}/deadlines/{deadline.number}")
    context = {"dag_run": _as_json(run), "deadline": {"id": str(identity), "deadline_time": due}}
    return alert.callback.tl_call(context)


def _as_json(run: DagRun) -> dict[str, Any]:
    """The run with the names and the forms of the REST API, which is how Airflow gives it to such a callback."""
    row = run.row
    start = maybe_datetime(row.started_at)
    end = maybe_datetime(row.ended_at)
    times: dict[str, datetime | None] = {
        "logical_date": maybe_datetime(row.logical_date),
        "queued_at": maybe_datetime(row.queued_at),
        "start_date": start,
        "end_date": end,
        "data_interval_start": maybe_datetime(row.interval_start),
        "data_interval_end": maybe_datetime(row.interval_end),
        "run_after": maybe_datetime(row.run_after),
    }
    return msgspec.to_builtins(times) | {
        "dag_run_id": row.run_id,
        "dag_id": row.dag_id,
        "dag_display_name": run.dag.dag_display_name,
        "duration": (end - start).total_seconds() if start and end else None,
        "run_type": row.run_type.value,
        "state": row.state.value,
        "conf": run.conf,
        "note": run.note,
        "triggering_user_name": run.triggering_user_name,
    }
