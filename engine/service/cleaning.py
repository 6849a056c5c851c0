"""Deleting what is old: on request, and as the retention settings say."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import cached_property

from ..execution.logs import log_files
from ..model.dates import When
from ..model.engine_log import note
from ..model.errors import HomeError, describe
from ..model.instants import DAY, SECOND, Micros, to_datetime
from ..model.upkeep import Cleaned
from ..store import cleaning, writes
from ..store.database import Database
from ..store.errors import StoreError
from .commands import command
from .deleting import DeleteCommands
from .selection import date_range

_HOUR = 3600 * SECOND


class CleaningCommands(DeleteCommands):
    @command
    async def clean(
        self, before: When, *, dag_id: str | None = None, only_logs: bool = False, preview: bool = False
    ) -> Cleaned:
        """Delete the runs that ended before a time, with their logs, and the other records of that age.

        No schedule runs a deleted run's interval again. With `preview`, nothing changes.
        """
        if dag_id is not None:
            await self._dag(dag_id, current=False)
        asked, _ = date_range(before, None, self.settings.default_timezone)
        moment = min(asked or 0, self._runtime.driver.clock.wall())
        cleaned, gone = Cleaned(), set[int]()
        async with self._cleaning_turn:
            if not only_logs:
                await self._clean_runs(moment, dag_id, cleaned, gone if preview else None)
                await self._clean_records(moment, dag_id, cleaned, gone, preview)
            cleaned.logs = await self._read(
                _clean_logs, self.settings.home, moment if only_logs else None, dag_id, gone, preview
            )
            if not (preview or only_logs):
                for _ in range(self._store.shrink()):
                    await self._write(writes.ReleaseFreePages())
        return cleaned

    async def _clean_runs(
        self, before: Micros, dag_id: str | None, cleaned: Cleaned, gone: set[int] | None
    ) -> None:
        """Their logs are left for the sweep that follows."""
        runtime, old = self._runtime, cleaning.OldRuns(self._store, before, dag_id)
        driver = runtime.driver
        while (keys := await runtime.shop.threads.run(old.next_page)) is not None:
            # A run may have been cleared meanwhile. Nothing is awaited from here until its deletion is written.
            keys = [
                key for key in old.still_old(keys) if not (key in driver.core.runs or driver.is_dirty(key))
            ]
            cleaned.runs += len(keys)
            if gone is not None:
                gone.update(keys)
            elif keys:
                driver.write(writes.SaveCleanedDates(keys))
                await self._delete_rows(keys)
        if gone is None and cleaned.runs:
            runtime.past.ask_again()

    async def _clean_records(
        self, before: Micros, dag_id: str | None, cleaned: Cleaned, gone: set[int], preview: bool
    ) -> None:
        async def delete(*deletions: writes.Write) -> None:
            if not preview:
                await self._write(*deletions)

        after = 0 if dag_id is None else None  # an asset belongs to no DAG
        while after is not None:
            keys, after = await self._read(cleaning.old_events, before, after, gone)
            cleaned.asset_events += len(keys)
            await delete(writes.DeleteAssetEvents(keys))
        keys = [0]
        while keys := await self._read(cleaning.old_audit, before, dag_id, keys[-1]):
            cleaned.audit_entries += len(keys)
            await delete(writes.DeleteAuditEntries(keys))
        cleaned.backfills = len(keys := await self._read(cleaning.old_backfills, before, dag_id, gone))
        await delete(writes.DeleteBackfills(keys), writes.DeleteExpired(before))

    def _start_retention(self) -> None:
        settings, runtime = self.settings, self._runtime
        wanted = ((settings.retention_days, False), (settings.log_retention_days, True))
        if not (runtime.scheduling and (periods := [(days, only) for days, only in wanted if days])):
            return
        clock, alarm = runtime.driver.clock, runtime.driver.steady
        offset = clock.wall() - clock.steady()

        async def apply() -> None:
            # A clock that is wrongly set far ahead must not make everything old at once.
            now = min(clock.wall(), offset + clock.steady())
            for days, only_logs in periods:
                try:
                    cleaned = await self.clean(to_datetime(now - round(days * DAY)), only_logs=only_logs)
                    if cleaned != Cleaned():
                        note(logging.INFO, "cleaned", **dict(cleaned))
                except (HomeError, OSError, StoreError) as error:
                    note(logging.ERROR, "clean_failed", detail=describe(error))
            alarm.after(_HOUR, start)

        def start() -> None:
            if runtime.driver.core.starting:
                runtime.loader.work(apply())

        alarm.after(0, start)

    @cached_property
    def _cleaning_turn(self) -> asyncio.Lock:
        return asyncio.Lock()


def _clean_logs(
    database: Database, home: str, before: Micros | None, dag_id: str | None, gone: set[int], preview: bool
) -> int:
    """Those of runs that no longer exist; and with a time, of runs that ended before it."""
    count = 0
    # The files are listed before their runs are looked up, so a run that is cleared meanwhile loses no new log.
    for folder in log_files(home):
        doomed = folder.keys() - (cleaning.runs_with_logs_to_keep(database, folder, before, dag_id) - gone)
        paths = [path for key in doomed for path in folder[key]]
        count += len(paths)
        for path in () if preview else paths:
            with suppress(FileNotFoundError):
                os.remove(path)
        if paths and not preview:
            with suppress(OSError):  # unless it is empty
                os.rmdir(os.path.dirname(paths[0]))
    return count
