"""Searching XComs, the audit log, asset events and backfills across all DAGs, a page at a time."""

from msgspec.structs import replace

from ..model.assets import EventRow
from ..model.backfills import backfill_outcome
from ..model.query import select
from ..model.query_fields import AssetEventQuery, AuditQuery, BackfillQuery, XComQuery
from ..model.records import BackfillRow
from ..model.results import AuditEntry, FoundXCom, Page
from ..store import search
from . import details, shown
from .commands import Service, command


class SearchService(Service):
    @command
    async def search_xcoms(self, query: XComQuery, longest: int, masked: bool = True) -> Page[FoundXCom]:
        """Find a page of XComs, each with the first `longest` characters of its encoded value.

        Only a task needs the values not to be `masked`.
        """
        page = await self._backend.read(search.xcoms, query, longest)
        core = self._runtime.driver.core
        for xcom in page.items:
            xcom.dag_name = details.dag_name(core, xcom.dag_id)
            xcom.task_name = details.task_spec(core, xcom.dag_id, xcom.task_id).display_name or xcom.task_id
        if masked and longest:
            await shown.mask_xcoms(self._runtime, page.items)
        return page

    @command
    async def search_audit(self, query: AuditQuery) -> Page[AuditEntry]:
        page = await self._backend.read(search.audit_entries, query)
        mask = self._runtime.driver.masker.mask
        return Page([replace(entry, detail=mask(entry.detail)) for entry in page.items], page.total)

    @command
    async def search_asset_events(self, uri: str | None, query: AssetEventQuery) -> Page[EventRow]:
        """Find a page of the events of one asset, or of all."""
        page = await self._backend.read(search.asset_events, uri, query)
        return Page(await shown.asset_events(self._runtime, page.items), page.total)

    @command
    async def search_backfills(self, dag_id: str | None, query: BackfillQuery) -> Page[BackfillRow]:
        """Find a page of the backfills of one DAG, or of all."""
        runtime = self._runtime
        keys = query.only("id")
        key = keys.pop() if keys else None
        rows = await runtime.infra.threads.run(runtime.driver.history.backfills, dag_id, key)
        found, total = select([backfill_outcome(row) for row in rows], query, {"id": lambda row: row.key})
        redact = runtime.driver.masker.redact_json
        return Page(
            [replace(row, spec=replace(row.spec, conf=redact(row.spec.conf))) for row in found], total
        )
