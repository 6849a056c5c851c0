"""The engine's events: the one place where its parts, and its users, hear what has happened."""

import asyncio
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from ..core.changes import Changes
from ..core.state import Dag, TaskInstance
from ..model.assets import EventRow
from ..model.errors import EngineStopped
from ..model.incidents import Incident
from ..model.records import RunRow, TaskRow

T = TypeVar("T")
LogListener = Callable[[str, str], None]
"""Takes a task's name and a piece of its log."""


class Progress(NamedTuple):
    run: RunRow
    task: TaskRow
    stored: str
    """A JSON list of the time and the value."""


class Topic(Generic[T]):
    """Events of one kind. Listeners are called on the loop, at once, in the order in which they subscribed."""

    def __init__(self) -> None:
        # A tuple, so that a listener may subscribe or unsubscribe while an event is being published.
        self._listeners: tuple[Callable[[T], None], ...] = ()

    def subscribe(self, *listeners: Callable[[T], None]) -> None:
        self._listeners += listeners

    @contextmanager
    def subscribed(self, listener: Callable[[T], None]) -> Generator[None]:
        """Subscribe for the length of a `with` block."""
        self.subscribe(listener)
        try:
            yield
        finally:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

    @property
    def is_heard(self) -> bool:
        return bool(self._listeners)

    def publish(self, event: T) -> None:
        for listener in self._listeners:
            listener(event)


class Events:
    """A topic for each kind of event, and ways to wait for the next one."""

    def __init__(self) -> None:
        self.committing = Topic[Changes]()
        """A cycle's changes are about to be written. Only now are its rows exactly what will be stored."""
        self.committed = Topic[Changes]()
        """A cycle's changes are durable, and its effects have been released."""
        self.run_ended = Topic[RunRow]()
        """A run has ended, and its callbacks are done."""
        self.dag_loaded = Topic[Dag]()
        """A DAG has loaded for the first time, or with a new spec."""
        self.gates_set = Topic[Dag]()
        """A DAG has been loaded, paused or unpaused, or has lost its code."""
        self.assets_updated = Topic[Sequence[EventRow]]()
        """These events of assets are durable."""
        self.incident = Topic[Incident]()
        """Something has gone wrong that no run or task shows, such as a callback."""
        self.progressed = Topic[Progress]()
        """A running task has told how far it has got."""
        self.ran_at_once = Topic[tuple[TaskInstance, TaskRow]]()
        """A task goes on and ends within one commit. The row is how it stood in between, which is not stored."""
        self.stopped = Topic[None]()
        """The engine has stopped, and no event follows."""
        self._log_listeners: dict[int, LogListener] = {}
        self._run_waiters: dict[int, list[asyncio.Future[RunRow]]] = {}
        self._cycle_ended: asyncio.Event | None = None
        self.committed.subscribe(self._end_cycle)
        self.run_ended.subscribe(self._answer_run_waiters)
        self.stopped.subscribe(self._end_cycle, self._fail_run_waiters)

    async def next_cycle(self) -> None:
        """Wait until a cycle ends or the engine stops. All waiters share one wake-up."""
        if self._cycle_ended is None:
            self._cycle_ended = asyncio.Event()
        await self._cycle_ended.wait()

    def end_of_run(self, run: int) -> asyncio.Future[RunRow]:
        """Return a future that gets the run's row when the run next ends."""
        waiter: asyncio.Future[RunRow] = asyncio.get_running_loop().create_future()
        others = [other for other in self._run_waiters.get(run, ()) if not other.cancelled()]
        self._run_waiters[run] = [*others, waiter]
        return waiter

    @contextmanager
    def following_logs(self, run: int, listener: LogListener) -> Generator[None]:
        """Pass what a run's tasks log to `listener` too, for the length of a `with` block."""
        self._log_listeners[run] = listener
        try:
            yield
        finally:
            del self._log_listeners[run]

    def has_log_listener(self, run: int) -> bool:
        return run in self._log_listeners

    def log_listener(self, run: int, task_name: str) -> Callable[[str], None] | None:
        """Return what to call with each piece of a task's log, if anyone follows its run."""
        if run not in self._log_listeners:
            return None
        return partial(self._log_listeners[run], task_name)

    def _end_cycle(self, _: object) -> None:
        if self._cycle_ended is not None:
            self._cycle_ended.set()
            self._cycle_ended = None

    def _answer_run_waiters(self, row: RunRow) -> None:
        for waiter in self._run_waiters.pop(row.key, ()):
            if not waiter.done():
                waiter.set_result(row)

    def _fail_run_waiters(self, _: None) -> None:
        for waiters in self._run_waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(EngineStopped("The engine stopped before the run had ended."))
