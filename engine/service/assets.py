"""Commands about assets."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from ..authoring.assets import Asset, as_json
from ..model.assets import EventRow, Update
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.instants import to_datetime
from ..model.results import Fields
from ..runtime.manual_runs import LARGEST_CONF
from .commands import Commands, command, command_once


class AssetEventInfo(Struct, Fields, frozen=True):
    """An update of an asset. One that was added from outside has no DAG, run or task."""

    id: int
    uri: str
    name: str
    at: datetime
    extra: dict[str, Any]
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int

    @classmethod
    def of(cls, row: EventRow) -> Self:
        source = row.dag_id, row.run_id, row.task_id, row.map_index
        return cls(row.key, row.uri, row.name, to_datetime(row.at), json.loads(row.extra), *source)


class AssetInfo(Struct, Fields):
    uri: str
    name: str
    group: str = "asset"
    extra: dict[str, Any] = {}
    producers: list[tuple[str, str]] = []
    """The DAG and task ids of the tasks that have it as an outlet."""
    consumers: list[str] = []
    """The DAGs that are scheduled on it."""
    last_event: AssetEventInfo | None = None


class AssetCommands(Commands):
    @command
    async def assets(self) -> list[AssetInfo]:
        """Those that a DAG names, and those that have had an event."""
        specs = [entry.dag.spec for entry in await self._listed_dags()]
        runtime, found = self._runtime, dict[str, AssetInfo]()
        for spec in specs:
            for each in spec.assets:
                found.setdefault(each.uri, AssetInfo(each.uri, each.name, each.group, json.loads(each.extra)))
            for task in spec.tasks if spec.assets else ():
                for each in task.outlets:
                    found[each.uri].producers.append((spec.dag_id, task.task_id))
        for row in runtime.driver.assets.events.latest():
            found.setdefault(row.uri, AssetInfo(row.uri, row.name)).last_event = AssetEventInfo.of(row)
        by_term = {term: asset for asset in found.values() for term in Update(asset.uri, asset.name).terms()}
        for spec in specs:
            terms = spec.schedule.assets.terms() if spec.schedule.assets else ()
            for uri in {by_term[term].uri for term in terms if term in by_term}:
                found[uri].consumers.append(spec.dag_id)
        return [asset for _, asset in sorted(found.items())]

    @command
    async def asset(self, asset: str) -> AssetInfo:
        """By its name or URI."""
        known = await self.assets()
        by_key = {each.name: each for each in known} | {each.uri: each for each in known}
        if asset.strip() and (found := by_key.get(asset) or by_key.get(Asset(asset.strip()).uri)):
            return found
        raise AirflowNotFoundException(f"There is no asset {asset!r}.{nearest(asset, by_key)}")

    @command
    async def asset_events(
        self, asset: str | None = None, *, limit: int = 100, offset: int = 0
    ) -> list[AssetEventInfo]:
        """Of one asset or of all, newest first."""
        term = None if asset is None else f"uri:{(await self.asset(asset)).uri}"
        events, threads = self._runtime.driver.assets.events, self._runtime.shop.threads
        return [AssetEventInfo.of(row) for row in await threads.run(events.page, term, limit, offset, True)]

    @command_once
    async def add_asset_event(self, asset: str, extra: Mapping[str, Any] | None = None) -> AssetEventInfo:
        """Say that something outside has updated an asset, which starts the DAGs that wait for it."""
        known, driver = await self.asset(asset), self._runtime.driver
        if len(text := as_json(extra or {}, asset)) > LARGEST_CONF:
            raise AirflowBadRequest(
                f"The extra takes {len(text):,} bytes, and the limit is {LARGEST_CONF:,}."
            )
        row = driver.assets.add(Update(known.uri, known.name, text))
        await driver.committed()
        return AssetEventInfo.of(row)
