"""What the loads of all files share: the queue for loads in a child, and the importers for loads here."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import TypeVar

from ..executors.base import Handler
from ..executors.host import InlineHost
from ..executors.infrastructure import Infrastructure
from ..loading.importer import Importer
from ..model.masking import Masker
from .load_queue import LoadQueue

T = TypeVar("T")
SecretId = tuple[str, str]
"""A kind of secret, Variable or connection, and its name."""
_LONGEST_WAIT_FOR_TURN = 5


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
        self._importing = asyncio.Lock()
        self._importers: dict[tuple[str, ...], Importer] = {}
        self._installed = ExitStack()

    async def call(self, work: Callable[[], T], secrets: set[SecretId] | None = None) -> T:
        """Run a user's code that belongs to no task, on a thread and under a time limit.

        The secrets that it reads are added to `secrets`.
        """
        handler = self.new_handler(set() if secrets is None else secrets)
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

    @asynccontextmanager
    async def import_turn(self) -> AsyncGenerator[None]:
        """Wait for the other imports, which share `sys.modules`, but not for long, since one may hang."""
        has_turn = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_FOR_TURN):
                has_turn = await self._importing.acquire()
        try:
            yield
        finally:
            if has_turn:
                self._importing.release()

    def importer(self, folders: list[str]) -> Importer:
        """Return the importer for these folders. It stays installed until the loader is closed."""
        key = tuple(folders)
        if key not in self._importers:
            importer = Importer(folders)
            self._installed.enter_context(importer.installed())
            self._importers[key] = importer
        return self._importers[key]

    def close(self) -> None:
        self._installed.close()
