"""Commands about Variables, connections and pools."""

import hashlib
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from ..authoring.connection_uris import normal_type
from ..authoring.connections import CONNECTION, Connection, missing_connection
from ..authoring.variables import VARIABLE, missing_variable, variable_entry
from ..model.errors import (
    AirflowBadRequest,
    AirflowNotFoundException,
    AlreadyExists,
    ChangedMeanwhile,
    nearest,
    storable,
)
from ..model.masked_texts import ShownEntry, restored_entry, shown_entry
from ..model.specs import DEFAULT_POOL
from ..model.views import PoolInfo
from ..runtime import pools as runtime_pools
from ..runtime.load_handlers import check_name
from ..store.vault import Vault, encode_entry
from .commands import Service, command, command_once

T = TypeVar("T")
_LONGEST_POOL_NAME = 256
_NOUNS = {VARIABLE: "Variable", CONNECTION: "connection"}
_LOWEST_RATE = 1e-6
_HIGHEST_RATE = 100_000
_MOST_SLOTS = 2**31 - 1


class ConfigService(Service):
    """These see the store only. A task sees a secrets backend and the environment first."""

    @command
    async def variables(self) -> dict[str, str]:
        """Return the value of each Variable, by its key."""
        return {key: entry["value"] for key, entry in self._vault.entries(VARIABLE).items()}

    @command
    async def variable(self, key: str) -> str | None:
        """Return a Variable's value, or None if there is no such Variable."""
        entry = self._vault.get(VARIABLE, key)
        return None if entry is None else entry["value"]

    @command
    async def variable_entries(self) -> dict[str, dict[str, Any]]:
        """Return the `value` and `description` of each Variable."""
        return self._vault.entries(VARIABLE)

    @command
    async def shown_variables(self) -> dict[str, dict[str, Any]]:
        """Return the `value` and `description` of each Variable, with their secrets masked."""
        return {key: shown_entry(key, entry) for key, entry in self._vault.entries(VARIABLE).items()}

    @command
    async def shown_variable(self, key: str) -> ShownEntry:
        """Return a Variable that must exist, with its secrets masked, as an edit starts from it."""
        return ShownEntry(shown_entry(key, self._existing(VARIABLE, key)), self._version(VARIABLE, key))

    @command_once
    async def edit_variable(self, key: str, changes: Mapping[str, Any], version: str | None = None) -> None:
        """Change a Variable's `value` or `description`. With a `version`, only if it is still that one."""
        await self._edit(VARIABLE, key, changes, version)

    @command
    async def set_variable(
        self, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        """Create or change a Variable. A mask in the value keeps the secret that it stands for."""
        await self._put(VARIABLE, {key: variable_entry(value, description, serialize_json)})

    @command_once
    async def create_variable(self, key: str, value: Any, description: str | None = None) -> None:
        """Create a Variable that must not exist yet."""
        if self._vault.get(VARIABLE, key) is not None:
            raise AlreadyExists(f"The Variable {key!r} already exists.")
        await self.set_variable(key, value, description)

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
    async def delete_variable(self, key: str) -> None:
        if self._vault.get(VARIABLE, key) is None:
            raise missing_variable(key)
        await self._put(VARIABLE, {key: None})

    @command
    async def connections(self) -> dict[str, dict[str, Any]]:
        """Return the fields of each connection, by its id."""
        return self._vault.entries(CONNECTION)

    @command
    async def shown_connections(self) -> dict[str, dict[str, Any]]:
        """Return the fields of each connection, with their secrets masked."""
        return {key: shown_entry(key, entry) for key, entry in self._vault.entries(CONNECTION).items()}

    @command
    async def shown_connection(self, conn_id: str) -> ShownEntry:
        """Return a connection that must exist, with its secrets masked, as an edit starts from it."""
        fields = shown_entry(conn_id, self._existing(CONNECTION, conn_id))
        return ShownEntry(fields, self._version(CONNECTION, conn_id))

    @command_once
    async def edit_connection(
        self, conn_id: str, changes: Mapping[str, Any], version: str | None = None
    ) -> None:
        """Change some fields of a connection. With a `version`, only if it is still that one."""
        if "conn_type" in changes:
            changes = {**changes, "conn_type": _required_type(conn_id, changes["conn_type"])}
        await self._edit(CONNECTION, conn_id, changes, version)

    @command
    async def add_connection(self, conn_id: str, overwrite: bool = False, **fields: Any) -> None:
        """Store a connection. Give either `uri`, or `conn_type`, `host` and the other fields of a `Connection`."""
        entry = _connection_fields(conn_id, fields)
        if not overwrite and self._vault.get(CONNECTION, conn_id) is not None:
            raise AlreadyExists(f"The connection {conn_id!r} already exists. Delete it first.")
        await self._put(CONNECTION, {conn_id: entry})

    @command
    async def import_connections(
        self, entries: Mapping[str, Mapping[str, Any]], on_existing: str = "skip"
    ) -> list[str]:
        """Store connections in one commit, and return the ids stored. Each has a `uri` or the separate fields."""
        connections = {conn_id: _connection_fields(conn_id, fields) for conn_id, fields in entries.items()}
        return await self._import(CONNECTION, connections, on_existing)

    @command
    async def delete_connection(self, conn_id: str) -> None:
        if self._vault.get(CONNECTION, conn_id) is None:
            raise missing_connection(conn_id)
        await self._put(CONNECTION, {conn_id: None})

    @command
    async def pools(self) -> list[PoolInfo]:
        """List the pools, the default one first."""
        driver = self._runtime.driver
        default_slots = self._backend.settings.airflow.default_pool_task_slot_count
        stored = {
            DEFAULT_POOL: PoolInfo(DEFAULT_POOL, default_slots, "Default pool")
        } | driver.history.pools()
        return [
            replace(pool, occupied=runtime_pools.occupied_slots(driver, name))
            for name, pool in stored.items()
        ]

    @command
    async def pool(self, name: str) -> PoolInfo:
        """Return a pool that must exist."""
        return _pick({pool.name: pool for pool in await self.pools()}, name, "pool")

    @command
    async def set_pool(
        self, name: str, slots: int, description: str = "", *, rate: float | None = None
    ) -> None:
        """Create or change a pool. -1 slots is no limit.

        `rate` is how many starts and pokes it allows a second, and 0 is no limit. Without it, the pool keeps its rate.
        """
        await self.set_pools({name: (slots, description)}, rates={} if rate is None else {name: rate})

    @command_once
    async def create_pool(
        self, name: str, slots: int, description: str = "", *, rate: float | None = None
    ) -> None:
        """Create a pool that must not exist yet."""
        if name in self._find.pool_names():
            raise AlreadyExists(f"The pool {name!r} already exists.")
        await self.set_pool(name, slots, description, rate=rate)

    @command
    async def set_pools(
        self, pools: Mapping[str, tuple[int, str]], *, rates: Mapping[str, float] | None = None
    ) -> None:
        """Create or change pools, given their slots and descriptions by name. All are stored, or none.

        `rates` are as in `set_pool`, for any of these pools.
        """
        driver = self._runtime.driver
        rates = rates or {}
        for name, rate in rates.items():
            _pick(pools, name, "pool among those given called")
            _check_rate(name, rate)
        for name, (slots, _) in pools.items():
            _check_pool(name, slots)
        for name, (slots, description) in pools.items():
            rate = rates.get(name, runtime_pools.rate_of(driver, name))
            runtime_pools.set_pool(driver, name, slots, storable(description), rate or None)
        await self._backend.commit()

    @command
    async def delete_pool(self, name: str) -> None:
        if name == DEFAULT_POOL:
            raise AirflowBadRequest(f"The pool {DEFAULT_POOL} cannot be deleted.")
        await self.pool(name)
        runtime_pools.delete_pool(self._runtime.driver, name)
        await self._backend.commit()

    @property
    def _vault(self) -> Vault:
        return self._runtime.driver.vault

    async def _import(self, kind: str, entries: dict[str, dict[str, Any]], on_existing: str) -> list[str]:
        existing = {key for key in entries if self._vault.get(kind, check_name(kind, key)) is not None}
        if existing and on_existing == "fail":
            raise AlreadyExists(
                f"Nothing was imported, because these already exist: {', '.join(sorted(existing))}."
            )
        if on_existing != "overwrite":
            entries = {key: entry for key, entry in entries.items() if key not in existing}
        await self._put(kind, entries)
        return list(entries)

    def _existing(self, kind: str, key: str) -> dict[str, Any]:
        entry = self._vault.get(kind, key) if storable(key) == key else None
        return entry or _pick(self._vault.entries(kind), key, _NOUNS[kind])

    def _version(self, kind: str, key: str) -> str:
        """Name an entry as it now is. The digest is of its encrypted form, and so tells nothing of it."""
        return hashlib.sha256(self._vault.token(kind, key) or b"").hexdigest()[:32]

    async def _edit(self, kind: str, key: str, changes: Mapping[str, Any], version: str | None) -> None:
        if version is not None and version != self._version(kind, key):
            what = "deleted" if self._vault.token(kind, key) is None else "changed"
            raise ChangedMeanwhile(
                f"The {_NOUNS[kind]} {key!r} has been {what} since it was read, so nothing was saved. "
                "Look at it again, and make your change anew."
            )
        old = self._existing(kind, key)
        for name in changes.keys() - old.keys():
            raise AirflowBadRequest(f"A {_NOUNS[kind]} has no field {name!r}.{nearest(name, old)}")
        await self._put(kind, {key: old | dict(changes)})

    async def _put(self, kind: str, entries: Mapping[str, dict[str, Any] | None]) -> None:
        """Store Variables or connections in one commit, or none if one is refused. An entry of None deletes."""
        whole = {key: entry and self._unmasked(kind, key, entry) for key, entry in entries.items()}
        for key, entry in whole.items():
            self._runtime.secrets.put(kind, key, entry)
        await self._backend.commit()

    def _unmasked(self, kind: str, key: str, entry: dict[str, Any]) -> dict[str, Any]:
        """Give an entry the secrets that its masks stand for, and check that it can be stored."""
        entry = restored_entry(key, entry, self._vault.get(kind, check_name(kind, key)))
        encode_entry(kind, key, entry)
        return entry


def _pick(entries: Mapping[str, T], name: str, kind: str) -> T:
    if name not in entries:
        raise AirflowNotFoundException(f"There is no {kind} {name!r:.260}.{nearest(name, entries)}")
    return entries[name]


def _check_pool(name: str, slots: int) -> None:
    is_name = name.strip() and len(name) <= _LONGEST_POOL_NAME and storable(name) == name
    if not (is_name and -1 <= slots <= _MOST_SLOTS):
        raise AirflowBadRequest(f"A pool needs a name and -1 or more slots, not {name!r:.80} and {slots}.")


def _check_rate(name: str, rate: Any) -> None:
    is_number = isinstance(rate, int | float) and not isinstance(rate, bool)
    if not (is_number and (rate == 0 or _LOWEST_RATE <= rate <= _HIGHEST_RATE)):
        raise AirflowBadRequest(
            f"The rate of the pool {name!r} must be its starts a second, from {_LOWEST_RATE:f} to "
            f"{_HIGHEST_RATE:,}, or 0 for no limit. It cannot be {rate!r:.80}."
        )


def _connection_fields(conn_id: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    stored = Connection.from_fields(conn_id, fields).fields()
    _required_type(conn_id, stored["conn_type"])
    # JSON may give a password as a number.
    return {name: each if name == "port" or each is None else str(each) for name, each in stored.items()}


def _required_type(conn_id: str, conn_type: str | None) -> str | None:
    if not conn_type:
        raise AirflowBadRequest(f"The connection {conn_id!r} needs a URI or a type.")
    return normal_type(conn_type)
