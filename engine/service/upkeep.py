"""Commands about the store as a whole: backups, checks, and changing the key that encrypts the secrets."""

import asyncio
import os
from functools import cached_property
from pathlib import Path

from ..model.results import Rotated
from ..runtime.rotation import rotate_key
from . import backups
from .backup_schedule import BackupSchedule
from .backup_series import restore_from
from .commands import Service, command


class UpkeepService(Service):
    """`backup` and `check_store` run in the caller's process, and work on an engine that was never started."""

    async def backup(self, folder: str | os.PathLike[str], *, with_key: bool = True) -> None:
        """Copy the store as of one commit, with its key and the settings, into a new folder. Logs are left out."""
        await asyncio.to_thread(backups.back_up, self._backend.settings, Path(folder).absolute(), with_key)

    async def restore(self, backup: str | os.PathLike[str], *, pause: bool = False) -> Path | None:
        """Put a backup in the place of the store, while no engine runs. Returns where the former store now is."""
        return await asyncio.to_thread(restore_from, self._backend.settings, os.fspath(backup), pause)

    def start_backups(self) -> None:
        """Back up at the set interval from now on, if there is a place for that."""
        if self._runtime.scheduling and self._backend.settings.backup_to:
            BackupSchedule(self._backend).start()

    async def check_store(self, *, quick: bool = False) -> list[str]:
        """List what is wrong with the store and its key."""
        return await asyncio.to_thread(backups.check_store, self._backend.settings, quick)

    @command
    async def store_format(self) -> int:
        """Return the store's format. The leader upgraded the store when it opened it."""
        return self._backend.store.format()

    @command
    async def rotate_key(self, *, discard_unreadable: bool = False) -> Rotated:
        """Encrypt every secret under a new key. After a crash on the way, all can still be read: call it again.

        With `discard_unreadable`, the Variables and connections that the present key cannot read are deleted.
        """
        runtime = self._runtime
        async with self._one_at_a_time:
            return await rotate_key(runtime, discard_unreadable, on_change=self._backend.audit)

    @cached_property
    def _one_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()
