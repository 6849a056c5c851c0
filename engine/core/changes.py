"""The core's output: rows to store, and effects to release once they are stored."""

from msgspec import Struct

from ..model.records import RunRow, TaskRow
from .state import PokeTurn, Run, TaskInstance


class Start(Struct):
    """Run an attempt of a task, or its trigger."""

    task: TaskInstance
    attempt: int
    row: TaskRow
    """The row as it stood when the attempt was granted."""


class TakeUp(Struct):
    """Go on with an attempt that an earlier engine started in a process, or else say how it has ended."""

    task: TaskInstance
    attempt: int
    row: TaskRow


class Stop(Struct):
    """Stop an attempt whose outcome no longer counts."""

    attempt: int
    reason: str


class CallBack(Struct):
    """Run the callbacks that a task, or else a run, owes; then tell the core that they are done."""

    run: Run
    task: TaskInstance | None = None


class RunEnded(Struct):
    """A run has ended and owes no callbacks, so the core has let go of it."""

    row: RunRow


Effect = Start | TakeUp | PokeTurn | Stop | CallBack | RunEnded


class Changes(Struct):
    """All that has changed since the last `Scheduler.advance`."""

    runs: dict[int, RunRow] = {}
    tasks: dict[TaskInstance, TaskRow] = {}
    past_tries: list[TaskRow] = []
    """Tries that a new one replaces. Their XComs go with them."""
    replaced: list[tuple[int, str]] = []
    """The runs and ids of the tasks whose unexpanded row has given way to one for each index."""
    effects: list[Effect] = []
    questions: list[TaskInstance] = []
    """Tasks that depend on their past, which only the store knows. Answer each with `Tasks.past_is`."""
