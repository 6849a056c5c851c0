"""What the services act on: the runtime and the store, for as long as this engine leads its home."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Concatenate, ParamSpec, TypeVar

from ..model.clock import Clock
from ..model.errors import EngineStopped, counted
from ..model.settings import Settings
from ..runtime import receipts
from ..runtime.edits import RunEdit, edit_run
from ..runtime.runtime import Runtime
from ..runtime.stopping import StopRequest
from ..store.database import Database
from ..store.writes import Write
from .audit_entries import take_pending_entry
from .followed_tests import FollowedTests
from .follower import Follower

P = ParamSpec("P")
T = TypeVar("T")


class Backend:
    """One is shared by all the services of an engine. Only the engine's lifecycle changes it."""

    def __init__(self, settings: Settings, clock: Clock, is_embedded: bool) -> None:
        self.settings = settings
        self.clock = clock
        self.is_embedded = is_embedded
        self.stop = StopRequest()
        self.is_giving_way = False
        """It stops so that a daemon can lead, which then takes over its callers' commands."""
        self.tests = FollowedTests()
        self.commands_that_must_end = 0
        """How many commands of other processes are under way that could not be sent again."""
        self.is_following = False
        """Another engine leads the home, and this one passes its commands on."""
        self.follower = Follower(settings.home)
        self._runtime: Runtime | None = None
        self._store: Database | None = None

    def take_lead(self, runtime: Runtime, store: Database) -> None:
        self._runtime = runtime
        self._store = store
        self.stop_following()

    def follow(self) -> None:
        self.is_following = True
        self.follower.keep_links()

    def stop_following(self) -> None:
        self.is_following = False
        self.follower.close()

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

    def count_working(self, only_bound: bool = False) -> int:
        """Count the attempts that a stop would wait for; with `only_bound`, those that cannot outlive the engine."""
        if self._runtime is None:
            return 0
        dispatcher = self._runtime.dispatcher
        working = (attempt for attempt in dispatcher.live.values() if attempt not in dispatcher.idle)
        return sum(not (only_bound and attempt.can_outlive_engine) for attempt in working)

    def describe_draining(self) -> str:
        tasks = counted(self.count_working(only_bound=self.stop.leaves_tasks), "running task")
        return f"The engine is draining: it starts nothing new, and stops after {tasks}."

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
        self.audit(**facts)
        return self.runtime.driver.committed()

    def edit_run(self, key: int) -> AbstractAsyncContextManager[RunEdit]:
        """Get hold of a run. The first change to it takes the command's audit entry into its commit."""
        return edit_run(self.runtime.driver, key, on_change=self.audit)

    def audit(self, **facts: object) -> None:
        """Add the command's audit entry to the next commit, unless it has been written, and a task's receipt."""
        receipts.issue_pending()
        entry = take_pending_entry()
        if entry is not None:
            self.runtime.driver.write(entry.to_write(self.clock.wall(), facts))


def _not_running() -> EngineStopped:
    return EngineStopped("The engine is not running. Use it inside `async with Engine(...) as engine:`.")
