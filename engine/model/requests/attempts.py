"""Requests by which an attempt tells of its progress, waits, and ends."""

from typing import Literal

from ..instants import Micros
from ..records import Outcome, TaskRow
from ..states import TaskState
from .base import Request, SlowRequest, Write


class GetTime(Request[Micros]):
    """The time on the engine's clock, which in a test may be virtual."""


class CountReschedules(Request[int]):
    """How often the running sensor has been started again in this try."""


class ReportStart(Request[None]):
    """A process that had to load its file first now begins the attempt, so its timeout starts to count."""


class ReportNoCode(Request[None]):
    """The attempt's own import of its file failed, or lacked its task. Its process now exits, with no outcome."""

    reason: str


class ReportImports(Request[None]):
    """The seconds that the attempt has spent on importing each library, for the advice on `preload_modules`."""

    libraries: dict[str, float]


class ReportUnwound(Request[None]):
    """The task has stopped as it was told to, and is about to call its `on_kill`."""


class ReportCallbackFailure(Request[None]):
    """Say that a callback raised an error, or that a task's email was not sent."""

    event: Literal["callback_failed", "email_failed"]
    detail: str


class ReportDeadline(Write):
    """The time of the deadline that the caller's job was started to work out."""

    due_at: Micros


class ReportOutcome(SlowRequest[TaskRow | None]):
    """Hand in the outcome of a task that has callbacks.

    The answer comes once the outcome is durable. It is the task's new row, or None if no callback is due.
    """

    outcome: Outcome


class EndOwnTaskAs(Request[bool]):
    """Whether this is the caller's own running task. If so, it gets the state when it ends."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str | None


class EndOwnRunAs(Request[bool]):
    """Whether this is the run of the caller's task. If so, it gets the state when that task ends."""

    dag_id: str
    run_id: str
    state: str


class FreeSlots(Request[None]):
    """A task that only awaits from here on gives up its slots."""


class BeginWaiting(Request[None]):
    """A sensor gives up its slots, and is shown in this state from now on."""

    shown: TaskState


class Sleep(SlowRequest[object]):
    """Wait on the engine's clock."""

    seconds: float


class WaitForPoke(SlowRequest[bool | None]):
    """A sensor waits for its next poke. It may instead be told to end, and is then started again on time.

    True means that it has run out of time while it waited for its turn in its pool.
    """

    seconds: float
    shown: TaskState
    subject: str | None = None
    """What the pokes ask about, in words that follow "waiting for"."""
    hand_over: bool = False
    """End the caller's code now, by raising `HandedOver`. It is started again for the next poke."""
    longest: float | None = None
    """How long the pause and the wait for its turn may take together."""
