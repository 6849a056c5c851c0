"""State changes as users see them, in `engine.events()`. A subscriber hears of each only once it is durable."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ..core.changes import Changes
from ..core.state import TaskInstance
from ..model.errors import EngineStopped, TideloopError
from ..model.events import Event, EventBatch, Mark
from ..model.instants import to_datetime
from ..model.records import RunRow, TaskRow
from ..model.specs import TaskSpec
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import state_store, writes
from ..store.rows import COUNTS_OWNER
from .events import Progress, Topic
from .run_history import progress_event

if TYPE_CHECKING:
    from .driver import Driver

LONGEST_BACKLOG = 100_000
_MOST_REPORTS = 1000
"""How many reports of progress from one try a commit tells."""
_UNDER_WAY = (TaskState.RUNNING, TaskState.DEFERRED, TaskState.AWAITING_INPUT, TaskState.UP_FOR_RESCHEDULE)

Rows = Iterable[tuple[TaskInstance, TaskRow]]


class Transition(NamedTuple):
    """The same for the engine's own parts, with the rows as they were committed."""

    run: RunRow
    task: TaskRow | None = None
    spec: TaskSpec | None = None
    was_under_way: bool = False
    """The task's try had begun and not ended, so this is not a mark or the work of a trigger rule."""


class Backlog:
    """The events that wait for a reader who goes at its own pace."""

    def __init__(self) -> None:
        self.batches: deque[EventBatch] = deque()
        self.error: Exception | None = None
        self._length = 0
        self._has_news = asyncio.Event()

    def hear(self, batch: EventBatch) -> None:
        if self._length > LONGEST_BACKLOG:
            self.end(
                TideloopError(f"The subscriber fell over {LONGEST_BACKLOG:,} events behind. Subscribe again.")
            )
        elif self.error is None:
            self.batches.append(batch)
            self._length += len(batch.events)
            self.wake()

    def end(self, error: Exception) -> None:
        """Take no more events. The reader gets the error after those that are here."""
        self.error = self.error or error
        self.wake()

    def wake(self) -> None:
        self._has_news.set()

    def take(self) -> EventBatch | None:
        if self.batches:
            self._length -= len(self.batches[0].events)
            return self.batches.popleft()
        if self.error is not None:
            raise self.error.with_traceback(None)
        return None

    async def news(self) -> None:
        self._has_news.clear()
        await self._has_news.wait()


class StateChanges:
    """Turns each commit into `Event`s, and queues them for subscribers who read at their own pace."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._feeds: set[Backlog] = set()
        self._since = time.monotonic_ns()
        self._progress: dict[tuple[int, str], list[Progress]] = {}
        self._passed: list[tuple[TaskInstance, TaskRow]] = []
        """The states that tasks have gone through on their way to the next commit."""
        self._pending: list[Event] = []
        self.transitions = Topic[list[Transition]]()
        self._transitions: list[Transition] = []
        self._began_at = driver.clock.wall()
        self._begun: set[int] = set()
        """The active runs whose start has been among the transitions."""
        driver.events.committing.subscribe(self._collect)
        driver.events.committed.subscribe(self._deliver)
        driver.events.stopped.subscribe(self._end_feeds)
        driver.events.progressed.subscribe(self._note_progress)
        driver.events.ran_at_once.subscribe(self._note_passed)

    @property
    def mark(self) -> Mark:
        """The place of the latest commit."""
        return self._since, self._driver.cycle

    async def follow(self) -> AsyncGenerator[EventBatch | None]:
        """Yield the events of each commit. The first item is None: nothing after it is missed."""
        feed = Backlog()
        self._feeds.add(feed)
        try:
            yield None
            while True:
                if (batch := feed.take()) is None:
                    await feed.news()
                else:
                    yield batch
        finally:
            self._feeds.discard(feed)

    def _note_progress(self, report: Progress) -> None:
        """Keep a task's report for the next commit. In a flood of them, each replaces the one before."""
        row = report.task
        reports = self._progress.setdefault((row.run, state_store.progress(row)), [])
        reports[_MOST_REPORTS - 1 :] = [report]
        self._driver.wake()

    def _note_passed(self, passed: tuple[TaskInstance, TaskRow]) -> None:
        if self._feeds or self.transitions.is_heard:
            self._passed.append(passed)

    def _store_progress(self) -> list[Event]:
        """Add each try's last report to the commit, and return the events of all."""
        events: list[Event] = []
        for (run, name), reports in self._progress.items():
            if run not in self._driver.deleting:
                self._driver.write(writes.SaveState(run, COUNTS_OWNER, name, reports[-1].stored, None))
                events += [progress_event(*report) for report in reports if self._feeds]
        self._progress.clear()
        return events

    def _collect(self, changes: Changes) -> None:
        """Make the events of a commit before it begins, since the core goes on changing the rows."""
        progress = self._store_progress() if self._progress else ()
        rows: Rows = changes.tasks.items()
        if self._passed:
            rows = [*self._passed, *rows]
            self._passed.clear()
        if self.transitions.is_heard:
            self._transitions = self._find_transitions(changes, rows)
        elif not self._feeds:
            return
        at = to_datetime(self._driver.clock.wall())
        active_runs, ended_runs = self._run_events(changes, at)
        self._pending = [*active_runs, *progress, *_task_events(rows, at), *ended_runs]

    def _find_transitions(self, changes: Changes, rows: Rows) -> list[Transition]:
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
        for task, row in rows:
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
        batch = EventBatch(self.mark, self._pending)
        self._pending = []
        for feed in self._feeds:
            feed.hear(batch)

    def _end_feeds(self, _: None) -> None:
        for feed in self._feeds:
            feed.end(EngineStopped("The engine has stopped."))


def _task_events(rows: Rows, at: datetime) -> list[Event]:
    events: list[Event] = []
    for task, row in rows:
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
