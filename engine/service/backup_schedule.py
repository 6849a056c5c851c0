"""Having a backup made at every `backup_interval`."""

import logging
import secrets
import sys

import anyio
import msgspec

from ..model.engine_log import log_event
from ..model.incidents import Incident, Kind
from ..model.instants import SECOND, Micros, span
from ..store import writes
from . import backup_series
from .backend import Backend

_HOME_ID = "home_id"
_LAST_BACKUP = "last_backup"
_FIRST_RETRY = 60 * SECOND
_LAST_RETRY = 3600 * SECOND


class BackupSchedule:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._runtime = backend.runtime
        self._interval = span(backend.settings.backup_interval)
        self._retry: Micros = 0
        """How long the last failure had the next try wait."""

    def start(self) -> None:
        """Go on from the last backup. One that is overdue is made at once."""
        last = self._runtime.driver.history.meta(_LAST_BACKUP)
        due_in = 0 if last is None else int(last) + self._interval - self._backend.clock.wall()
        self._back_up_in(min(due_in, self._interval))

    def _back_up_in(self, delay: Micros) -> None:
        def begin() -> None:
            if self._runtime.driver.core.starting:
                self._runtime.infra.work(self._back_up())

        self._runtime.driver.steady.after(delay, begin)

    async def _back_up(self) -> None:
        backend = self._backend
        now = backend.clock.wall()
        home_id = self._runtime.driver.history.meta(_HOME_ID) or secrets.token_hex(4)
        await backend.write(writes.SaveMeta(_HOME_ID, home_id))
        error = await _run(backup_series.Job(backend.settings, home_id, now))
        if error is None:
            log_event(logging.INFO, "backed_up")
            await backend.write(writes.SaveMeta(_LAST_BACKUP, str(now)))
            self._retry = 0
            self._back_up_in(self._interval)
            return
        if not self._retry:
            error = self._runtime.driver.masker.mask(error)
            log_event(logging.ERROR, "backup_failed", detail=f"{error} It is tried again.")
            self._runtime.events.incident.publish(Incident(Kind.BACKUP_FAILED, now, "backup_to", cause=error))
        self._retry = min(2 * self._retry or _FIRST_RETRY, _LAST_RETRY, self._interval)
        self._back_up_in(self._retry)


async def _run(job: backup_series.Job) -> str | None:
    """Make a backup in a process of its own, and return what went wrong."""
    command = [sys.executable, "-P", "-m", backup_series.__name__]
    try:
        done = await anyio.run_process(command, input=msgspec.json.encode(job), check=False)
    except OSError as error:
        return f"No process could be started for the backup: {error}."
    if done.returncode == 0:
        return None
    lines = done.stderr.decode(errors="replace").splitlines()
    return lines[-1] if lines else f"The backup's process ended with the code {done.returncode}."
