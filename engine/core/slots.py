"""Handing out slots. A ready task that cannot start is parked under the limit that blocks it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from ..model.instants import SECOND, Micros
from ..model.timers import Timer, Timers

UNLIMITED = sys.maxsize
CLOSED = -1
_SHORTEST_TURN = SECOND // 100
"""Starts that are due closer together than this go in groups, since no timer could keep up with them."""


class LimitKind(StrEnum):
    """What sets a limit. The values are the arguments that a DAG's author writes."""

    POOL = "pool"
    MAX_ACTIVE_TASKS = "max_active_tasks"
    PER_DAG = "max_active_tis_per_dag"
    PER_RUN = "max_active_tis_per_dagrun"


class Pace:
    """A pool's rate. Its starts are evenly spaced, so that no second has more than its share."""

    __slots__ = ("interval", "next_at", "rate", "timer")

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.interval = max(1, round(SECOND / rate))
        self.next_at: Micros = 0
        self.timer: Timer | None = None

    def charge(self, now: Micros) -> None:
        slack = max(0, _SHORTEST_TURN - self.interval)
        self.next_at = max(self.next_at, now - slack) + self.interval

    def is_due(self, now: Micros) -> bool:
        """It is also due if the clock has been put back."""
        return not now < self.next_at <= now + self.interval


class Limit:
    """A number of slots, and the tasks that wait for them."""

    __slots__ = ("holds_waiters", "kind", "name", "one_slot", "pace", "parked", "size", "slots", "used")

    def __init__(self, kind: LimitKind, size: int, name: str = "", holds_waiters: bool = False) -> None:
        self.kind = kind
        self.name = name
        """Only a pool has one."""
        self.slots = size
        self.size = size
        """How many of its slots may be taken just now: all, or `CLOSED` while its rate allows no start."""
        self.pace: Pace | None = None
        self.holds_waiters = holds_waiters
        """A sensor keeps its place here while it waits."""
        self.used = 0
        self.one_slot: Needs = ((self, 1),)
        self.parked: dict[int, list[Ticket]] = {}
        """A heap for each number of slots wanted, so that a large task does not block small ones."""

    def has_room_for(self, amount: int) -> bool:
        """A poke that needs no slot, or has one already, is held up by the rate alone."""
        return self.used + amount <= self.size or (not amount and self.size != CLOSED)

    def count_waiting(self) -> int:
        """How many tasks are parked here."""
        return sum(ticket.claimant.ticket is ticket for heap in self.parked.values() for ticket in heap)


Needs = tuple[tuple[Limit, int], ...]
"""Limits, each with the number of its slots that a task takes."""


class Ticket(Struct, order=True):
    """A place in the queue: highest priority first, then the oldest run, then first come."""

    rank: int
    """The task's priority, negated, since a heap gives out its smallest item first."""
    age: int
    number: int
    """No two tickets have the same, so a comparison ends here."""
    claimant: Claimant
    needs: Needs


class Claimant(Protocol):
    ticket: Ticket | None
    """Set while it is queued. Setting it to None leaves the queue: any other ticket of its is void."""
    blocked_by: Limit | None
    held: Needs
    is_counted: bool
    """It counts against `parallelism`."""


C = TypeVar("C", bound=Claimant)


class Slots(Generic[C]):
    """The queue of ready tasks, and the engine's own limit of `parallelism`."""

    def __init__(self, timers: Timers, parallelism: int) -> None:
        self._timers = timers
        self.parallelism = parallelism
        self.running: int = 0
        self._ready: list[Ticket] = []
        self._loosened: dict[Limit, None] = {}
        self._numbers = count()
        self._paced: dict[Limit, Pace] = {}

    @property
    def awaits_rate(self) -> bool:
        """Whether a task waits only for time to pass in a pool with a rate."""
        return any(limit.size == CLOSED and limit.parked for limit in self._paced)

    def enqueue(self, claimant: C, priority: int, age: int, needs: Needs) -> None:
        ticket = Ticket(-priority, age, next(self._numbers), claimant, needs)
        claimant.ticket = ticket
        claimant.blocked_by = None
        heappush(self._ready, ticket)

    def grant(self, now: Micros) -> Iterator[C]:
        """Yield everyone who can start now, with their slots taken."""
        ready = self._ready
        paced = self._paced
        for limit, pace in paced.items():
            if limit.size == CLOSED and pace.is_due(now):
                self._open(limit)
        while self._loosened:
            limit, _ = self._loosened.popitem()
            self._wake(limit)
        while ready and self.running < self.parallelism:
            ticket = heappop(ready)
            claimant = ticket.claimant
            needs = ticket.needs
            if claimant.ticket is ticket:
                for limit, amount in needs:
                    if limit.used + amount > limit.size and (amount or limit.size == CLOSED):
                        claimant.blocked_by = limit
                        heappush(limit.parked.setdefault(amount, []), ticket)
                        break
                else:
                    for limit, amount in needs:
                        limit.used += amount
                    if paced:
                        self._charge(needs, now)
                    self.running += 1
                    claimant.ticket = None
                    claimant.blocked_by = None
                    claimant.held = needs
                    claimant.is_counted = True
                    yield claimant  # pyright: ignore[reportReturnType]
            # A limit wakes one task at a time. Whatever became of this one, the next may fit.
            for limit, _ in needs:
                if limit.parked and (limit.used < limit.size or 0 in limit.parked):
                    self._wake(limit)

    def occupy(self, claimant: C, needs: Needs) -> None:
        """Take these slots, whether or not they are free."""
        claimant.held = needs
        claimant.is_counted = True
        self.running += 1
        for limit, amount in needs:
            limit.used += amount

    def uncount(self, claimant: C) -> None:
        """Give back its slot of `parallelism` alone."""
        if claimant.is_counted:
            claimant.is_counted = False
            self.running -= 1

    def release(self, claimant: C, waiting: bool = False) -> None:
        """Give back its slots: all of them, or those that a waiting sensor does not keep."""
        self.uncount(claimant)
        kept: Needs = ()
        for limit, amount in claimant.held:
            if waiting and limit.holds_waiters:
                kept += ((limit, amount),)
                continue
            limit.used -= amount
            if limit.parked:
                self._loosened[limit] = None
        claimant.held = kept

    def resize(self, limit: Limit, size: int) -> None:
        limit.slots = size
        if limit.size != CLOSED:
            self._open(limit)

    def set_rate(self, limit: Limit, rate: float | None) -> None:
        """Allow so many starts a second, or with None any number."""
        if rate == (limit.pace and limit.pace.rate):
            return
        self._open(limit)
        self._paced.pop(limit, None)
        limit.pace = None
        if rate is not None:
            limit.pace = self._paced[limit] = Pace(rate)

    def _open(self, limit: Limit) -> None:
        if limit.pace is not None:
            self._timers.cancel(limit.pace.timer)
        limit.size = limit.slots
        self._loosened[limit] = None

    def _charge(self, needs: Needs, now: Micros) -> None:
        for limit, _ in needs:
            if (pace := limit.pace) is not None:
                pace.charge(now)
                if pace.next_at > now:
                    limit.size = CLOSED
                    pace.timer = self._timers.add(pace.next_at, partial(self._open, limit))

    def _wake(self, limit: Limit) -> None:
        """Move the first parked ticket that the limit has room for back into the queue."""
        if limit.size == CLOSED:
            return
        room = limit.size - limit.used
        parked = limit.parked
        first = None
        for amount, heap in parked.items():
            if (amount <= room or not amount) and (first is None or heap[0] < parked[first][0]):
                first = amount
        if first is not None:
            heappush(self._ready, heappop(parked[first]))
            if not parked[first]:
                del parked[first]
