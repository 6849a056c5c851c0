"""Handing out slots. A ready task that cannot start is parked under the limit that blocks it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from enum import StrEnum
from heapq import heappop, heappush
from itertools import count
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

UNLIMITED = sys.maxsize


class LimitKind(StrEnum):
    """What sets a limit. The values are the arguments that a DAG's author writes."""

    POOL = "pool"
    MAX_ACTIVE_TASKS = "max_active_tasks"
    PER_DAG = "max_active_tis_per_dag"
    PER_RUN = "max_active_tis_per_dagrun"


class Limit:
    """A number of slots, and the tasks that wait for them."""

    __slots__ = ("holds_waiters", "kind", "name", "one_slot", "parked", "size", "used")

    def __init__(self, kind: LimitKind, size: int, name: str = "", holds_waiters: bool = False) -> None:
        self.kind = kind
        self.name = name
        """Only a pool has one."""
        self.size = size
        self.holds_waiters = holds_waiters
        """A sensor keeps its place here while it waits."""
        self.used = 0
        self.one_slot: Needs = ((self, 1),)
        self.parked: dict[int, list[Ticket]] = {}
        """A heap for each number of slots wanted, so that a large task does not block small ones."""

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

    def __init__(self, parallelism: int) -> None:
        self.parallelism = parallelism
        self.running = 0
        self._ready: list[Ticket] = []
        self._loosened: dict[Limit, None] = {}
        self._numbers = count()

    def enqueue(self, claimant: C, priority: int, age: int, needs: Needs) -> None:
        ticket = Ticket(-priority, age, next(self._numbers), claimant, needs)
        claimant.ticket = ticket
        claimant.blocked_by = None
        heappush(self._ready, ticket)

    def grant(self) -> Iterator[C]:
        """Yield everyone who can start now, with their slots taken."""
        ready = self._ready
        while self._loosened:
            limit, _ = self._loosened.popitem()
            self._wake(limit)
        while ready and self.running < self.parallelism:
            ticket = heappop(ready)
            claimant = ticket.claimant
            needs = ticket.needs
            if claimant.ticket is ticket:
                for limit, amount in needs:
                    if limit.used + amount > limit.size:
                        claimant.blocked_by = limit
                        heappush(limit.parked.setdefault(amount, []), ticket)
                        break
                else:
                    for limit, amount in needs:
                        limit.used += amount
                    self.running += 1
                    claimant.ticket = None
                    claimant.blocked_by = None
                    claimant.held = needs
                    claimant.is_counted = True
                    yield claimant  # pyright: ignore[reportReturnType]
            # A limit wakes one task at a time. Whatever became of this one, the next may fit.
            for limit, _ in needs:
                if limit.parked and limit.used < limit.size:
                    self._wake(limit)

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
        limit.size = size
        self._loosened[limit] = None

    def _wake(self, limit: Limit) -> None:
        """Move the first parked ticket that the limit has room for back into the queue."""
        room = limit.size - limit.used
        fitting = [(heap[0], amount) for amount, heap in limit.parked.items() if amount <= room]
        if not fitting:
            return
        _, amount = min(fitting)
        heap = limit.parked[amount]
        heappush(self._ready, heappop(heap))
        if not heap:
            del limit.parked[amount]
