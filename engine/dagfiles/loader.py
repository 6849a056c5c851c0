"""What the loads of all files share: the queue for loads in a child, and a way to call users' code here."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from ..executors.base import Handler
from ..executors.host import InlineHost
from ..executors.infrastructure import Infrastructure
from ..model.masking import Masker
from .load import SecretId as SecretId
from .load_queue import LoadQueue

T = TypeVar("T")


class Overdue(TimeoutError):
    """The user's code ran past `load_timeout`. A timeout that the code itself raises is not one of these."""


class Loader:
    def __init__(
        self,
        infra: Infrastructure,
        masker: Masker,
        new_handler: Callable[[set[SecretId]], Handler],
        cycle: Callable[[], int],
    ) -> None:
        self.infra = infra
        self.masker = masker
        self.new_handler = new_handler
        """Makes the handler for one load's requests, which adds the secrets that are read to the given set."""
        self.cycle = cycle
        """Returns the number of the scheduler's cycle. A file is checked for edits once in each."""
        self.queue = LoadQueue(infra.launcher, infra.settings, new_handler(set()))

    async def call(self, work: Callable[[], T]) -> T:
        """Run a user's code that belongs to no task, on a thread and under a time limit."""
        handler = self.new_handler(set())
        scope = InlineHost(self.infra, handler).scope()
        seconds = self.infra.settings.load_timeout
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                return await self.infra.threads.run(lambda: scope.run(work))
        except TimeoutError:
            if limit.expired():
                raise Overdue(f"It took over {seconds:g} s.") from None
            raise
