"""Airflow's database session and `airflow.utils.db`, over the store.

The session has the part of SQLAlchemy's that DAGs and their tests use.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from copy import copy
from functools import partial, wraps
from typing import Any, NoReturn, Self, cast

from ..authoring.connections import Connection
from ..authoring.host import configured_host
from ..model.errors import AlreadyExists
from ..model.refusals import refusal
from ..model.signatures import signature_of
from .queries import SessionQuery, no_database, table_of
from .tables import Table

NEW_SESSION = None


class Session:
    """What is added or deleted is written at once, and what is assigned at the next query, flush or commit.

    A rollback puts back the connections, Variables and pools as they were at the last commit.
    """

    def __init__(self) -> None:
        self._tracked: dict[int, tuple[object, dict[str, Any]]] = {}
        """Each record that it has been given or has found, with its attributes as they were last written."""
        self._undoing: list[Callable[[], object]] = []

    def __getattr__(self, name: str) -> NoReturn:
        raise no_database(f"session.{name}")

    def query(self, *entities: Any) -> SessionQuery:
        return SessionQuery(self, entities)

    def add(self, record: object) -> None:
        table = table_of(type(record))
        if table.key and id(record) not in self._tracked and _stored(table, vars(record)) is not None:
            raise AlreadyExists(
                f"The {type(record).__name__} {getattr(record, table.key)!r} already exists. "
                "Use session.merge to replace it."
            )
        self.merge(record)

    def add_all(self, records: Iterable[object]) -> None:
        for record in records:
            self.add(record)

    def merge(self, record: object, load: bool = True) -> Any:
        self._write(record)
        return record

    def delete(self, record: object) -> None:
        table = table_of(type(record))
        self._remember(table, record)
        self._tracked.pop(id(record), None)
        table.delete(record)

    def track(self, records: Iterable[object]) -> None:
        """Write, when the time comes, what is assigned to these records."""
        for record in records:
            self._tracked[id(record)] = record, dict(vars(record))

    def refresh(self, record: object) -> None:
        table = table_of(type(record))
        if table.key is None:
            cast("Any", record).refresh_from_db()
        elif (stored := _stored(table, vars(record))) is not None:
            vars(record).update(vars(stored))
        self.track([record])

    def expunge(self, record: object) -> None:
        self._tracked.pop(id(record), None)

    def expunge_all(self) -> None:
        self._tracked.clear()

    def expire_all(self) -> None:
        for record, _ in list(self._tracked.values()):
            self.refresh(record)

    def flush(self) -> None:
        for record, written in list(self._tracked.values()):
            if vars(record) == written:
                continue
            table = table_of(type(record))
            if table.key and written[table.key] != getattr(record, table.key):  # it was renamed
                self.delete(_stored(table, written))
            self._write(record)

    def commit(self) -> None:
        self.flush()
        self._undoing.clear()

    def rollback(self) -> None:
        self._tracked.clear()
        while self._undoing:
            self._undoing.pop()()

    close = rollback

    @staticmethod
    def remove() -> None:
        """Do nothing: each call of `Session()` gives a new session, so there is no shared one to forget."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, record: object) -> None:
        table = table_of(type(record))
        self._remember(table, record)
        table.write(record)
        self.track([record])

    def _remember(self, table: Table, record: object) -> None:
        if table.key is None:
            return
        before = _stored(table, vars(record))
        undo = partial(table.delete, copy(record)) if before is None else partial(table.write, before)
        self._undoing.append(undo)


def _stored(table: Table, attributes: dict[str, Any]) -> object:
    """The stored record that has the same name."""
    key = table.key or ""
    name = attributes[key]
    return next((each for each in table.find({key: [name]}) if getattr(each, key) == name), None)


@contextmanager
def create_session(scoped: bool = True) -> Generator[Session]:
    with Session() as session:
        yield session
        session.commit()


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = signature_of(function)

    @wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if "session" in signature.bind_partial(*args, **kwargs).arguments:
            return function(*args, **kwargs)
        with create_session() as session:
            return function(*args, **kwargs, session=session)

    return with_session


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
