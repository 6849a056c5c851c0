"""Commands by which people change what tasks have stored: XComs, and the state of tasks and assets."""

from datetime import timedelta
from typing import Any, Literal

from ..model import values
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, StrayMask, storable
from ..model.instants import Micros, to_micros
from ..model.masking import MASK
from ..model.records import task_key, task_name
from ..model.results import StoredState
from ..store import state_store, writes
from . import shown
from .backend import Backend
from .commands import Service, command, command_once
from .lookup import RunRef
from .steering import SteeringService

LONGEST_KEY = 512
Expiry = Micros | Literal["default", "kept"] | None
"""A time; or by `default_retention_days`; or as it is, for a key that must exist; or never."""


class StoredValueService(Service):
    def __init__(self, backend: Backend, steering: SteeringService) -> None:
        super().__init__(backend)
        self._steering = steering

    @command_once
    async def create_xcom(self, run: RunRef, task_id: str, map_index: int, key: str, value: Any) -> None:
        """Give a task instance an XCom that it does not have yet."""
        if self._xcom(run, task_id, map_index, _checked(key)) is not None:
            raise AlreadyExists(f"The task {task_id!r} already has an XCom with the key {key!r}.")
        await self._steering.put_xcoms(run, task_id, {key: self._encode(value)}, map_index)

    @command
    async def edit_xcom(self, run: RunRef, task_id: str, map_index: int, key: str, value: Any) -> None:
        """Replace the value of an XCom that must exist."""
        old = self._existing_xcom(run, task_id, map_index, key)
        text = self._encode(value)
        await self._refuse_masks(self._find.run(run).key, key, old, text)
        await self._steering.put_xcoms(run, task_id, {key: text}, map_index)

    @command_once
    async def delete_xcom(self, run: RunRef, task_id: str, map_index: int, key: str) -> None:
        self._existing_xcom(run, task_id, map_index, key)
        await self._steering.remove_xcoms(run, task_id, map_index, key)

    @command
    async def task_state(self, run: RunRef, task_id: str, map_index: int) -> list[StoredState]:
        """List what a task instance keeps across its tries, by key, with its secrets masked."""
        return await self._shown_state(*self._owner(run, task_id, map_index))

    @command
    async def put_task_state(
        self, run: RunRef, task_id: str, map_index: int, key: str, value: Any, expires: Expiry
    ) -> None:
        await self._put_state(*self._owner(run, task_id, map_index), key, value, expires)

    @command
    async def delete_task_state(self, run: RunRef, task_id: str, map_index: int, key: str | None) -> None:
        """Delete one key, or with None all."""
        await self._backend.write(writes.SaveState(*self._owner(run, task_id, map_index), key, None, None))

    @command
    async def asset_state(self, asset: str) -> list[StoredState]:
        """List what is kept about the asset with this URI, by key, with its secrets masked."""
        return await self._shown_state(state_store.ASSETS, asset)

    @command
    async def put_asset_state(self, asset: str, key: str, value: Any) -> None:
        await self._put_state(state_store.ASSETS, asset, key, value, None)

    @command
    async def delete_asset_state(self, asset: str, key: str | None) -> None:
        """Delete one key, or with None all."""
        await self._backend.write(writes.SaveState(state_store.ASSETS, asset, key, None, None))

    def _xcom(self, run: RunRef, task_id: str, map_index: int, key: str) -> str | None:
        row = self._find.run(run)
        self._find.task(row, task_id, map_index)
        return self._runtime.driver.xcoms.get(row.key, task_key(task_id, map_index), key)

    def _existing_xcom(self, run: RunRef, task_id: str, map_index: int, key: str) -> str:
        text = self._xcom(run, task_id, map_index, key)
        if text is None:
            raise AirflowNotFoundException(f"The task {task_id!r} has no XCom with the key {key!r:.260}.")
        return text

    def _owner(self, run: RunRef, task_id: str, map_index: int) -> tuple[int, str]:
        row = self._find.run(run)
        self._find.task(row, task_id, map_index)
        return row.key, task_name(task_id, map_index)

    def _state(self, run: int, owner: str) -> list[StoredState]:
        return self._runtime.driver.state_store.entries(run, owner, self._backend.clock.wall())

    async def _shown_state(self, run: int, owner: str) -> list[StoredState]:
        return [
            StoredState(each.key, await shown.xcom(self._runtime, run, each.key, each.text), each.expires_at)
            for each in self._state(run, owner)
        ]

    async def _put_state(self, run: int, owner: str, key: str, value: Any, expires: Expiry) -> None:
        text = self._encode(value)
        old = next((each for each in self._state(run, owner) if each.key == key), None)
        if expires == "kept":
            if old is None:
                raise AirflowNotFoundException(f"No state is stored under the key {key!r:.260}.")
            expires = old.expires_at
        elif expires == "default":
            days = self._backend.settings.airflow.default_retention_days
            expires = to_micros(self._backend.clock.now() + timedelta(days=days)) if days else None
        if old is not None:
            await self._refuse_masks(run, key, old.text, text)
        await self._backend.write(writes.SaveState(run, owner, _checked(key), text, expires))

    async def _refuse_masks(self, run: int, key: str, old: str, new: str) -> None:
        """Keep a caller who has read a value with its secrets masked from writing the masks over them."""
        if MASK in new and await shown.xcom(self._runtime, run, key, old) != old:
            raise StrayMask(f"The new value of {key!r} has {MASK} for a secret. Send the secret itself.")

    def _encode(self, value: Any) -> str:
        return values.encode(value, self._backend.settings.max_xcom_bytes)


def _checked(key: str) -> str:
    if not 0 < len(key) <= LONGEST_KEY or storable(key) != key:
        raise AirflowBadRequest(f"A key takes 1 to {LONGEST_KEY} characters of text, not {key!r:.80}.")
    return key
