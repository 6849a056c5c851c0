"""Commands about Variables, connections and pools."""

import asyncio
from collections.abc import Mapping
from typing import Any

from ..authoring.connections import CONNECTION, Connection, missing_connection
from ..authoring.variables import VARIABLE, missing_variable, variable_entry
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest, storable
from ..model.specs import DEFAULT_POOL
from ..runtime.load_handlers import check_name
from ..store import writes
from ..store.vault import encode_entry
from .commands import Service, command
from .views import PoolInfo


class ConfigService(Service):
    """These see the store only. A task sees a secrets backend and the environment first."""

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
    async def variable_entries(self) -> dict[str, dict[str, Any]]:
        """The `value` and `description` of each Variable."""
        return self._runtime.driver.vault.entries(VARIABLE)

    @command
    async def import_variables(
        self, entries: Mapping[str, Mapping[str, Any]], on_existing: str = "overwrite"
    ) -> list[str]:
        """Store these entries in one commit, and return the keys stored. `on_existing` can also be skip or fail."""
        encoded = {
            key: variable_entry(entry["value"], entry.get("description"), not isinstance(entry["value"], str))
            for key, entry in entries.items()
        }
        return await self._import(VARIABLE, encoded, on_existing)

    @command
    async def import_connections(
        self, entries: Mapping[str, Mapping[str, Any]], on_existing: str = "skip"
    ) -> list[str]:
        """Each entry has a `uri` or the separate fields."""
        return await self._import(
            CONNECTION, {key: _connection_fields(key, fields) for key, fields in entries.items()}, on_existing
        )

    async def _import(self, kind: str, entries: dict[str, dict[str, Any]], on_existing: str) -> list[str]:
        runtime = self._runtime
        existing = {
            key for key in entries if runtime.driver.vault.get(kind, check_name(kind, key)) is not None
        }
        if existing and on_existing == "fail":
            raise AlreadyExists(
                f"Nothing was imported, because these already exist: {', '.join(sorted(existing))}."
            )
        keys = [key for key in entries if on_existing == "overwrite" or key not in existing]
        for key in keys:
            encode_entry(kind, key, entries[key])  # one that is too large keeps out all
        await asyncio.gather(*(runtime.secrets.put(kind, key, entries[key]) for key in keys))
        return keys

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
        entry = _connection_fields(conn_id, fields)
        if not overwrite and self._runtime.driver.vault.get(CONNECTION, conn_id) is not None:
            raise AlreadyExists(f"The connection {conn_id!r} already exists. Delete it first.")
        await self._runtime.secrets.put(CONNECTION, conn_id, entry)

    @command
    async def delete_connection(self, conn_id: str) -> None:
        if self._runtime.driver.vault.get(CONNECTION, conn_id) is None:
            raise missing_connection(conn_id)
        await self._runtime.secrets.put(CONNECTION, conn_id, None)

    @command
    async def pools(self) -> list[PoolInfo]:
        driver = self._runtime.driver
        stored = {
            DEFAULT_POOL: (self._backend.settings.airflow.default_pool_task_slot_count, "Default pool")
        } | {name: (slots, text) for name, slots, text in driver.history.pools()}
        return [PoolInfo(name, *fields, driver.core.tasks.pool(name).used) for name, fields in stored.items()]

    @command
    async def set_pool(self, name: str, slots: int, description: str = "") -> None:
        """Create or change a pool. -1 slots is no limit."""
        await self.set_pools({name: (slots, description)})

    @command
    async def set_pools(self, pools: Mapping[str, tuple[int, str]]) -> None:
        """Slots and descriptions by name. All are stored, or none."""
        for name, (slots, _) in pools.items():
            if not name.strip() or len(name) > 256 or storable(name) != name or not -1 <= slots < 2**31:
                raise AirflowBadRequest(
                    f"A pool needs a name and -1 or more slots, not {name!r:.80} and {slots}."
                )
        driver = self._runtime.driver
        for name, (slots, description) in pools.items():
            driver.core.set_pool(name, slots)
            driver.write(writes.SavePool(name, slots, storable(description)))
        await driver.committed()

    @command
    async def delete_pool(self, name: str) -> None:
        if name == DEFAULT_POOL:
            raise AirflowBadRequest(f"The pool {DEFAULT_POOL} cannot be deleted.")
        if name not in (known := self._find.pool_names()):
            raise AirflowNotFoundException(f"There is no pool {name!r}.{nearest(name, known)}")
        driver = self._runtime.driver
        driver.core.set_pool(name, 0)
        await self._backend.write(writes.DeletePool(name))


def _connection_fields(conn_id: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    connection = Connection.from_fields(conn_id, fields)
    if not connection.conn_type:
        raise AirflowBadRequest(f"The connection {conn_id!r} needs a URI or a type.")
    return connection.fields()
