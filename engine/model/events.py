"""What `engine.events()` tells."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from .views import Fields

LARGEST_PROGRESS = 16 << 10
Mark = tuple[int, int]
"""A place in the order of all commits: when their leader began, and the number of its cycle."""


class Event(Struct, Fields, frozen=True):
    """A run, or with a `task_id` one of its tasks, has changed state, or the task has told of its progress."""

    at: datetime
    dag_id: str
    run_id: str
    task_id: str | None
    state: str | None
    try_number: int = 0
    reason: str | None = None
    map_index: int = -1
    progress: Any = None
    """What the task gave to `progress`. It is None for a change of state."""


class EventBatch(Struct, frozen=True):
    """The events of the commit at `mark`, or all those of one run up to it."""

    mark: Mark
    events: list[Event]
