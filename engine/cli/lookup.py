"""Finding the DAGs and runs that a command line names."""

import re
from contextlib import suppress
from datetime import datetime

from ..model.dates import read_date
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.settings import load_settings
from ..service.wire import Client
from .output import Row


def select_dags(client: Client, dag_id: str, is_regex: bool) -> list[str]:
    if not is_regex:
        return [dag_id]
    try:
        pattern = re.compile(dag_id)
    except re.error as error:
        raise AirflowBadRequest(f"{dag_id!r} is not a regular expression: {error}.") from None
    if not (matches := [dag["dag_id"] for dag in client.call("dags") if pattern.search(dag["dag_id"])]):
        raise AirflowNotFoundException(f"No DAG id matches {dag_id!r}.")
    return matches


def find_run(client: Client, dag_id: str, run: str | None) -> Row:
    """`run` is a run id or a logical date, or None for the latest."""
    if run is None:
        for latest in client.call("runs", dag_id=dag_id, limit=1):
            return latest
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run yet. See `tideloop dags why {dag_id}`."
        )
    date: datetime | None = None
    with suppress(ValueError):
        date = read_date(run, load_settings().default_timezone)
    if (found := client.call("find_run", dag_id=dag_id, run_id=run, logical_date=date)) is None:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run with the id or date {run!r}. See `tideloop dags list-runs {dag_id}`."
        )
    return found
