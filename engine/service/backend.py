"""What the services act on: the runtime and the store, for as long as this engine leads its home."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Concatenate, ParamSpec, TypeVar

from ..model.clock import Clock
from ..model.errors import EngineStopped
from ..model.settings import Settings
from ..runtime.edits import RunEdit, edit_run
from ..runtime.runtime import Runtime
from ..store.database import Database
from ..store.writes import Write
from .audit_entries import take_pending_entry

P = ParamSpec("P")
T = TypeVar("T")


class Backend:
    """One is shared by all the services of an engine. Only the engine's lifecycle changes it."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.is_following = False
        """Another engine leads the home, and this one passes its commands on."""
        self._runtime: Runtime | None = None
        self._store: Database | None = None

    def take_lead(self, runtime: Runtime, store: Database) -> None:
        self._runtime = runtime
        self._store = store
        self.stop_following()

    def stop_following(self) -> None:
        self.is_following = False

    def step_down(self) -> None:
        self._runtime = None
        self._store = None

    @property
    def is_leader(self) -> bool:
        return self._runtime is not None

    @property
    def runtime(self) -> Runtime:
        if self._runtime is None:
            raise _not_running()
        return self._runtime

    @property
    def store(self) -> Database:
        if self._store is None:
            raise _not_running()
        return self._store

    async def read(
        self, query: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query off the loop's thread."""
        store = self.store
        return await self.runtime.infra.threads.run(lambda: query(store, *args, **kwargs))

    async def write(self, *changes: Write) -> None:
        """Store these changes, and wait until they are durable."""
        self.runtime.driver.write(*changes)
        await self.commit()

    def commit(self, **facts: object) -> asyncio.Future[None]:
        """Add the command's audit entry to the changes just made, and return the wait for their commit.

        Await nothing between the changes and this call, or they may be committed without the entry.
        `facts` are for what the command's arguments do not tell, such as the id of a new run.
        """
        self._write_audit_entry(**facts)
        return self.runtime.driver.committed()

    def edit_run(self, key: int) -> AbstractAsyncContextManager[RunEdit]:
        """Get hold of a run. The first change to it takes the command's audit entry into its commit."""
        return edit_run(self.runtime.driver, key, on_change=self._write_audit_entry)

    def _write_audit_entry(self, **facts: object) -> None:
        entry = take_pending_entry()
        if entry is not None:
            self.runtime.driver.write(entry.to_write(self.clock.wall(), facts))


def _not_running() -> EngineStopped:
    return EngineStopped("The engine is not running. Use it inside `async with Engine(...) as engine:`.")
