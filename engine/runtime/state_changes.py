"""State changes as users see them, in `engine.events()`. A subscriber hears of each only once it is durable."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..core.changes import Changes
from ..model.errors import EngineStopped, TideloopError
from ..model.instants import to_datetime
from ..model.records import RunRow, TaskRow
from ..model.specs import TaskSpec
from ..model.states import RUN_ENDED, RunState, TaskState
from ..model.views import Fields
from .events import Topic

if TYPE_CHECKING:
    from .driver import Driver

LONGEST_BACKLOG = 100_000
_UNDER_WAY = (TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE)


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


class Transition(NamedTuple):
    """The same for the engine's own parts, with the rows as they were committed."""

    run: RunRow
    task: TaskRow | None = None
    spec: TaskSpec | None = None
    was_under_way: bool = False
    """The task's try had begun and not ended, so this is not a mark or the work of a trigger rule."""


class _Subscriber:
    def __init__(self, dag_id: str | None) -> None:
        self.dag_id = dag_id
        self.backlog: deque[Event] = deque()
        self.has_news = asyncio.Event()
        self.error: TideloopError | None = None


class StateChanges:
    """Turns each commit into `Event`s, and queues them for subscribers who read at their own pace."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._subscribers: set[_Subscriber] = set()
        self._pending: list[Event] = []
        self.transitions = Topic[list[Transition]]()
        self._transitions: list[Transition] = []
        self._began_at = driver.clock.wall()
        self._begun: set[int] = set()
        """The active runs whose start has been among the transitions."""
        driver.events.committing.subscribe(self._collect)
        driver.events.committed.subscribe(self._deliver)
        driver.events.stopped.subscribe(self._drop_all)

    async def follow(self, dag_id: str | None) -> AsyncGenerator[Event | None]:
        """Yield the events of one DAG, or of all. The first item is None: nothing after it is missed."""
        subscriber = _Subscriber(dag_id)
        self._subscribers.add(subscriber)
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

    def _collect(self, changes: Changes) -> None:
        """Make the events of a commit before it begins, since the core goes on changing the rows."""
        if self.transitions.is_heard:
            self._transitions = self._find_transitions(changes)
        elif not self._subscribers:
            return
        at = to_datetime(self._driver.clock.wall())
        active_runs, ended_runs = self._run_events(changes, at)
        self._pending = [*active_runs, *_task_events(changes, at), *ended_runs]

    def _find_transitions(self, changes: Changes) -> list[Transition]:
        """List the starts of runs, then the changes of tasks, and then the ends of runs."""
        found: list[Transition] = []
        ended: list[Transition] = []
        for key, row in changes.runs.items():
            if row.state is RunState.QUEUED:
                self._begun.discard(key)
            elif key not in self._begun and (row.started_at or 0) >= self._began_at and self._is_fresh(row):
                self._begun.add(key)  # It may have ended too, if its tasks had nothing to run.
                found.append(Transition(replace(row, state=RunState.RUNNING, ended_at=None)))
            if row.state in RUN_ENDED and key not in self._driver.core.runs:
                self._begun.discard(key)
                ended.append(Transition(replace(row)))
        for task, row in changes.tasks.items():
            before = task.announced
            if before != (row.state, row.try_number):
                was_under_way = before is not None and before[0] in _UNDER_WAY
                spec = task.node and task.node.spec
                found.append(Transition(replace(task.run.row), replace(row), spec, was_under_way))
        return [*found, *ended]

    def _is_fresh(self, row: RunRow) -> bool:
        """Whether a run is running, or has run from start to end at once. Any other is only being marked."""
        return row.state is RunState.RUNNING or row.started_at == row.ended_at

    def _run_events(self, changes: Changes, at: datetime) -> tuple[list[Event], list[Event]]:
        """Return the events of the runs that go on, and those of the runs that have ended."""
        active: list[Event] = []
        ended: list[Event] = []
        for key, row in changes.runs.items():
            event = Event(at, row.dag_id, row.run_id, None, row.state, 0, row.reason)
            # An ended run leaves the core once it owes no callback, and only then is its end announced.
            run = self._driver.core.runs.get(key)
            if run is None:
                ended.append(event)
            elif not row.owes_callback and run.announced is not row.state:
                run.announced = row.state
                active.append(event)
        return active, ended

    def _deliver(self, _: Changes) -> None:
        if self._transitions:
            transitions = self._transitions
            self._transitions = []
            self.transitions.publish(transitions)
        if not self._pending:
            return
        events = self._pending
        self._pending = []
        for subscriber in list(self._subscribers):
            if len(subscriber.backlog) > LONGEST_BACKLOG:
                behind = f"The subscriber fell over {LONGEST_BACKLOG:,} events behind. Subscribe again."
                self._drop(subscriber, TideloopError(behind))
            else:
                subscriber.backlog += [event for event in events if subscriber.dag_id in (None, event.dag_id)]
                subscriber.has_news.set()

    def _drop_all(self, _: None) -> None:
        for subscriber in list(self._subscribers):
            self._drop(subscriber, EngineStopped("The engine has stopped."))

    def _drop(self, subscriber: _Subscriber, error: TideloopError) -> None:
        self._subscribers.discard(subscriber)
        subscriber.error = error
        subscriber.has_news.set()


def _task_events(changes: Changes, at: datetime) -> list[Event]:
    events: list[Event] = []
    for task, row in changes.tasks.items():
        latest = (row.state, row.try_number)
        if task.announced == latest:
            continue
        task.announced = latest
        run = task.run.row
        events.append(
            Event(
                at, run.dag_id, run.run_id, row.task_id, row.state, row.try_number, row.reason, row.map_index
            )
        )
    return events
