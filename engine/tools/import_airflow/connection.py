"""A read-only connection to Airflow's database, from its URL as airflow.cfg has it."""

import os
import re
import sqlite3
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event, exc

from ...model.errors import AirflowBadRequest, TideloopError
from ...model.files import without_bom

_DRIVERS = {
    "sqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_CONNECT_SECONDS = 30


@contextmanager
def connect(text: str) -> Generator[sa.Connection]:
    """Connect to the database. Each transaction sees one moment of it, and the server refuses any write."""
    url = read_url(text)
    engine = _engine(url)
    try:
        try:
            connection = engine.connect()
        except TypeError as error:  # the URL was written for another driver
            raise AirflowBadRequest(
                f"The URL has an option that {url.drivername} does not take: {error}."
            ) from None
        with connection:
            yield connection
    except exc.DBAPIError as error:
        where = url.set(query={}).render_as_string(hide_password=True)
        raise TideloopError(f"Cannot read {where}: {' '.join(str(error.orig).split())}") from None
    finally:
        engine.dispose()


def read_url(text: str) -> sa.URL:
    """Parse a URL, a pasted line of airflow.cfg or a file's path. Our own driver replaces the one named."""
    text = re.sub(r"^\w*sql_alchemy_conn\s*[=:]\s*", "", without_bom(text).strip(), flags=re.IGNORECASE)
    text = text.strip("'\"").replace("%%", "%")  # airflow.cfg doubles each percent sign
    if "://" not in text and os.path.isfile(text):
        return sa.URL.create("sqlite", database=text)
    try:
        url = sa.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):  # the message leaves it out, since it may hold a password
        raise AirflowBadRequest(
            "That is neither a file nor a database URL. Give sql_alchemy_conn from airflow.cfg, such as "
            "postgresql://user:password@host/airflow, and percent-encode any @ in the password."
        )
    kind = url.drivername.partition("+")[0].lower()
    if kind not in _DRIVERS:
        raise AirflowBadRequest(f"Tideloop imports from SQLite, PostgreSQL and MySQL, not from {kind}.")
    return url.set(drivername=_DRIVERS[kind])


def _engine(url: sa.URL) -> sa.Engine:
    if url.drivername == "sqlite":
        file = Path(url.database or "").expanduser().absolute()
        if not file.is_file():
            raise AirflowBadRequest(
                f"There is no file {file}. An absolute path takes four slashes: sqlite:////opt/airflow/airflow.db."
            )
        uri = f"{file.as_uri()}?mode=ro"
        engine = sa.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(uri, _CONNECT_SECONDS, uri=True, isolation_level=None),
        )
        # The driver would begin a transaction only before a write.
        event.listen(engine, "begin", _begin)
        return engine
    options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS}
    if url.get_backend_name() == "mysql":
        options |= {"init_command": "SET time_zone = '+00:00'", "charset": "utf8mb4"}
    engine = sa.create_engine(
        url,
        isolation_level="REPEATABLE READ",
        connect_args=options,
        execution_options={"postgresql_readonly": True},
    )
    if url.get_backend_name() == "mysql":
        event.listen(engine, "begin", _begin_read_only)
    return engine


def _begin(connection: sa.Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def _begin_read_only(connection: sa.Connection) -> None:
    connection.exec_driver_sql("START TRANSACTION READ ONLY")
