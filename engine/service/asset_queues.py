"""Commands about the asset events that DAGs have heard: those that wait for a run, and those that started one."""

from collections.abc import Collection, Iterator

from ..model.asset_views import AssetEventInfo, QueuedEvent
from ..model.assets import EventRow, Term
from ..model.errors import AirflowNotFoundException
from ..model.instants import Micros, to_datetime
from . import details, shown
from .commands import Service, command, command_once
from .lookup import RunRef


class AssetQueueService(Service):
    @command
    async def queued_events(
        self, dag_id: str | None, asset: str | None, before: Micros | None
    ) -> list[QueuedEvent]:
        """List the assets that have been updated for a DAG which still waits for others.

        None stands for any DAG, any asset's URI and any time.
        """
        core = self._runtime.driver.core
        found = {
            (name, row.uri): QueuedEvent(name, details.dag_name(core, name), row.uri, to_datetime(row.at))
            for name, _, row in self._queued(dag_id, asset, before)
        }
        return list(found.values())

    @command_once
    async def delete_queued_events(
        self, dag_id: str | None, asset: str | None, before: Micros | None
    ) -> None:
        """Have DAGs forget what `queued_events` lists, so that they wait for those assets again."""
        queued = list(self._queued(dag_id, asset, before))
        if not queued:
            raise AirflowNotFoundException("There is no such queued event.")
        for name, term, _ in queued:
            self._runtime.driver.assets.unhear(name, term)
        await self._backend.commit()

    @command
    async def triggering_events(self, run: RunRef) -> list[AssetEventInfo]:
        """List the events that started a run, oldest first, with their secrets masked."""
        runtime = self._runtime
        rows = await runtime.infra.threads.run(runtime.driver.assets.events.of_run, self._find.run(run).key)
        return [AssetEventInfo.of(row) for row in await shown.asset_events(runtime, rows)]

    @command
    async def asset_aliases(self, among: Collection[str] | None = None) -> list[str]:
        """List the aliases that have had an event, and those that a DAG waits for. With `among`, only these DAGs'."""
        runtime = self._runtime
        terms: set[Term] = set()
        if among is None:
            terms.update(await runtime.infra.threads.run(runtime.driver.assets.events.aliases))
        for entry in await self._find.listed_dags():
            spec = entry.dag.spec
            if spec.schedule.assets and (among is None or spec.dag_id in among):
                terms.update(spec.schedule.assets.terms())
        return sorted(term.removeprefix("alias:") for term in terms if term.startswith("alias:"))

    def _queued(
        self, dag_id: str | None, asset: str | None, before: Micros | None
    ) -> Iterator[tuple[str, Term, EventRow]]:
        assets = self._runtime.driver.assets
        for name in sorted(assets.events.listeners()) if dag_id is None else [dag_id]:
            for term, row in assets.first_heard(name):
                if asset in (None, row.uri) and (before is None or row.at < before):
                    yield name, term, row
