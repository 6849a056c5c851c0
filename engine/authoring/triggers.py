"""What a deferred task waits on."""

from collections.abc import AsyncIterator, Hashable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from ..model.records import Ending
from ..model.refusals import refuses
from .computed import computed
from .host import current_host
from .logs import LoggingMixin
from .templater import Templater


@refuses("TriggerEvent")
class TriggerEvent:
    ending: ClassVar[Ending] = Ending.RESUMED

    def __init__(self, payload: Any) -> None:
        self.payload = payload
        self.xcoms: dict[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TriggerEvent) and other.payload == self.payload

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.payload!r}>"


class _EndingEvent(TriggerEvent):
    """Ends the task from the trigger, without resuming it."""

    def __init__(self, *, xcoms: dict[str, Any] | None = None) -> None:
        super().__init__(self.ending.value)
        self.xcoms = xcoms or {}


class TaskSuccessEvent(_EndingEvent):
    ending = Ending.SUCCESS


class TaskFailedEvent(_EndingEvent):
    ending = Ending.FAILED


class TaskSkippedEvent(_EndingEvent):
    ending = Ending.SKIPPED


class BaseTrigger(LoggingMixin, Templater):
    """Subclass this in a module that can be imported, and write `serialize` and `async def run`."""

    task_instance: Any = None
    task: Any = None
    trigger_id: int | None = None
    supports_triggerer_queue = True

    def __init__(self, **_: Any) -> None:
        pass

    @computed
    def task_id(self) -> str | None:
        return self.task_instance and self.task_instance.task_id

    @computed
    def resources(self) -> Mapping[str, Any]:
        """The objects that the embedding program gave its Engine."""
        given = current_host().resources()
        if given is None:
            raise AttributeError("Only the triggers of DAG objects that an Engine was given have resources.")
        return given

    @staticmethod
    def repr(classpath: str, kwargs: dict[str, Any]) -> str:
        return f"<{classpath} {', '.join(f'{name}={value}' for name, value in kwargs.items())}>"

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The dotted path of the class, and the arguments that make this trigger again."""
        raise NotImplementedError(f"{type(self).__name__} must define serialize().")

    def run(self) -> AsyncIterator[TriggerEvent]:
        raise NotImplementedError(
            f"{type(self).__name__} must define `async def run(self)`, and yield an event."
        )

    async def cleanup(self) -> None:
        """Called when `run` has ended or was cancelled."""

    async def on_kill(self) -> None:
        """Called when the waiting task is cleared or marked, to end work elsewhere; not when the engine stops."""


class BaseEventTrigger(BaseTrigger):
    """A trigger that can watch an asset. A task can defer to it too."""

    supports_triggerer_queue = False
    asset_state_store: Any = None
    """While it watches, the state store of its assets."""

    def shared_stream_key(self) -> Hashable | None:
        """Watchers that give the same key read one `open_shared_stream`, each through its `filter_shared_stream`."""
        return None

    @classmethod
    def open_shared_stream(cls, kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        raise NotImplementedError(
            f"{cls.__name__} has a shared_stream_key, so it must define open_shared_stream."
        )

    def filter_shared_stream(self, shared_stream: AsyncIterator[Any]) -> AsyncIterator[TriggerEvent]:
        raise NotImplementedError(
            f"{type(self).__name__} has a shared_stream_key, so it must define filter_shared_stream."
        )


@dataclass
class StartTriggerArgs:
    """The trigger at which a task with `start_from_trigger` begins, in place of `execute`."""

    trigger_cls: str
    next_method: str
    trigger_kwargs: dict[str, Any] | None = None
    next_kwargs: dict[str, Any] | None = None
    timeout: timedelta | None = None
