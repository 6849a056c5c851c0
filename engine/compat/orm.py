"""The functions of `airflow.utils.db`, with which a project sets up its database."""

from __future__ import annotations

from ..authoring.connections import Connection
from ..authoring.host import configured_host
from ..model.refusals import refusal
from .session import create_session


def initdb(*_: object, **__: object) -> None:
    """Do nothing: the store makes and upgrades itself when it is opened."""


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
