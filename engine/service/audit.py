"""The audit log: who did what, through the console, the API, the CLI or a task."""

from collections.abc import Mapping
from typing import Any

from .actor import Actor
from .audit_entries import PendingEntry
from .commands import Service, command_once


class AuditService(Service):
    @command_once
    async def record(self, owner: str, via: str, event: str, facts: Mapping[str, Any]) -> None:
        """Record an event that is no command's change, such as a login. A command records its own."""
        entry = PendingEntry(Actor(owner, via), event, facts)
        await self._backend.write(entry.to_write(self._backend.clock.wall(), {}))
