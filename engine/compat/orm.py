"""Airflow's `Client`, and the functions with which a project sets up its database."""

from __future__ import annotations

from typing import Any, NoReturn

from ..authoring.connections import Connection
from ..authoring.host import configured_host
from ..execution.other_runs import trigger_dag
from ..model.refusals import Refused, refusal
from .session import create_session


def initdb(*_: object, **__: object) -> None:
    """The store makes and upgrades itself when it is opened. So there is nothing to do ahead of that."""


def resetdb(*_: object, **__: object) -> None:
    """Empty a test's store."""
    if not configured_host().is_throwaway:
        raise refusal("db", "resetdb")
    from ..testing.host import sandbox_host  # only a test needs it

    sandbox_host().reset()


def merge_conn(conn: Connection, session: object = None) -> None:
    """Store a connection, unless one with its id is there."""
    with create_session() as own:
        if not own.query(Connection).filter_by(conn_id=conn.conn_id).count():
            own.add(conn)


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
