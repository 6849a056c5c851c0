"""The operators that each database's provider once had. Each is now SQLExecuteQueryOperator."""

# The classes come from packages that need not be installed.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

from collections.abc import Mapping
from importlib import import_module
from typing import Any

_Query: Any = import_module("airflow.providers.common.sql.operators.sql").SQLExecuteQueryOperator


def _also_conn_id() -> property:
    """Subclasses read the connection's id under its old name."""
    return property(lambda self: self.conn_id, lambda self, value: setattr(self, "conn_id", value))


class PostgresOperator(_Query):
    postgres_conn_id = _also_conn_id()

    def __init__(
        self,
        *,
        postgres_conn_id: str = "postgres_default",
        runtime_parameters: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=postgres_conn_id, **kwargs)
        if runtime_parameters:
            # libpq splits its options at each space that is not escaped.
            pairs = (f"{name}={value}".replace("\\", r"\\") for name, value in runtime_parameters.items())
            options = " ".join("-c " + pair.replace(" ", r"\ ") for pair in pairs)
            self.hook_params: dict[str, Any] = {"options": options} | self.hook_params


class MySqlOperator(_Query):
    mysql_conn_id = _also_conn_id()

    def __init__(self, *, mysql_conn_id: str = "mysql_default", **kwargs: Any) -> None:
        super().__init__(conn_id=mysql_conn_id, **kwargs)


class SqliteOperator(_Query):
    sqlite_conn_id = _also_conn_id()

    def __init__(self, *, sqlite_conn_id: str = "sqlite_default", **kwargs: Any) -> None:
        super().__init__(conn_id=sqlite_conn_id, **kwargs)


class MsSqlOperator(_Query):
    mssql_conn_id = _also_conn_id()

    def __init__(self, *, mssql_conn_id: str = "mssql_default", **kwargs: Any) -> None:
        super().__init__(conn_id=mssql_conn_id, **kwargs)


class OracleOperator(_Query):
    oracle_conn_id = _also_conn_id()

    def __init__(self, *, oracle_conn_id: str = "oracle_default", **kwargs: Any) -> None:
        super().__init__(conn_id=oracle_conn_id, **kwargs)


class JdbcOperator(_Query):
    jdbc_conn_id = _also_conn_id()

    def __init__(self, *, jdbc_conn_id: str = "jdbc_default", **kwargs: Any) -> None:
        super().__init__(conn_id=jdbc_conn_id, **kwargs)


class SnowflakeOperator(_Query):
    snowflake_conn_id = _also_conn_id()

    def __init__(
        self,
        *,
        snowflake_conn_id: str = "snowflake_default",
        warehouse: str | None = None,
        database: str | None = None,
        role: str | None = None,
        schema: str | None = None,
        authenticator: str | None = None,
        session_parameters: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=snowflake_conn_id, **kwargs)
        given = {
            "warehouse": warehouse,
            "database": database,
            "role": role,
            "schema": schema,
            "authenticator": authenticator,
            "session_parameters": session_parameters,
        }
        self.hook_params: dict[str, Any] = {
            name: value for name, value in given.items() if value
        } | self.hook_params
