"""Subscribing to state changes. An engine has one feed from its leader, however many subscribers it has."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from contextvars import Context

from ..model.errors import AirflowBadRequest
from ..model.events import Event, EventBatch
from ..runtime.run_history import past_events
from .backend import Backend
from .commands import Service, command
from .lookup import RunRef, ids_of
from .subscribers import RunSubscriber, Subject, Subscriber

_REPLAYS_AT_ONCE = 64
"""Each takes a follower one connection, and the leader a few reads between two commits."""


class EventService(Service):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._subscribers: dict[Subject, set[Subscriber]] = {}
        self._feed: asyncio.Task[None] | None = None
        self._is_fed = asyncio.Event()
        self._replays = asyncio.Semaphore(_REPLAYS_AT_ONCE)

    @asynccontextmanager
    async def events(
        self, dag_id: str | RunRef | None = None, *, run: RunRef | None = None
    ) -> AsyncGenerator[AsyncIterator[Event]]:
        """Subscribe to one run, to one DAG, or to all: `async with engine.events(run) as events`.

        A run's events begin with its past and end with its end, and none is missed under a new leader.
        Any others begin with the `with`, and go on under a new leader without what happened in between.
        """
        if run is not None and (dag_id is not None or isinstance(run, str)):
            raise AirflowBadRequest("Give events a DAG's id, or else a run: a RunInfo or (dag_id, run_id).")
        named = run or dag_id
        if named is None or isinstance(named, str):
            subject, subscriber = named, Subscriber()
        else:
            ids = ids_of(named)
            subject, subscriber = ids, RunSubscriber(lambda: self._replay(ids))
        async with self._subscribed(subject, subscriber):
            await self._is_fed.wait()
            await subscriber.begin()
            async with aclosing(subscriber.read()) as events:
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
    async def event_feed(self) -> AsyncGenerator[EventBatch | None]:
        """Yield None once subscribed, and then the events of each commit."""
        async with aclosing(self._runtime.state_changes.follow()) as feed:
            async for batch in feed:
                yield batch

    @command
    async def run_events(self, run: RunRef) -> EventBatch:
        """Tell a run's events so far. They are read between two commits, so the feed has exactly the rest."""
        runtime = self._runtime
        driver = runtime.driver
        key = self._find.run(run).key
        found: list[EventBatch] = []

        def read() -> bool:
            if (row := driver.history.run_by_key(key)) is not None:
                found.append(EventBatch(runtime.state_changes.mark, past_events(driver, row)))
            return True

        await driver.until(read, key)
        return found[0] if found else await self.run_events(run)

    async def _replay(self, run: RunRef) -> EventBatch:
        async with self._replays:
            return await self.run_events(run)

    @asynccontextmanager
    async def _subscribed(self, subject: Subject, subscriber: Subscriber) -> AsyncGenerator[None]:
        feed = self._feed
        if feed is None or feed.done():
            self._is_fed = asyncio.Event()
            # It serves them all, so it must not belong to the task or the request that subscribes first.
            feed = self._feed = asyncio.Task(self._share_feed(self._is_fed), context=Context())
        self._subscribers.setdefault(subject, set()).add(subscriber)
        try:
            yield
        finally:
            self._subscribers[subject].remove(subscriber)
            if not self._subscribers[subject]:
                del self._subscribers[subject]
            if not self._subscribers:
                feed, self._feed = self._feed or feed, None
                feed.cancel()
                await asyncio.wait([feed])

    async def _share_feed(self, is_fed: asyncio.Event) -> None:
        try:
            async with aclosing(self.event_feed()) as feed:
                async for batch in feed:
                    if batch is not None:
                        self._share(batch)
                        continue
                    for subscriber in self._everyone():
                        subscriber.hear_of_gap()
                    is_fed.set()
        except Exception as error:
            for subscriber in self._everyone():
                subscriber.end(error)
            is_fed.set()

    def _share(self, batch: EventBatch) -> None:
        """Give the events to their subscribers. The cost does not grow with those who follow other runs."""
        wanted: dict[Subject, list[Event]] = defaultdict(list, {None: batch.events})
        for event in batch.events:
            for subject in (event.dag_id, (event.dag_id, event.run_id)):
                if subject in self._subscribers:
                    wanted[subject].append(event)
        for subject, events in wanted.items():
            share = EventBatch(batch.mark, events)
            for subscriber in self._subscribers.get(subject, ()):
                subscriber.hear(share)

    def _everyone(self) -> list[Subscriber]:
        return [subscriber for alike in self._subscribers.values() for subscriber in alike]
