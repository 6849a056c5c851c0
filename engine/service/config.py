"""Commands about Variables, connections and pools."""

from typing import Any

from ..authoring.connections import CONNECTION, Connection, missing_connection
from ..authoring.variables import VARIABLE, missing_variable, variable_entry
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest, storable
from ..model.specs import DEFAULT_POOL
from ..store.history import delete_pool, save_pool
from .commands import Commands, command
from .views import PoolInfo


class ConfigCommands(Commands):
    """These see the store only. A task sees AIRFLOW_VAR_* and AIRFLOW_CONN_* first."""

    @command
    async def variables(self) -> dict[str, str]:
        return {key: entry["value"] for key, entry in self._runtime.driver.vault.entries(VARIABLE).items()}

    @command
    async def variable(self, key: str) -> str | None:
        entry = self._runtime.driver.vault.get(VARIABLE, key)
        return None if entry is None else entry["value"]

    @command
    async def set_variable(
        self, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        await self._runtime.secrets.put(VARIABLE, key, variable_entry(value, description, serialize_json))

    @command
    async def delete_variable(self, key: str) -> None:
        if await self.variable(key) is None:
            raise missing_variable(key)
        await self._runtime.secrets.put(VARIABLE, key, None)

    @command
    async def connections(self) -> dict[str, dict[str, Any]]:
        """The fields of each connection, by its id."""
        return self._runtime.driver.vault.entries(CONNECTION)

    @command
    async def add_connection(self, conn_id: str, overwrite: bool = False, **fields: Any) -> None:
        """Give either `uri`, or `conn_type`, `host`, `login` and the other fields of a `Connection`."""
        connection = Connection.from_fields(conn_id, fields)
        if not connection.conn_type:
            raise AirflowBadRequest(f"The connection {conn_id!r} needs a URI or a type.")
        if not overwrite and self._runtime.driver.vault.get(CONNECTION, conn_id) is not None:
            raise AlreadyExists(f"The connection {conn_id!r} already exists. Delete it first.")
        await self._runtime.secrets.put(CONNECTION, conn_id, connection.fields())

    @command
    async def delete_connection(self, conn_id: str) -> None:
        if self._runtime.driver.vault.get(CONNECTION, conn_id) is None:
            raise missing_connection(conn_id)
        await self._runtime.secrets.put(CONNECTION, conn_id, None)

    @command
    async def pools(self) -> list[PoolInfo]:
        stored = {
            name: PoolInfo(name, slots, text) for name, slots, text in self._runtime.driver.history.pools()
        }
        return list(({DEFAULT_POOL: PoolInfo(DEFAULT_POOL, -1, "Default pool")} | stored).values())

    @command
    async def set_pool(self, name: str, slots: int, description: str = "") -> None:
        """Create or change a pool. -1 slots is no limit."""
        if not name.strip() or len(name) > 256 or storable(name) != name or not -1 <= slots < 2**31:
            raise AirflowBadRequest(
                f"A pool needs a name and -1 or more slots, not {name!r:.80} and {slots}."
            )
        driver = self._runtime.driver
        driver.core.set_pool(name, slots)
        driver.write(save_pool(name, slots, storable(description)))
        await driver.committed()

    @command
    async def delete_pool(self, name: str) -> None:
        if name == DEFAULT_POOL:
            raise AirflowBadRequest(f"The pool {DEFAULT_POOL} cannot be deleted.")
        if name not in (known := [pool.name for pool in await self.pools()]):
            raise AirflowNotFoundException(f"There is no pool {name!r}.{nearest(name, known)}")
        driver = self._runtime.driver
        driver.core.set_pool(name, 0)
        driver.write(delete_pool(name))
        await driver.committed()
