"""The base class of secrets backends, and the two places that are always searched."""

from __future__ import annotations

import os
from collections.abc import Callable
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any

from ..model.requests.secrets import GetSecret
from .host import current_host

if TYPE_CHECKING:
    from .connections import Connection

VARIABLE = "variable"
CONNECTION = "connection"
VAR_ENV_PREFIX = "AIRFLOW_VAR_"
CONN_ENV_PREFIX = "AIRFLOW_CONN_"
DEFAULT_SECRETS_SEARCH_PATH = [
    "airflow.secrets.environment_variables.EnvironmentVariablesBackend",
    "airflow.secrets.metastore.MetastoreBackend",
]


class BaseSecretsBackend:
    """Subclass this, and write any of `get_variable`, `get_conn_value` and `get_config`. None means "not here"."""

    @staticmethod
    def build_path(path_prefix: str, secret_id: str, sep: str = "/") -> str:
        return f"{path_prefix}{sep}{secret_id}"

    def get_variable(self, key: str, team_name: str | None = None) -> Any:
        return None

    def get_config(self, key: str) -> str | None:
        return None

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        """The connection as a URI or as JSON."""
        return self.get_conn_uri(conn_id=conn_id) if _defines(self, "get_conn_uri") else None

    def get_conn_uri(self, conn_id: str) -> str | None:
        """What `get_conn_value` was called before Airflow 2.3."""
        is_newer = _defines(self, "get_conn_value") and not _defines(self, "get_conn_uri")
        return _call(self.get_conn_value, conn_id=conn_id) if is_newer else None

    def deserialize_connection(self, conn_id: str, value: str) -> Connection:
        return _connection_class().tl_from_text(conn_id, value)

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        text = _call(self.get_conn_value, conn_id=conn_id)
        return self.deserialize_connection(conn_id=conn_id, value=text) if text else None

    def get_connections(self, conn_id: str) -> list[Connection]:
        """What `get_connection` was in Airflow 1.10."""
        found = _call(self.get_connection, conn_id=conn_id)
        return [found] if found else []


class EnvironmentVariablesBackend(BaseSecretsBackend):
    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        return os.environ.get(VAR_ENV_PREFIX + key.upper())

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        return os.environ.get(CONN_ENV_PREFIX + conn_id.upper(), "").strip() or None

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        text = self.get_conn_value(conn_id)
        return None if text is None else self.deserialize_connection(conn_id, text)


class MetastoreBackend(BaseSecretsBackend):
    """The home's store."""

    def get_variable(self, key: str, team_name: str | None = None, session: object = None) -> str | None:
        entry = current_host().ask(GetSecret(VARIABLE, key))
        return entry["value"] if entry else None

    def get_connection(
        self, conn_id: str, team_name: str | None = None, session: object = None
    ) -> Connection | None:
        entry = current_host().ask(GetSecret(CONNECTION, conn_id))
        return _connection_class().from_fields(conn_id, entry) if entry else None


def _call(method: Callable[..., Any], **arguments: Any) -> Any:
    """A method written for Airflow 3 may require `team_name`, and an older one does not take it."""
    team = signature(method).parameters.get("team_name")
    if team is not None and team.default is Parameter.empty:
        arguments["team_name"] = None
    return method(**arguments)


def variable_in(backend: BaseSecretsBackend, key: str) -> Any:
    return _call(backend.get_variable, key=key)


def option_in(backend: BaseSecretsBackend, key: str) -> str | None:
    return backend.get_config(key)


def connection_in(backend: BaseSecretsBackend, conn_id: str) -> Connection | None:
    """Ask by whichever method a backend has."""
    if _defines(backend, "get_connections") and not _defines(backend, "get_connection"):
        return next(iter(backend.get_connections(conn_id=conn_id) or ()), None)
    return _call(backend.get_connection, conn_id=conn_id)


def _defines(backend: BaseSecretsBackend, method: str) -> bool:
    inherited = getattr(BaseSecretsBackend, method)
    return getattr(type(backend), method, inherited) is not inherited


def _connection_class() -> type[Connection]:
    from .connections import Connection  # it finds itself through these backends

    return Connection
