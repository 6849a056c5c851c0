"""Commands about assets."""

import json
from collections.abc import Mapping
from typing import Any

from ..authoring.assets import Asset, as_json
from ..model.asset_views import AssetEventInfo, AssetInfo
from ..model.assets import Update
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..runtime.manual_runs import LARGEST_CONF
from .commands import Service, command, command_once


class AssetService(Service):
    @command
    async def assets(self) -> list[AssetInfo]:
        """Those that a DAG names, and those that have had an event."""
        specs = [entry.dag.spec for entry in await self._find.listed_dags()]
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
        events, threads = self._runtime.driver.assets.events, self._runtime.infra.threads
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
        await self._backend.commit()
        return AssetEventInfo.of(row)
