"""Deleting what is old: on request, and as the retention settings say."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import cached_property

from ..model.dates import When
from ..model.engine_log import log_event
from ..model.errors import HomeError, describe
from ..model.instants import DAY, SECOND, Micros, to_datetime
from ..model.results import Cleaned
from ..runtime.deletions import RunRemoval
from ..store import cleaning, versions, writes
from ..store.database import Database
from ..store.errors import StoreError
from ..store.logs import Logs
from .backend import Backend
from .commands import Service, command
from .selection import date_range

_HOUR = 3600 * SECOND
_LARGE_LOG = 256 << 10


class CleaningService(Service):
    @command
    async def clean(
        self, before: When, *, dag_id: str | None = None, only_logs: bool = False, preview: bool = False
    ) -> Cleaned:
        """Delete the runs that ended before a time, with their logs, and the other records of that age.

        No schedule runs a deleted run's interval again. With `preview`, nothing changes.
        """
        if dag_id is not None:
            await self._find.dag(dag_id, current=False)
        asked, _ = date_range(before, None, self._backend.settings.default_timezone)
        moment = min(asked or 0, self._backend.clock.wall())
        sweep = Sweep(self._backend, moment, dag_id, preview)
        async with self._one_at_a_time:
            if not preview:
                self._backend.audit()  # The entry comes first, since no commit tells of a deleted log.
                await self._runtime.driver.caught_up()
            if only_logs:
                await sweep.logs(of_old_runs=True)
            else:
                await sweep.everything()
        return sweep.cleaned

    def start_retention(self) -> None:
        """Apply the retention settings now and every hour, if there are any."""
        settings = self._backend.settings
        runtime = self._runtime
        if not runtime.scheduling or not (settings.retention_days or settings.log_retention_days):
            return
        clock = self._backend.clock
        alarm = runtime.driver.steady
        offset = clock.wall() - clock.steady()

        async def apply() -> None:
            # A clock that is wrongly set far ahead must not make everything old at once.
            now = min(clock.wall(), offset + clock.steady())
            if settings.retention_days:
                await self._retain(now, settings.retention_days, only_logs=False)
            if settings.log_retention_days:
                await self._retain(now, settings.log_retention_days, only_logs=True)
            alarm.after(_HOUR, start)

        def start() -> None:
            if runtime.driver.core.starting:
                runtime.infra.work(apply())

        alarm.after(0, start)

    async def _retain(self, now: Micros, days: float, only_logs: bool) -> None:
        try:
            cleaned = await self.clean(to_datetime(now - round(days * DAY)), only_logs=only_logs)
        except (HomeError, OSError, StoreError) as error:
            log_event(logging.ERROR, "clean_failed", detail=describe(error))
            return
        if cleaned != Cleaned():
            log_event(logging.INFO, "cleaned", **dict(cleaned))

    @cached_property
    def _one_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()


class Sweep:
    """One pass over what is older than a time, of one DAG or of all. A preview only counts."""

    def __init__(self, backend: Backend, before: Micros, dag_id: str | None, is_preview: bool) -> None:
        self._backend = backend
        self._before = before
        self._dag_id = dag_id
        self._is_preview = is_preview
        self._as_if_deleted: set[int] = set()
        """The runs that a preview would have deleted."""
        self.cleaned = Cleaned()

    async def everything(self) -> None:
        await self._runs()
        if self._dag_id is None:  # An asset belongs to no DAG.
            await self._asset_events()
        await self._audit_entries()
        await self._backfills()
        await self._versions()
        await self._delete(writes.DeleteExpired(self._before))
        await self.logs(of_old_runs=False)
        if not self._is_preview:
            for _ in range(self._backend.store.shrink()):
                await self._backend.write(writes.ReleaseFreePages())

    async def logs(self, of_old_runs: bool) -> None:
        """Delete the logs of runs that no longer exist, and if asked those of the old runs too."""
        self.cleaned.logs = await self._backend.read(self._delete_logs, self._before if of_old_runs else None)

    async def _runs(self) -> None:
        runtime = self._backend.runtime
        old = cleaning.OldRuns(self._backend.store, self._before, self._dag_id)
        while (page := await runtime.infra.threads.run(old.next_page)) is not None:
            with RunRemoval(
                runtime, old.still_old(page)
            ) as removal:  # A run may have been cleared meanwhile.
                self.cleaned.runs += len(removal.keys)
                if self._is_preview:
                    self._as_if_deleted.update(removal.keys)
                elif removal.keys:
                    removal.delete(keeps_dates=True)
            if removal.keys and not self._is_preview:
                await self._backend.commit()
        if self.cleaned.runs and not self._is_preview:
            runtime.past.ask_again()

    async def _asset_events(self) -> None:
        after = 0
        while after is not None:
            keys, after = await self._backend.read(
                cleaning.old_events, self._before, after, self._as_if_deleted
            )
            self.cleaned.asset_events += len(keys)
            await self._delete(writes.DeleteAssetEvents(keys))

    async def _audit_entries(self) -> None:
        after = 0
        while keys := await self._backend.read(cleaning.old_audit, self._before, self._dag_id, after):
            self.cleaned.audit_entries += len(keys)
            await self._delete(writes.DeleteAuditEntries(keys))
            after = keys[-1]

    async def _backfills(self) -> None:
        keys = await self._backend.read(
            cleaning.old_backfills, self._before, self._dag_id, self._as_if_deleted
        )
        self.cleaned.backfills = len(keys)
        await self._delete(writes.DeleteBackfills(keys))

    async def _versions(self) -> None:
        """Delete the versions that no run is left of, and the engines that no try is left of."""
        read = self._backend.read
        await self._backend.runtime.driver.committed()
        if unused := await read(versions.unused_versions, self._before, self._dag_id, self._as_if_deleted):
            self.cleaned.dag_versions = len(unused)
            await self._delete(writes.DeleteVersions(unused))
        if leaders := await read(versions.unused_leaders, self._before):
            await self._delete(writes.DeleteLeaders(leaders))

    async def _delete(self, deletion: writes.Write) -> None:
        if not self._is_preview:
            await self._backend.write(deletion)

    def _delete_logs(self, database: Database, before: Micros | None) -> int:
        count = 0
        is_full = self._backend.runtime.driver.trouble is not None or database.reserve.is_disk_full()
        # The files are listed before their runs are looked up, so a run that is cleared meanwhile loses no new log.
        for folder in Logs(self._backend.settings.home).files():
            needed = cleaning.runs_with_logs_to_keep(database, folder, before, self._dag_id)
            unneeded = folder.keys() - (needed - self._as_if_deleted)
            paths = [path for key in unneeded for path in folder[key]]
            if is_full and before is not None:
                # The run whose log has filled the disk cannot end until there is room.
                unended = cleaning.unended_runs(database, needed, self._dag_id)
                paths += [
                    path for key in unended for path in folder[key] if _is_large_and_older(path, before)
                ]
            count += len(paths)
            if paths and not self._is_preview:
                _remove(paths)
        return count


def _is_large_and_older(path: str, before: Micros) -> bool:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return False
    return status.st_size >= _LARGE_LOG and status.st_mtime_ns // 1000 <= before


def _remove(paths: list[str]) -> None:
    """Delete files of one folder, and the folder if that empties it."""
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)
    with suppress(OSError):
        os.rmdir(os.path.dirname(paths[0]))
