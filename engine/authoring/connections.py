"""Connections: from a secrets backend, else the environment, else the store."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, cast

from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.masking import MASK, redact
from ..model.refusals import refusal, refuses
from ..model.values import Secret
from .connection_uris import WHOLE_EXTRA, build_uri, normal_type, parse_uri
from .host import current_host, mask_secret
from .logs import LoggingMixin
from .secret_backends import CONNECTION as CONNECTION
from .secret_search import find_connection, off_loop

FIELDS = ("conn_type", "description", "host", "login", "password", "schema", "port", "extra")
_under_test: ContextVar[Connection | None] = ContextVar("tideloop_connection_under_test", default=None)


@refuses("Connection")
class Connection(LoggingMixin):
    EXTRA_KEY = WHOLE_EXTRA

    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | str | None = None,
        extra: str | Mapping[str, Any] | None = None,
        uri: str | None = None,
        team_name: str | None = None,
    ) -> None:
        if team_name is not None:
            raise refusal("Connection", "team_name")
        self.conn_id = conn_id
        self.conn_type = conn_type
        self.description = description
        self.host = host
        self.login = login
        self.password = password
        self.schema = schema
        try:
            self.port = None if port in (None, "") else int(port)
        except ValueError:
            raise self._bad(f"the port {port!r}, which is not a number") from None
        self.extra = extra if isinstance(extra, str | None) else json.dumps(extra)
        if uri:
            if any((conn_type, host, login, password, schema, port, extra)):
                raise self._bad("both a URI and separate fields. Give one or the other")
            self.parse_from_uri(uri=uri)
        if self.password and current_host().context is not None:
            mask_secret(self.password)

    def _bad(self, what: str) -> AirflowBadRequest:
        return AirflowBadRequest(f"The connection {self.conn_id!r} has {what}.")

    def parse_from_uri(self, uri: str) -> None:
        try:
            fields = parse_uri(uri.strip())
        except ValueError:  # the message leaves the URI out, since it may hold a password
            raise self._bad(
                "a URI that cannot be read. Write type://login:password@host:port/schema, "
                "and percent-encode any @ : / ? # in the login and password"
            ) from None
        for name, value in fields.items():
            setattr(self, name, value)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Connection:
        try:
            fields = dict(json.loads(value))
        except (ValueError, TypeError) as error:
            raise AirflowBadRequest(f"The connection {conn_id!r} is not a JSON object: {error}.") from None
        given = {
            name: item for name, item in fields.items() if item or name not in ("conn_type", "port", "extra")
        }
        return cls.from_fields(conn_id, given)

    @classmethod
    def from_uri(cls, uri: str, conn_id: str) -> Connection:
        return cls(conn_id, uri=uri)

    @classmethod
    def tl_from_text(cls, conn_id: str, text: str) -> Connection:
        """Make a connection from a URI or from JSON."""
        text = text.strip()
        return cls.from_json(text, conn_id) if text.startswith("{") else cls.from_uri(text, conn_id)

    @classmethod
    def from_fields(cls, conn_id: str | None, fields: Mapping[str, Any]) -> Connection:
        for name in fields.keys() - {*FIELDS, "conn_id", "uri"}:
            raise AirflowBadRequest(
                f"The connection {conn_id!r} has the unknown field {name!r}.{nearest(name, FIELDS)}"
            )
        return cls(**{**fields, "conn_id": conn_id, "conn_type": normal_type(fields.get("conn_type"))})

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    @property
    def extra_dejson(self) -> dict[str, Any]:
        return self.get_extra_dejson()

    def get_extra_dejson(self, nested: bool = False) -> dict[str, Any]:
        """Parse the field `extra`. With `nested`, a value that is itself JSON is parsed too."""
        parsed = _parsed(self.extra or "{}")
        extra = cast("dict[str, Any]", parsed) if isinstance(parsed, dict) else {}
        if nested:
            extra = {name: _parsed(value) for name, value in extra.items()}
            mask_secret(extra)
        return extra

    async def aextra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    def get_password(self) -> str | None:
        return self.password

    def set_password(self, value: str | None) -> None:
        self.password = value

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value

    def to_dict(self, *, prune_empty: bool = False, validate: bool = True) -> dict[str, Any]:
        fields = {"conn_id": self.conn_id, **self.fields(), "extra": self.extra_dejson}
        if prune_empty:
            fields = {name: value for name, value in fields.items() if value is not None and value != {}}
        if validate:
            json.dumps(fields)
        return fields

    def as_json(self) -> str:
        fields = self.to_dict(prune_empty=True, validate=False)
        fields.pop("conn_id", None)
        return json.dumps(fields)

    def serialize(self) -> dict[str, Any]:
        """With `deserialize`, this lets a task return a connection. XCom encrypts what `Secret` wraps."""
        secrets = {"password": Secret(self.password), "extra": Secret(self.extra)}
        return {"conn_id": self.conn_id, **self.fields(), **secrets}

    @classmethod
    def deserialize(cls, data: dict[str, Any], version: int) -> Connection:
        return cls(**data)

    def get_uri(self) -> str:
        return build_uri(self.fields(), self.extra_dejson, _airflow_version())

    async def aget_uri(self) -> str:
        return self.get_uri()

    def log_info(self) -> str:
        return self._summary(MASK if self.extra_dejson else None)

    def debug_info(self) -> str:
        return self._summary(redact(self.extra_dejson))

    def _summary(self, extra: object) -> str:
        shown = self.fields() | {"password": self.password and MASK, "extra": extra}
        return f"{self.conn_id}: " + ", ".join(f"{name} {value}" for name, value in shown.items() if value)

    def hook_class(self) -> Any:
        """The hook that an installed provider has for this type of connection."""
        from ..imports import providers  # it is slow to import, and rarely needed

        return providers.hook_class(self.conn_id, self.conn_type)

    def get_hook(self, *, hook_params: Mapping[str, Any] | None = None) -> Any:
        kind = self.hook_class()
        return kind(**{kind.conn_name_attr: self.conn_id}, **hook_params or {})

    def test_connection(self) -> tuple[bool, str]:
        """Ask the connection's hook to test it. The connection need not be stored."""
        token = _under_test.set(self)
        try:
            hook = self.get_hook()
            if not hasattr(hook, "test_connection"):
                return False, f"{type(hook).__name__} has no test_connection method."
            return hook.test_connection()
        except Exception as error:
            return False, str(error)
        finally:
            _under_test.reset(token)

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        found = _under_test.get()
        if found is None or found.conn_id != conn_id:
            found = find_connection(conn_id)
        if found is None:
            raise missing_connection(conn_id)
        mask_secret({"password": found.password, "extra": found.extra, "host": found.host})
        return found

    @classmethod
    def get_connection_from_secrets(cls, conn_id: str, team_name: str | None = None) -> Connection:
        if team_name is not None:
            raise refusal("Connection", "team_name")
        return cls.get(conn_id)

    @classmethod
    async def async_get(cls, conn_id: str) -> Connection:
        return await off_loop(cls.get_connection_from_secrets, conn_id)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Connection):
            return NotImplemented
        return self.conn_id == other.conn_id and self.fields() == other.fields()

    def __hash__(self) -> int:
        return hash(self.conn_id)

    def __repr__(self) -> str:
        return self.conn_id or ""


def _parsed(value: Any) -> Any:
    """Parse a value if it is JSON, and otherwise return it as it is."""
    with suppress(ValueError, TypeError):
        return json.loads(value)
    return value


def _airflow_version() -> int:
    """The version of Airflow that the running task's DAG follows, or else the one in the settings."""
    host = current_host()
    dag = None if host.context is None else host.context.get("dag")
    return (dag and dag.tl_dialect.airflow) or host.settings.airflow_version or 2


def missing_connection(conn_id: str) -> AirflowNotFoundException:
    return AirflowNotFoundException(
        f"The conn_id `{conn_id}` isn't defined. "
        f"Add it with `tideloop connections add`, or as AIRFLOW_CONN_{conn_id.upper()}."
    )


class BaseHook(LoggingMixin):
    def __init__(self, logger_name: str | None = None, *_: Any, **__: Any) -> None:
        """Whatever its logger's name, a hook writes to the task's log."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get_connection_from_secrets(conn_id)

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return await off_loop(cls.get_connection, conn_id)

    @classmethod
    def get_connections(cls, conn_id: str) -> list[Connection]:
        return [cls.get_connection(conn_id)]

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: Mapping[str, Any] | None = None) -> Any:
        return cls.get_connection(conn_id).get_hook(hook_params=hook_params)

    @classmethod
    async def aget_hook(cls, conn_id: str, hook_params: Mapping[str, Any] | None = None) -> Any:
        return await current_host().call(cls.get_hook, conn_id, hook_params)

    def get_conn(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get_conn().")

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return {}
