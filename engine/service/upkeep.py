"""Commands that keep a home well: backups, checks, cleaning and a change of key."""

import asyncio
import logging
import os
import sqlite3
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from ..execution.logs import log_files
from ..model.errors import HomeError, describe
from ..model.instants import DAY, SECOND, Micros, to_datetime
from ..model.records import TaskKey, task_key
from ..runtime.journal import note
from ..store import checks, cleaning, formats
from ..store.batch import Statement
from ..store.database import Database
from ..store.vault import DEFERRALS, Cipher, new_key, read_keys, write_keys
from . import backups
from .commands import command
from .repair import RepairCommands
from .selection import date_range
from .stored import StoreCommands

_HOUR = 3600 * SECOND
_PER_COMMIT = 200


class Cleaned(Struct):
    """How many of each were deleted."""

    runs: int = 0
    logs: int = 0
    asset_events: int = 0
    backfills: int = 0
    audit_entries: int = 0


class Rotated(Struct):
    encrypted: int
    """The Variables, connections and deferred tasks that are now under the new key."""
    discarded: list[str]


class UpkeepCommands(StoreCommands, RepairCommands):
    """`backup` and `check_store` run in the caller's process, and work on an engine that was never started."""

    async def backup(self, folder: str | os.PathLike[str], *, with_key: bool = True) -> None:
        """Copy the store as of one commit, with its key and the settings, into a new folder. Logs are left out."""
        await asyncio.to_thread(backups.back_up, self.settings, Path(folder).absolute(), with_key)

    async def restore(self, backup: str | os.PathLike[str], *, pause: bool = False) -> Path | None:
        """Put a backup in the place of the store, while no engine runs. Returns where the former store now is."""
        return await asyncio.to_thread(backups.restore, self.settings, Path(backup).absolute(), pause)

    async def check_store(self, *, quick: bool = False) -> list[str]:
        """What is wrong with the store and its key."""
        return await asyncio.to_thread(checks.check, self.settings.store_file, self.settings.key_file, quick)

    @command
    async def store_format(self) -> int:
        """A leader has brought its store to the format that it writes."""
        return self._store.read(formats.IDENTIFY)[0][0]

    @command
    async def clean(
        self, before: datetime, *, dag_id: str | None = None, only_logs: bool = False, preview: bool = False
    ) -> Cleaned:
        """Delete the runs that ended before a time, with their logs, and the other records of that age.

        No schedule runs a deleted run's interval again. With `preview`, nothing changes.
        """
        if dag_id is not None:
            await self._dag(dag_id, current=False)
        moment = min(date_range(before, None)[0] or 0, self._runtime.driver.clock.wall())
        cleaned, gone = Cleaned(), set[int]()
        async with self._upkeep_turn:
            if not only_logs:
                await self._clean_runs(moment, dag_id, cleaned, gone if preview else None)
                await self._clean_records(moment, dag_id, cleaned, gone, preview)
            cleaned.logs = await self._read(
                _clean_logs, self.settings.home, moment if only_logs else None, dag_id, gone, preview
            )
            if not (preview or only_logs):
                for _ in range(self._store.shrink()):
                    await self._write(("SELECT 1", ()))  # an idle engine would make no commit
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
                driver.write(cleaning.save_dates(keys))
                await self._delete_rows(keys)
        if gone is None and cleaned.runs:
            runtime.past.ask_again()

    async def _clean_records(
        self, before: Micros, dag_id: str | None, cleaned: Cleaned, gone: set[int], preview: bool
    ) -> None:
        async def delete(*statements: Statement) -> None:
            if not preview:
                await self._write(*statements)

        after = 0 if dag_id is None else None  # an asset belongs to no DAG
        while after is not None:
            keys, after = await self._read(cleaning.old_events, before, after, gone)
            cleaned.asset_events += len(keys)
            await delete(*cleaning.delete_events(keys))
        keys = [0]
        while keys := await self._read(cleaning.old_audit, before, dag_id, keys[-1]):
            cleaned.audit_entries += len(keys)
            await delete(cleaning.delete_rows("audit", keys))
        cleaned.backfills = len(keys := await self._read(cleaning.old_backfills, before, dag_id, gone))
        await delete(cleaning.delete_rows("backfill", keys), *cleaning.delete_spent(before))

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
                        note(logging.INFO, "cleaned", **asdict(cleaned))
                except (HomeError, OSError, sqlite3.Error) as error:
                    note(logging.ERROR, "clean_failed", detail=describe(error))
            alarm.after(_HOUR, start)

        def start() -> None:
            if runtime.driver.core.starting:
                runtime.loader.work(apply())

        alarm.after(0, start)

    @command
    async def rotate_key(self, *, discard_unreadable: bool = False) -> Rotated:
        """Encrypt every secret under a new key. After a crash on the way, all can still be read: call it again.

        With `discard_unreadable`, the Variables and connections that the present key cannot read are deleted.
        """
        driver, threads, file = self._runtime.driver, self._runtime.shop.threads, self.settings.key_file
        vault, rotated = driver.vault, Rotated(0, [])
        async with self._upkeep_turn:
            await driver.committed()
            old = Cipher(file, [*read_keys(file), *vault.known_keys])
            problems = await threads.run(lambda: list(checks.unreadable(self._store.read, old, file)))
            if problems and not discard_unreadable:
                raise HomeError(
                    f"The key was not changed. {problems[0]} Put back the file that belongs to the store; "
                    "or if it is lost, pass --discard-unreadable to delete these."
                )
            keys = list(dict.fromkeys([new_key(), *old.keys, *vault.known_keys]))
            # On the loop, so that no task's first secret can make a key of its own meanwhile.
            write_keys(file, keys)
            vault.use_keys(keys)  # the old ones stay in memory, for attempts that are just being started
            await driver.committed()
            for kind, name in await threads.run(self._store.read, "SELECT kind, key FROM secret"):
                if (token := vault.token(kind, name)) is not None:
                    entry = vault.get(kind, name) if vault.cipher.can_read(token) else None
                    driver.write(vault.put(kind, name, entry))
                    rotated.discarded += [f"{kind} {name}"] if entry is None else []
                    await self._count(rotated, entry is not None)
            for dag_id, run, task_id, index, _ in await threads.run(self._store.read, DEFERRALS):
                await self._count(rotated, self._seal_again(dag_id, run, task_key(task_id, index)))
            await driver.committed()
            write_keys(file, keys[:1])
        return rotated

    def _seal_again(self, dag_id: str, key: int, name: TaskKey) -> bool:
        """It goes through the core, whose copy of the row would otherwise bring the old text back."""
        driver = self._runtime.driver
        self._runtime.catalog.find(dag_id)
        task = (run := driver.core.runs.get(key)) and run.tasks.get(name)
        if not (task and (token := task.row.deferral) and driver.vault.cipher.can_read(token)):
            return False
        task.row.deferral = driver.vault.seal(driver.vault.unseal(token))
        driver.core.tasks.changes.tasks[task] = task.row
        return True

    async def _count(self, rotated: Rotated, is_done: bool) -> None:
        rotated.encrypted += is_done
        if is_done and not rotated.encrypted % _PER_COMMIT:
            await self._runtime.driver.committed()

    @cached_property
    def _upkeep_turn(self) -> asyncio.Lock:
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
