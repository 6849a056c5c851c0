"""The command that changes the key which encrypts the secrets."""

import asyncio
from functools import cached_property

from ..model.upkeep import Rotated
from ..runtime.rotation import rotate_key
from .commands import Service, command


class RotationService(Service):
    @command
    async def rotate_key(self, *, discard_unreadable: bool = False) -> Rotated:
        """Encrypt every secret under a new key. After a crash on the way, all can still be read: call it again.

        With `discard_unreadable`, the Variables and connections that the present key cannot read are deleted.
        """
        runtime = self._runtime
        async with self._one_at_a_time:
            return await rotate_key(runtime, discard_unreadable)

    @cached_property
    def _one_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()
