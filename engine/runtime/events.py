"""The stream of state changes. A subscriber hears of each only once it is durable."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from datetime import datetime

from msgspec import Struct

from ..core.changes import Changes
from ..model.errors import EngineStopped, TideloopError
from ..model.instants import to_datetime
from ..model.results import Fields
from .driver import Driver

LONGEST_BACKLOG = 100_000


class Event(Struct, Fields, frozen=True, gc=False):
    """A run, or with a `task_id` one of its tasks, has changed state."""

    at: datetime
    dag_id: str
    run_id: str
    task_id: str | None
    state: str | None
    try_number: int = 0
    reason: str | None = None
    map_index: int = -1


class _Subscriber:
    def __init__(self, dag_id: str | None) -> None:
        self.dag_id = dag_id
        self.backlog: deque[Event] = deque()
        self.has_news = asyncio.Event()
        self.error: TideloopError | None = None


class Feed:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._subscribers: set[_Subscriber] = set()
        self._pending: list[Event] = []
        self._cycled: asyncio.Event | None = None
        driver.on_committing.append(self._take_down)
        driver.on_committed.append(self._publish)

    async def follow(self, dag_id: str | None) -> AsyncGenerator[Event | None]:
        """The first item is None, and says that nothing from now on is missed."""
        self._subscribers.add(subscriber := _Subscriber(dag_id))
        try:
            yield None
            while subscriber.backlog or subscriber.error is None:
                if subscriber.backlog:
                    yield subscriber.backlog.popleft()
                else:
                    subscriber.has_news.clear()
                    await subscriber.has_news.wait()
            raise subscriber.error
        finally:
            self._subscribers.discard(subscriber)

    async def next_cycle(self) -> None:
        """However many wait here, and however much happens, a commit pays for one wake-up."""
        self._cycled = self._cycled or asyncio.Event()
        await self._cycled.wait()

    def close(self) -> None:
        self._end_cycle()
        for subscriber in list(self._subscribers):
            self._drop(subscriber, EngineStopped("The engine has stopped."))

    def _take_down(self, changes: Changes) -> None:
        if not self._subscribers:
            return
        at, runs = to_datetime(self._driver.clock.wall()), self._driver.core.runs
        starts, ends = list[Event](), list[Event]()
        for key, row in changes.runs.items():
            # A run that has just ended is no longer in the core, unless it owes a callback. Its end comes last.
            if (run := runs.get(key)) is not None and (row.owes_callback or run.announced is row.state):
                continue
            if run is not None:
                run.announced = row.state
            (ends if run is None else starts).append(
                Event(at, row.dag_id, row.run_id, None, row.state, 0, row.reason)
            )
        self._pending = starts
        for task, row in changes.tasks.items():
            if task.announced != (row.state, row.try_number):
                task.announced, run_row = (row.state, row.try_number), task.run.row
                starts.append(
                    Event(
                        at,
                        run_row.dag_id,
                        run_row.run_id,
                        row.task_id,
                        row.state,
                        row.try_number,
                        row.reason,
                        row.map_index,
                    )
                )
        starts += ends

    def _publish(self, _: Changes) -> None:
        self._end_cycle()
        if not self._pending:
            return
        events, self._pending = self._pending, []
        for subscriber in list(self._subscribers):
            if len(subscriber.backlog) > LONGEST_BACKLOG:
                behind = f"The subscriber fell over {LONGEST_BACKLOG:,} events behind. Subscribe again."
                self._drop(subscriber, TideloopError(behind))
            else:
                subscriber.backlog += [event for event in events if subscriber.dag_id in (None, event.dag_id)]
                subscriber.has_news.set()

    def _end_cycle(self) -> None:
        if self._cycled is not None:
            self._cycled.set()
            self._cycled = None

    def _drop(self, subscriber: _Subscriber, error: TideloopError) -> None:
        self._subscribers.discard(subscriber)
        subscriber.error = error
        subscriber.has_news.set()
