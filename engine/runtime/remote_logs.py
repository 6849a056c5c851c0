"""Remote logs: uploading the log of each try that has ended, and fetching one that is no longer here.

A try's end and the note that its log is unsent are one commit. The note goes only after the upload.
"""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ..core.changes import Changes
from ..model.files import signature
from ..model.logs import LogKey
from ..model.records import split_name, task_key
from ..model.requests.errands import FetchLog, TryLog, UploadLog
from ..model.states import FINISHED, TaskState
from ..store import writes
from ..store.backlogs import Backlogs
from ..store.logs import Logs
from .driver import Driver
from .helper import Backlog, ErrandFailed, Helper

Log = TypeVar("Log", bound=TryLog)
_ENDED = {*FINISHED, TaskState.UP_FOR_RETRY, None}
_LOOK_AGAIN = 0.25
_COPIES_KEPT = 16
_COPY_LIFE = 300.0
_FAILURE_LIFE = 5.0
"""For this many seconds a failed fetch is not repeated, since one page reads its log several times."""


class LogUploads:
    def __init__(self, driver: Driver, backlogs: Backlogs, helper: Helper, copies: "FetchedLogs") -> None:
        folder = driver.settings.airflow.remote_base_log_folder
        complaint = f"Logs cannot be uploaded to {folder}. They stay on this machine until that works."
        self.backlog = Backlog("log_upload", complaint, self._upload_next)
        self._driver = driver
        self._backlogs = backlogs
        self._helper = helper
        self._copies = copies
        self._logs = Logs(driver.settings.home)
        self._has_noted = False
        self._reminder: asyncio.TimerHandle | None = None
        driver.events.committing.subscribe(self._note_ended)
        driver.events.committed.subscribe(self._wake)

    def _note_ended(self, changes: Changes) -> None:
        rows = [*changes.tasks.values(), *changes.past_tries]
        logs = [(row.run, row.name, row.try_number) for row in rows if row.try_number and row.state in _ENDED]
        if logs:
            self._driver.write(writes.AddUnsentLogs(logs))
            self._has_noted = True

    def _wake(self, _: Changes) -> None:
        if self._has_noted:
            self._has_noted = False
            self.backlog.wake()

    async def _upload_next(self, after: int) -> int | None:
        page = self._backlogs.unsent_logs(after)
        for key, log in page:
            self.backlog.failed_at = key
            if await self._upload(log):
                self._driver.write(writes.DeleteUnsentLog(key))
            else:
                self._remind()
        if not page:
            return None
        await self._driver.committed()
        return page[-1][0]

    async def _upload(self, log: LogKey) -> bool:
        """Upload a log, and delete the file if that is asked for. Return False if it is still being written."""
        if _is_being_written(self._driver, log):
            return False
        path = self._logs.path(log)
        errand = _errand(UploadLog, self._driver, log, path) if os.path.exists(path) else None
        if errand is None:
            return True
        uploaded = signature(path)
        try:
            await self._helper.do(errand)
        except ErrandFailed:
            if os.path.exists(path):  # or else its run has been deleted meanwhile
                raise
        self._copies.forget(log)
        if _is_being_written(self._driver, log) or signature(path) != uploaded:
            return False
        if self._driver.settings.airflow.delete_local_logs:
            with suppress(OSError):
                os.remove(path)
        return True

    def _remind(self) -> None:
        if self._reminder is not None:
            self._reminder.cancel()
        self._reminder = asyncio.get_running_loop().call_later(_LOOK_AGAIN, self.backlog.wake)


class FetchedLogs:
    """Keeps copies of the last few remote logs that were read, since a log is read a window at a time."""

    def __init__(self, driver: Driver, helper: Helper) -> None:
        self._driver = driver
        self._helper = helper
        self._folder = f"{driver.settings.home}/fetched"
        self.logs = Logs(self._folder)
        self._good_until: dict[LogKey, float] = {}
        self._turn = asyncio.Lock()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def fetch(self, log: LogKey) -> None:
        """Have `logs` hold a copy of a remote log, or else the reason why it cannot be read."""
        if self._is_fresh(log) or not log.task or not log.try_number or _is_being_written(self._driver, log):
            return
        async with self._turn:
            path = self.logs.path(log)
            errand = _errand(FetchLog, self._driver, log, path)
            if errand is None or self._is_fresh(log):
                return
            self.forget(log)
            if len(self._good_until) >= _COPIES_KEPT:
                self.forget(next(iter(self._good_until)))
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            life = _COPY_LIFE
            try:
                await self._helper.do(errand)
            except ErrandFailed as error:
                life = _FAILURE_LIFE
                folder = self._driver.settings.airflow.remote_base_log_folder
                with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(f"The log is not on this machine, and cannot be read from {folder}. {error}\n")
            self._good_until[log] = time.monotonic() + life

    def forget(self, log: LogKey) -> None:
        if self._good_until.pop(log, None) is not None:
            with suppress(OSError):
                os.remove(self.logs.path(log))

    def _is_fresh(self, log: LogKey) -> bool:
        return self._good_until.get(log, 0) > time.monotonic()


def _errand(kind: type[Log], driver: Driver, log: LogKey, path: str) -> Log | None:
    """Name a log for the helper, unless its run is gone."""
    run = driver.history.run_by_key(log.run)
    return run and kind(replace(run, conf="{}"), *split_name(log.task), log.try_number, path)


def _is_being_written(driver: Driver, log: LogKey) -> bool:
    """Say whether a try, or its callbacks, may still add to its log."""
    key = task_key(*split_name(log.task))
    run = driver.core.runs.get(log.run)
    task = driver.core.tasks.lingering.get((log.run, key)) or (run and run.tasks.get(key))
    if not task or task.row.try_number != log.try_number:
        return False
    return task.occupant is not None or task.row.owes_callback or task.row.state not in _ENDED
