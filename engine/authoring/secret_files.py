"""The secrets backend that reads local files: JSON, YAML or .env."""

import os
from typing import Any, cast

from ..model.errors import AirflowBadRequest
from ..model.named_values import read_named_values, text_of
from .connections import Connection
from .logs import LoggingMixin
from .secret_backends import BaseSecretsBackend

_DERIVED = ("id", "conn_id", "get_uri", "is_encrypted", "is_extra_encrypted")


class LocalFilesystemBackend(BaseSecretsBackend, LoggingMixin):
    """A secrets backend that reads local files. Each read opens its file again, so an edit counts at once."""

    def __init__(
        self,
        variables_file_path: str | None = None,
        connections_file_path: str | None = None,
        configs_file_path: str | None = None,
    ) -> None:
        self.variables_file = variables_file_path
        self.connections_file = connections_file_path
        self.configs_file = configs_file_path

    def get_variable(self, key: str, team_name: str | None = None) -> Any:
        return load_variables(self.variables_file).get(key) if self.variables_file else None

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        entry = _load(self.connections_file, True).get(conn_id) if self.connections_file else None
        return None if entry is None else connection_from_entry(conn_id, entry)

    def get_config(self, key: str) -> str | None:
        return load_variables(self.configs_file).get(key) if self.configs_file else None


def load_variables(file_path: str) -> dict[str, Any]:
    return _load(file_path, as_written=False)


def _load(file_path: str, as_written: bool) -> dict[str, Any]:
    path = str(file_path)
    values = read_named_values(path, verbatim=True, as_written=as_written)
    if not values and not path.endswith(".env") and not os.path.getsize(path):
        raise AirflowBadRequest(
            f"{path} is empty, as a failed copy leaves it. Write {{}} if it is meant to be."
        )
    return values


def load_connections_dict(file_path: str) -> dict[str, Connection]:
    return {name: connection_from_entry(name, entry) for name, entry in _load(file_path, True).items()}


def connection_from_entry(conn_id: str, entry: Any) -> Connection:
    """Make a connection from an entry of a file.

    That is a URI, JSON or the fields; or, as in Airflow 1.10, a list of one of them.
    """
    match entry:
        case str():
            return Connection.tl_from_text(conn_id, str(entry))
        case dict():
            fields = {
                name.replace("extra_dejson", "extra"): text_of(value)
                for name, value in cast("dict[str, Any]", entry).items()
                if name not in _DERIVED  # which `connections get -o json` adds
            }
            return Connection.from_fields(conn_id, fields)
        case [only]:  # pyright: ignore[reportUnknownVariableType]
            return connection_from_entry(conn_id, only)
        case _:
            raise AirflowBadRequest(
                f"The connection {conn_id!r} must be one URI, or one object of its fields."
            )
