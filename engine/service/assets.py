"""Commands about assets."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from ..authoring.assets import Asset, as_json
from ..model.asset_views import AssetEventInfo, AssetInfo
from ..model.assets import Update
from ..model.conf import LARGEST_CONF
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.plans import AssetEventPlan, Confirmed, Hearing, require_same
from ..model.specs import DagSpec
from . import shown
from .commands import Service, command, command_once


class AssetService(Service):
    @command
    async def assets(self, among: Collection[str] | None = None) -> list[AssetInfo]:
        """List the assets that a DAG names, and those that have had an event.

        With `among`, it is as if there were no DAGs but these, and no assets but theirs.
        """
        specs = [entry.dag.spec for entry in await self._find.listed_dags()]
        if among is not None:
            dag_ids = set(among)
            specs = [spec for spec in specs if spec.dag_id in dag_ids]
        found = _named_assets(specs)
        for asset in found.values():
            asset.extra = self._runtime.driver.masker.redact(asset.extra)
        for row in await shown.asset_events(self._runtime, self._runtime.driver.assets.events.latest()):
            if among is None or row.uri in found:
                found.setdefault(row.uri, AssetInfo(row.uri, row.name)).last_event = AssetEventInfo.of(row)
        _add_consumers(found, specs)
        return [asset for _, asset in sorted(found.items())]

    @command
    async def asset(self, asset: str) -> AssetInfo:
        """Find an asset by its name or URI."""
        known = await self.assets()
        by_key = {each.name: each for each in known} | {each.uri: each for each in known}
        if asset.strip() and (found := by_key.get(asset) or by_key.get(Asset(asset.strip()).uri)):
            return found
        raise AirflowNotFoundException(f"There is no asset {asset!r}.{nearest(asset, by_key)}")

    @command
    async def asset_events(
        self, asset: str | None = None, *, limit: int = 100, offset: int = 0, masked: bool = False
    ) -> list[AssetEventInfo]:
        """List the events of one asset or of all, newest first. A `masked` extra shows no secret."""
        term = None if asset is None else f"uri:{(await self.asset(asset)).uri}"
        events = self._runtime.driver.assets.events
        rows = await self._runtime.infra.threads.run(events.page, term, limit, offset, True)
        if masked:
            rows = await shown.asset_events(self._runtime, rows)
        return [AssetEventInfo.of(row) for row in rows]

    @command_once
    async def add_asset_event(
        self, asset: str, extra: Mapping[str, Any] | None = None, *, confirmed: Confirmed | None = None
    ) -> AssetEventInfo:
        """Say that something outside has updated an asset, which starts the DAGs that wait for it.

        `confirmed` is the result of `preview_asset_event`. `PlanChanged` is raised if other DAGs would now start.
        """
        known = await self.asset(asset)
        require_same(confirmed, self._plan_event(known))
        text = as_json(extra or {}, asset)
        if len(text) > LARGEST_CONF:
            raise AirflowBadRequest(
                f"The extra takes {len(text):,} bytes, and the limit is {LARGEST_CONF:,}."
            )
        row = self._runtime.driver.assets.add(Update(known.uri, known.name, text))
        await self._backend.commit()
        return AssetEventInfo.of(row)

    @command
    async def preview_asset_event(self, asset: str) -> AssetEventPlan:
        """Tell what an update of an asset would mean to each DAG that is scheduled on it."""
        return self._plan_event(await self.asset(asset))

    def _plan_event(self, asset: AssetInfo) -> AssetEventPlan:
        runtime = self._runtime
        terms = set(Update(asset.uri, asset.name).terms())
        dags: dict[str, Hearing] = {}
        # A DAG whose file does not load hears of the event too, and runs once it loads.
        listeners = {*runtime.catalog.entries, *runtime.driver.assets.events.listeners()}
        for entry in filter(None, map(runtime.catalog.find, sorted(listeners))):
            spec = entry.dag.spec
            condition = spec.schedule.assets
            if condition is None or terms.isdisjoint(condition.terms()):
                continue
            if entry.is_paused:
                dags[spec.dag_id] = Hearing.MISSES
            elif condition.holds(terms | runtime.driver.assets.heard(spec.dag_id)):
                dags[spec.dag_id] = Hearing.STARTS
            else:
                dags[spec.dag_id] = Hearing.WAITS
        return AssetEventPlan(asset.name, dags)


def _named_assets(specs: list[DagSpec]) -> dict[str, AssetInfo]:
    """Collect the assets that these DAGs name, by URI, with the tasks that produce them."""
    found: dict[str, AssetInfo] = {}
    for spec in specs:
        if not spec.assets:
            continue
        for each in spec.assets:
            found.setdefault(each.uri, AssetInfo(each.uri, each.name, each.group, json.loads(each.extra)))
        for task in spec.tasks:
            for outlet in task.outlets:
                found[outlet.uri].producers.append((spec.dag_id, task.task_id))
    return found


def _add_consumers(assets: dict[str, AssetInfo], specs: list[DagSpec]) -> None:
    """Give each asset the DAGs that are scheduled on it, whether by its URI or its name."""
    uri_of = {term: asset.uri for asset in assets.values() for term in Update(asset.uri, asset.name).terms()}
    for spec in specs:
        if not spec.schedule.assets:
            continue
        for uri in {uri_of[term] for term in spec.schedule.assets.terms() if term in uri_of}:
            assets[uri].consumers.append(spec.dag_id)
