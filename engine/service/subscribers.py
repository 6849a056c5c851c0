"""Readers of `engine.events()`."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from ..model.events import Event, EventBatch, Mark
from ..model.states import RUN_ENDED
from ..runtime.state_changes import Backlog

Subject = tuple[str, str] | str | None
"""A run, a DAG, or everything."""


class Subscriber(Backlog):
    """Gives every event from its beginning on."""

    async def begin(self) -> None:
        if self.error is not None:
            raise self.error

    def hear_of_gap(self) -> None:
        """Note that the feed has begun anew, as it does under a new leader."""

    async def read(self) -> AsyncGenerator[Event]:
        while True:
            if (batch := self.take()) is None:
                await self.news()
                continue
            for event in batch.events:
                yield event


class RunSubscriber(Subscriber):
    """Gives the events of one run from its first to its last, and fills a gap from the store."""

    def __init__(self, replay: Callable[[], Awaitable[EventBatch]]) -> None:
        super().__init__()
        self._replay = replay
        self._has_gap = True
        self._mark: Mark = (0, 0)
        """The latest replay has everything up to here."""
        self._missed: list[Event] = []
        self._told: set[tuple[str | None, int, int, str | None]] = set()
        self._states: dict[tuple[str | None, int], tuple[int, str | None]] = {}
        """The last try and state that were told of the run, and of each task instance."""
        self._progress: dict[tuple[str | None, int, int], Event] = {}

    async def begin(self) -> None:
        await super().begin()
        await self._fill_gap()

    def hear_of_gap(self) -> None:
        self._has_gap = True
        self.wake()

    async def read(self) -> AsyncGenerator[Event]:
        while True:
            for event in await self._next_events():
                if self._note(event):
                    yield event
                    if event.task_id is None and event.state in RUN_ENDED:
                        return

    async def _next_events(self) -> list[Event]:
        if self._missed:
            missed, self._missed = self._missed, []
            return missed
        # What an earlier leader sent comes before the replay, which cannot tell all of it.
        if self._has_gap and not (self.batches and self.batches[0].mark[0] == self._mark[0]):
            await self._fill_gap()
        elif (batch := self.take()) is None:
            await self.news()
        elif batch.mark > self._mark:
            return batch.events
        return []

    async def _fill_gap(self) -> None:
        self._has_gap = False
        past = await self._replay()
        self._mark = past.mark
        latest = {(event.task_id, event.map_index): event for event in past.events}
        self._missed = [
            event for event in past.events if self._is_missed(event, latest[event.task_id, event.map_index])
        ]

    def _is_missed(self, event: Event, latest: Event) -> bool:
        """A task's latest state counts though it was told before, since a task can come back to one."""
        if event.progress is not None:
            return event != self._progress.get((event.task_id, event.map_index, event.try_number))
        return event is latest or _step(event) not in self._told

    def _note(self, event: Event) -> bool:
        """Remember an event, and return whether it is news."""
        if event.progress is not None:
            self._progress[event.task_id, event.map_index, event.try_number] = event
            return True
        before = self._states.get((event.task_id, event.map_index))
        self._states[event.task_id, event.map_index] = (event.try_number, event.state)
        self._told.add(_step(event))
        return before != (event.try_number, event.state)


def _step(event: Event) -> tuple[str | None, int, int, str | None]:
    return event.task_id, event.map_index, event.try_number, event.state
