"""What a sensor or a trigger can have the engine watch for. It is plain data, so any process can ask."""

from typing import ClassVar

from msgspec import Struct

from ..instants import Micros
from .base import SlowRequest


class _Sought(Struct, tag=True, array_like=True, gc=False):
    watcher: ClassVar[str]
    """The class that watches for it, which is made from it. The sensors define those."""

    @property
    def is_conclusive(self) -> bool:
        """Its coming means that the sensor is done, not only that it should poke again."""
        return True


class FinishedFile(_Sought):
    watcher = "sensors.file_watch:FileWatch"

    pattern: bytes
    recursive: bool
    interval: float
    stable_for: float = 0


class Moment(_Sought):
    watcher = "sensors.time:MomentWatch"

    at: Micros
    ends_sensor: bool = True

    @property
    def is_conclusive(self) -> bool:
        return self.ends_sensor


class StateChange(_Sought):
    """A change in the states of these tasks in these runs, which `GetStates` last gave as `seen`."""

    watcher = "sensors.external_task:StateWatch"

    dag_id: str
    runs: list[Micros | str]
    task_ids: list[str] | None
    seen: list[str | None]
    in_any_run: bool = False
    """A change in another run counts too."""

    @property
    def is_conclusive(self) -> bool:
        return False


Sought = FinishedFile | Moment | StateChange


class WaitForWatch(SlowRequest[bool]):
    """Wait for one of the engine's watchers. True means that it fired, and False that the time is up."""

    sought: Sought
    seconds: float | None = None
    hand_over: bool = False
    """End the caller's code now, by raising `HandedOver`. It is started again when the wait is over."""
    ends_task: bool = False
    """If it is handed over and fires, the task has succeeded, and is not started again."""
