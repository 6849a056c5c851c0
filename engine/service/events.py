"""Subscribing to state changes."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from ..runtime.state_changes import Event
from .commands import Service, command


class EventService(Service):
    @asynccontextmanager
    async def events(self, dag_id: str | None = None) -> AsyncGenerator[AsyncIterator[Event]]:
        """Subscribe to the changes of state in one DAG, or in all.

        Use it as `async with engine.events() as events: async for event in events`. None is missed after the `with`.
        On a follower the stream goes on under a new leader, without what happened in between.
        """
        async with aclosing(self.event_feed(dag_id)) as feed:
            await anext(feed)
            async with aclosing(event async for event in feed if event is not None) as events:
                yield events

    @command
    async def revision(self, seen: str | None = None) -> str:
        """Return a mark that changes with anything a page can show, once it differs from the one `seen`."""
        while True:
            runtime = self._runtime  # Which raises once the engine has stopped.
            errors = runtime.folder.errors() if runtime.folder else {}
            files = hash((len(runtime.catalog.entries), *errors.values()))
            mark = f"{os.getpid()}.{runtime.driver.commits}.{files:x}"
            if mark != seen:
                return mark
            await runtime.events.next_cycle()

    @command
    async def event_feed(self, dag_id: str | None) -> AsyncGenerator[Event | None]:
        """Yield None once subscribed, and then each event."""
        async with aclosing(self._runtime.state_changes.follow(dag_id)) as feed:
            async for event in feed:
                yield event
