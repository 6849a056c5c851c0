"""Subscribing to state changes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from ..runtime.feed import Event
from .commands import Commands, command


class EventCommands(Commands):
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
    async def next_cycle(self, seen: int | None) -> int:
        """Wait until anything may have changed since the cycle `seen`, and return the number of the present one."""
        driver = self._runtime.driver
        if seen == driver.cycle:
            await self._runtime.feed.next_cycle()
        return driver.cycle

    @command
    async def event_feed(self, dag_id: str | None) -> AsyncGenerator[Event | None]:
        async with aclosing(self._runtime.feed.follow(dag_id)) as feed:
            async for event in feed:
                yield event
