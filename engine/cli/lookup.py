"""Finding the DAGs and runs that a command line names."""

from contextlib import suppress
from datetime import datetime

from ..model.dates import read_date
from ..model.errors import AirflowNotFoundException
from ..model.settings import load_settings
from ..model.views import RunInfo
from ..service.client import Client, remote


def select_dags(client: Client, dag_id: str, is_regex: bool) -> list[str]:
    """Return the one id that was given or, for a regular expression, the ids that it matches."""
    if is_regex:
        return client.call(remote.dags.dag_ids_matching(dag_id))
    return [dag_id]


def find_run(client: Client, dag_id: str, run: str | None) -> RunInfo:
    """Find the run that a RUN argument names: a run id, a logical date, or None for the latest."""
    if run is None:
        return _latest_run(client, dag_id)
    date: datetime | None = None
    with suppress(ValueError):
        date = read_date(run, load_settings().default_timezone)
    found = client.call(remote.history.find_run(dag_id, run_id=run, logical_date=date))
    if found is None:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run with the id or date {run!r}. See `tideloop dags list-runs {dag_id}`."
        )
    return found


def find_run_ref(client: Client, dag_id: str, run: str | None) -> tuple[str, str]:
    """Find a run as `find_run` does, and return the pair of ids by which commands take it."""
    return dag_id, find_run(client, dag_id, run).run_id


def _latest_run(client: Client, dag_id: str) -> RunInfo:
    runs = client.call(remote.history.runs(dag_id, limit=1))
    if not runs:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run yet. See `tideloop dags why {dag_id}`."
        )
    return runs[0]
