"""Connections: from the environment first, as in Airflow, and then from the store."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.lookup import by_name
from .host import current_host, mask_secret
from .operator import LoggingMixin

CONNECTION = "connection"
FIELDS = ("conn_type", "description", "host", "login", "password", "schema", "port", "extra")
_WHOLE_EXTRA = "__extra__"


class Connection:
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
    ) -> None:
        self.conn_id, self.description = conn_id, description
        self.conn_type = (
            "postgres" if conn_type == "postgresql" else conn_type and conn_type.replace("-", "_")
        )
        self.host, self.login, self.password, self.schema = host, login, password, schema
        try:
            self.port = None if port in (None, "") else int(port)
        except ValueError:
            raise self._bad(f"the port {port!r}, which is not a number") from None
        self.extra = json.dumps(extra) if isinstance(extra, Mapping) else extra
        if uri is not None:
            if any((conn_type, host, login, password, schema, port, extra)):
                raise self._bad("both a URI and separate fields. Give one or the other")
            self._parse(uri.strip())

    def _bad(self, what: str) -> AirflowBadRequest:
        return AirflowBadRequest(f"The connection {self.conn_id!r} has {what}.")

    def _parse(self, uri: str) -> None:
        scheme, found, rest = uri.partition("://")
        protocol, nested, remainder = rest.partition("://")  # as in spark://k8s://cluster:443
        if not nested or any(mark in protocol for mark in "@:/?"):
            protocol, remainder = "", rest
        try:
            parts = urlsplit(f"//{remainder}")
            self.port = parts.port
        except ValueError:
            found = parts = None
        if not found or parts is None:  # the message leaves the URI out, since it may hold a password
            raise self._bad(
                "a URI that cannot be read. Write type://login:password@host:port/schema, "
                "and percent-encode any @ : / ? # in the login and password"
            )
        self.conn_type = Connection(conn_type=scheme.lower()).conn_type
        address = parts.netloc.rpartition("@")[2]
        host = unquote(address.partition(":")[0] if "%" in address else parts.hostname or "")
        self.host = f"{protocol}://{host}" if protocol else host
        self.login = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)
        self.schema = unquote(parts.path[1:])
        if query := dict(parse_qsl(parts.query, keep_blank_values=True)):
            self.extra = query.get(_WHOLE_EXTRA) or json.dumps(query)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Connection:
        try:
            fields = dict(json.loads(value))
        except (ValueError, TypeError) as error:
            raise AirflowBadRequest(f"The connection {conn_id!r} is not a JSON object: {error}.") from None
        return cls.from_fields(conn_id, fields)

    @classmethod
    def from_uri(cls, uri: str, conn_id: str) -> Connection:
        return cls(conn_id, uri=uri)

    @classmethod
    def from_fields(cls, conn_id: str | None, fields: Mapping[str, Any]) -> Connection:
        for name in fields.keys() - {*FIELDS, "conn_id", "uri"}:
            raise AirflowBadRequest(
                f"The connection {conn_id!r} has the unknown field {name!r}.{nearest(name, FIELDS)}"
            )
        return cls(**{**fields, "conn_id": conn_id})

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    @property
    def extra_dejson(self) -> dict[str, Any]:
        try:
            extra = json.loads(self.extra or "{}")
        except ValueError:
            return {}
        return cast("dict[str, Any]", extra) if isinstance(extra, dict) else {}

    def get_extra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    async def aextra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    def set_password(self, value: str | None) -> None:
        self.password = value

    def set_extra(self, value: str | None) -> None:
        self.extra = value

    def as_json(self) -> str:
        fields = self.fields() | {"extra": self.extra_dejson or None}
        return json.dumps({name: value for name, value in fields.items() if value is not None})

    def hook_class(self) -> Any:
        """The hook that an installed provider has for this type of connection."""
        return by_name("engine.compat.registry:hook_class")(self.conn_id, self.conn_type)

    def get_hook(self, *, hook_params: Mapping[str, Any] | None = None) -> Any:
        kind = self.hook_class()
        return kind(**{kind.conn_name_attr: self.conn_id}, **hook_params or {})

    def get_password(self) -> str | None:
        return self.password

    def get_extra(self) -> str | None:
        return self.extra

    def get_uri(self) -> str:
        protocol, nested, host = (self.host or "").rpartition("://")
        user = quote(self.login or "", safe="") + (
            f":{quote(self.password, safe='')}" if self.password else ""
        )
        uri = f"{(self.conn_type or '').replace('_', '-')}://{protocol}{nested}{user and user + '@'}"
        uri += quote(host, safe="") + (f":{self.port}" if self.port else "")
        uri += f"/{quote(self.schema, safe='')}" if self.schema else ""
        if not self.extra:
            return uri
        extra = self.extra_dejson
        is_flat = extra and all(isinstance(value, str) for value in extra.values())
        return (
            f"{uri}{'' if self.schema else '/'}?{urlencode(extra if is_flat else {_WHOLE_EXTRA: self.extra})}"
        )

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        if text := os.environ.get(f"AIRFLOW_CONN_{conn_id.upper()}", "").strip():
            found = cls.from_json(text, conn_id) if text.startswith("{") else cls(conn_id, uri=text)
        elif entry := current_host().ask("secret", CONNECTION, conn_id):
            found = cls.from_fields(conn_id, entry)
        else:
            raise missing_connection(conn_id)
        mask_secret({"password": found.password, "extra": found.extra_dejson})
        return found

    get_connection_from_secrets = get

    @classmethod
    async def async_get(cls, conn_id: str) -> Connection:
        return cls.get(conn_id)

    def __repr__(self) -> str:
        return self.conn_id or ""


def missing_connection(conn_id: str) -> AirflowNotFoundException:
    return AirflowNotFoundException(
        f"The conn_id `{conn_id}` isn't defined. "
        f"Add it with `tideloop connections add`, or as AIRFLOW_CONN_{conn_id.upper()}."
    )


class BaseHook(LoggingMixin):
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return cls.get_connection(conn_id)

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
