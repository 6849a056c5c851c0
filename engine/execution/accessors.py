"""`var`, `conn`, `macros` and `resources` in the context. Each looks a name up when it is asked for."""

from typing import Any

from ..authoring.arguments import NOTSET
from ..authoring.connections import Connection
from ..authoring.variables import Variable
from ..model.errors import AirflowNotFoundException


class Accessor:
    def _read(self, name: str) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._read(name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class VariableAccessor(Accessor):
    _is_json = False

    def _read(self, name: str) -> Any:
        return Variable.get(name, deserialize_json=self._is_json)

    def get(self, key: str, default: Any = NOTSET) -> Any:
        return self._read(key) if default is NOTSET else Variable.get(key, default, self._is_json)


class JsonVariableAccessor(VariableAccessor):
    _is_json = True


class ConnectionAccessor(Accessor):
    def _read(self, name: str) -> Connection:
        return Connection.get(name)

    def get(self, conn_id: str = "", default_conn: Any = None, *, key: str = "") -> Any:
        """Airflow 2 calls the first argument `key`."""
        try:
            return self._read(conn_id or key)
        except AirflowNotFoundException:
            return default_conn


class MacrosAccessor(Accessor):
    """Unlike the module, it can be copied and pickled along with its context."""

    def _read(self, name: str) -> Any:
        from . import macros  # most tasks use none

        return getattr(macros, name)

    def __dir__(self) -> list[str]:
        return self._read("__all__")


class Resources(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise AirflowNotFoundException(
            f"There is no resource {name!r}. Pass it as Engine(resources=...); it reaches loop and thread tasks only."
        )
