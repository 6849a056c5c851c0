"""Handing out slots. A ready task that cannot start is parked under the limit that blocks it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Generic, Protocol, TypeVar, cast

UNLIMITED = sys.maxsize


class Limit:
    __slots__ = ("holds_waiters", "name", "one_slot", "parked", "size", "used")

    def __init__(self, name: str, size: int, holds_waiters: bool = False) -> None:
        self.name = name
        self.size = size
        self.holds_waiters = holds_waiters
        """A sensor keeps its place here while it waits."""
        self.used = 0
        self.one_slot: Needs = ((self, 1),)
        self.parked: dict[int, list[Ticket]] = {}
        """A heap for each number of slots wanted, so that a large task does not block small ones."""


Needs = tuple[tuple[Limit, int], ...]
Ticket = tuple[int, int, int, "Claimant", Needs]
"""A place in the queue: highest priority first, then the oldest run, then first come."""


class Claimant(Protocol):
    ticket: Ticket | None
    """Set while it is queued. Setting it to None leaves the queue."""
    blocked_by: Limit | None
    held: Needs
    is_counted: bool
    """It counts against `parallelism`."""


C = TypeVar("C", bound=Claimant)


class Slots(Generic[C]):
    def __init__(self, parallelism: int) -> None:
        self.parallelism = parallelism
        self.running = 0
        self._ready: list[Ticket] = []
        self._loosened: dict[Limit, None] = {}
        self._order = count()

    def enqueue(self, claimant: C, priority: int, age: int, needs: Needs) -> None:
        claimant.ticket = ticket = (-priority, age, next(self._order), claimant, needs)
        claimant.blocked_by = None
        heappush(self._ready, ticket)

    def grant(self) -> Iterator[C]:
        """Yield everyone who can start now, with their slots taken."""
        ready = self._ready
        while self._loosened:
            self._wake(self._loosened.popitem()[0])
        while ready and self.running < self.parallelism:
            ticket = heappop(ready)
            _, _, _, claimant, needs = ticket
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
                    claimant.ticket = claimant.blocked_by = None
                    claimant.held, claimant.is_counted = needs, True
                    yield cast("C", claimant)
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
        room = limit.size - limit.used
        if fitting := [(heap[0], amount) for amount, heap in limit.parked.items() if amount <= room]:
            amount = min(fitting)[1]
            heappush(self._ready, heappop(limit.parked[amount]))
            if not limit.parked[amount]:
                del limit.parked[amount]
