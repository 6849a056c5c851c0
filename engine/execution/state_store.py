"""`task_state_store` and `asset_state_store`: values that outlive a try, which an XCom does not."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from ..authoring.assets import Asset
from ..authoring.host import Host
from ..model import values
from ..model.errors import AirflowException
from ..model.instants import span
from ..model.requests.xcoms import GetState, SetState

NEVER_EXPIRE = timedelta.max


class StateStore:
    def __init__(self, host: Host, asset: str | None) -> None:
        """With no asset's URI, it belongs to the running task instance."""
        self._host = host
        self._asset = asset

    def get(self, key: str, default: Any = None) -> Any:
        text = self._host.ask(GetState(self._asset, key))
        return default if text is None else values.decode(text)

    async def aget(self, key: str, default: Any = None) -> Any:
        return self.get(key, default)

    async def aset(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        await self._host.ask_async(self._setting(key, value, retention))

    def _setting(self, key: str, value: Any, retention: timedelta | None) -> SetState:
        days = self._host.settings.airflow.default_retention_days
        if retention is None and self._asset is None and days:
            retention = timedelta(days=days)
        expires_at = None if retention in (None, NEVER_EXPIRE) else self._host.now() + span(retention or 0)
        text = values.encode(value, self._host.settings.max_xcom_bytes)
        return SetState(self._asset, key, text, expires_at)

    async def adelete(self, key: str) -> None:
        await self._host.ask_async(SetState(self._asset, key))

    async def aclear(self) -> None:
        await self._host.ask_async(SetState(self._asset))

    def set(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        self._host.ask(self._setting(key, value, retention))

    def delete(self, key: str) -> None:
        self._host.ask(SetState(self._asset, key))

    def clear(self) -> None:
        self._host.ask(SetState(self._asset))


class AssetStates:
    """Index it with an asset. For a task that has only one, it is that asset's store itself."""

    def __init__(self, assets: Iterable[object], host: Host) -> None:
        self._host = host
        self._assets = {each for each in assets if isinstance(each, Asset)}

    def __getitem__(self, asset: Asset) -> StateStore:
        if asset not in self._assets:
            raise AirflowException(f"{asset!r} is not among the task's inlets and outlets. Add it to them.")
        return StateStore(self._host, asset.uri)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or len(self._assets) != 1:
            raise AttributeError(f"Say which asset is meant: asset_state_store[asset].{name}")
        return getattr(self[next(iter(self._assets))], name)
