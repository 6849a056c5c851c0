"""Subscribing to state changes."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from ..runtime.state_changes import Event
from .commands import Service, command


class EventService(Service):
    @asynccontextmanager
    async def events(self, dag_id: str | None = None) -> AsyncGenerator[AsyncIterator[Event]]:
        """`async with engine.events() as events: async for event in events`. None is missed after the `with`.

        On a follower the stream goes on under a new leader, without what happened in between.
        """
        async with aclosing(self.event_feed(dag_id)) as feed:
            await anext(feed)
            async with aclosing(event async for event in feed if event is not None) as events:
                yield events

    @command
    async def revision(self, seen: str | None = None) -> str:
        """A mark of all that a page can show. This waits until it differs from the one `seen`."""
        runtime = self._runtime
        while True:
            errors = runtime.folder.errors() if runtime.folder else {}
            mark = f"{os.getpid()}.{runtime.driver.commits}.{hash((len(runtime.catalog.entries), *errors.values())):x}"
            if mark != seen:
                return mark
            await runtime.events.next_cycle()
            assert self._runtime  # which raises once the engine has stopped

    @command
    async def event_feed(self, dag_id: str | None) -> AsyncGenerator[Event | None]:
        async with aclosing(self._runtime.state_changes.follow(dag_id)) as feed:
            async for event in feed:
                yield event
