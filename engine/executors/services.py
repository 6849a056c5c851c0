"""What the attempts in the engine's own process share."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from threading import get_ident
from typing import Any

from ..model.clock import Clock
from ..model.settings import Settings
from .process.launcher import Launcher
from .threads import Threads
from .watchdog import Watchdog


class Workshop:
    """What all attempts in this process share."""

    def __init__(
        self, settings: Settings, launcher: Launcher, clock: Clock, resources: Mapping[str, Any]
    ) -> None:
        self.resources = resources
        self.settings, self.launcher, self.clock = settings, launcher, clock
        self.threads, self.watchdog = Threads(), Watchdog(settings.loop_block_warning)
        self.services: dict[object, Any] = {}
        self.loop, self.loop_thread = asyncio.get_running_loop(), get_ident()

    async def close(self) -> None:
        for service in self.services.values():
            await service.close()
        self.watchdog.close()
        self.threads.close()
