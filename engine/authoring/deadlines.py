"""Deadline alerts: a callback for a run that has not succeeded by a certain time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar, cast

from ..imports.dotted_paths import import_string
from ..model.deadlines import DeadlineSpec, Reference
from ..model.errors import ArgumentError, storable
from ..model.instants import span, to_micros
from .arguments import Checker
from .variables import Variable

_CHECK = Checker("A DeadlineAlert")
_IN_A_PROCESS = (None, "process", "LocalExecutor", "SequentialExecutor", "CeleryExecutor")


class Callback:
    """A function or a notifier's class, or its dotted path, with the arguments to call it with."""

    def __init__(
        self, callback_callable: Callable[..., Any] | str, kwargs: dict[str, Any] | None = None
    ) -> None:
        given: Any = callback_callable
        if callable(given):
            self.verify_callable(given)
            self.path = f"{given.__module__}.{getattr(given, '__qualname__', type(given).__name__)}"
        elif isinstance(given, str) and all(part.isidentifier() for part in given.strip().split(".")):
            self.path = given.strip()
        else:
            raise _CHECK.error("callback", given, "a function, or the dotted path of one")
        self._callable = callback_callable
        self.kwargs = kwargs or {}
        if "context" in self.kwargs:
            raise _CHECK.error(
                "kwargs", "context", "named otherwise, since the callback is given its context"
            )

    @classmethod
    def verify_callable(cls, callback: Callable[..., Any]) -> None:
        """Raise if this kind of callback cannot call it."""

    def tl_call(self, context: dict[str, Any]) -> Any:
        """Call it, with the context if it takes one. What it returns may have to be awaited."""
        function = self._callable if callable(self._callable) else import_string(self.path)
        parameters = inspect.signature(function).parameters
        takes_context = "context" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return function(**self.kwargs, context=context) if takes_context else function(**self.kwargs)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Callback) and type(other) is type(self)
        return is_alike and (self.path, self.kwargs) == (other.path, other.kwargs)  # pyright: ignore

    def __hash__(self) -> int:
        return hash(self.path)


class AsyncCallback(Callback):
    @classmethod
    def verify_callable(cls, callback: Callable[..., Any]) -> None:
        if not (inspect.iscoroutinefunction(callback) or hasattr(callback, "__await__")):
            raise _CHECK.error("callback", callback, "an async def or a notifier. Or use a SyncCallback")


class SyncCallback(Callback):
    def __init__(
        self,
        callback_callable: Callable[..., Any] | str,
        kwargs: dict[str, Any] | None = None,
        executor: str | None = None,
    ) -> None:
        super().__init__(callback_callable, kwargs)
        if executor not in _IN_A_PROCESS:
            raise _CHECK.error(
                "executor", executor, "left out, since its callback runs on the daemon's machine"
            )
        self.executor = executor

    def tl_call(self, context: dict[str, Any]) -> Any:
        result = super().tl_call(context)
        if not callable(result):
            return result
        parameters = inspect.signature(result).parameters  # It was a class, such as a notifier's.
        if "context" in parameters:
            return result(context=context)
        return result(context) if parameters else result()


class BaseDeadlineReference:
    """Subclass this and write `_evaluate_with(self, *, session, **kwargs)`, which returns a datetime or None.

    It is given `dag_id` and `run_id` if `required_kwargs` names them.
    """

    required_kwargs: ClassVar[Iterable[str]] = ()
    tl_kind: ClassVar[Reference] = Reference.CUSTOM

    @property
    def reference_name(self) -> str:
        return type(self).__name__

    def serialize_reference(self) -> dict[str, Any]:
        return {"reference_type": self.reference_name}

    def _evaluate_with(self, *, session: Any, **kwargs: Any) -> datetime | None:
        raise NotImplementedError(
            f"{self.reference_name} must define _evaluate_with(self, *, session, **kwargs)."
        )

    def tl_evaluate(self, session: Any, **known: str) -> datetime | None:
        moment = self._evaluate_with(session=session, **{name: known[name] for name in self.required_kwargs})
        return _CHECK.utc_moment("reference", moment)

    def tl_details(self) -> dict[str, int]:
        """The fields of its spec that only its kind has."""
        return {}


class DagRunLogicalDateDeadline(BaseDeadlineReference):
    tl_kind = Reference.LOGICAL_DATE


class DagRunQueuedAtDeadline(BaseDeadlineReference):
    tl_kind = Reference.QUEUED_AT


@dataclass
class FixedDatetimeDeadline(BaseDeadlineReference):
    _datetime: datetime
    tl_kind = Reference.FIXED

    def tl_details(self) -> dict[str, int]:
        moment = _CHECK.utc_moment("FIXED_DATETIME", self._datetime)
        if moment is None:
            raise _CHECK.error("FIXED_DATETIME", moment, "a datetime")
        return {"fixed_at": to_micros(moment)}


@dataclass
class AverageRuntimeDeadline(BaseDeadlineReference):
    max_runs: int
    min_runs: int | None = None
    tl_kind = Reference.AVERAGE_RUNTIME

    def __post_init__(self) -> None:
        self.max_runs = _CHECK.count("max_runs", self.max_runs, least=1)
        self.min_runs = _CHECK.count(
            "min_runs", self.max_runs if self.min_runs is None else self.min_runs, least=1
        )

    def tl_details(self) -> dict[str, int]:
        return {"max_runs": self.max_runs, "min_runs": self.min_runs or self.max_runs}


class DeadlineReference:
    """The moments from which a deadline can count."""

    class TYPES:
        DAGRUN_CREATED = (DagRunLogicalDateDeadline, FixedDatetimeDeadline, AverageRuntimeDeadline)
        DAGRUN_QUEUED = (DagRunQueuedAtDeadline,)
        DAGRUN = (*DAGRUN_CREATED, *DAGRUN_QUEUED)

    DAGRUN_LOGICAL_DATE = DagRunLogicalDateDeadline()
    DAGRUN_QUEUED_AT = DagRunQueuedAtDeadline()

    @staticmethod
    def FIXED_DATETIME(dt: datetime) -> FixedDatetimeDeadline:
        return FixedDatetimeDeadline(dt)

    @staticmethod
    def AVERAGE_RUNTIME(max_runs: int = 0, min_runs: int | None = None) -> AverageRuntimeDeadline:
        return AverageRuntimeDeadline(max_runs or 10, min_runs)

    @classmethod
    def register_custom_reference(
        cls, reference_class: type[BaseDeadlineReference], deadline_reference_type: object = None
    ) -> type[BaseDeadlineReference]:
        """Offer an instance under the name of its class. A run is queued as it is created, so the types are alike."""
        setattr(cls, reference_class.__name__, reference_class())
        return reference_class


def deadline_reference(deadline_reference_type: Any = None) -> Any:
    """Decorate the class of a custom reference, with or without parentheses."""
    register = DeadlineReference.register_custom_reference
    if isinstance(deadline_reference_type, type):
        return register(cast("type[BaseDeadlineReference]", deadline_reference_type))
    return register


@dataclass(frozen=True)
class VariableInterval:
    """An interval that a Variable holds, in seconds. It is read for each new run."""

    key: str

    def resolve(self) -> timedelta:
        value = Variable.get(self.key)
        try:
            return timedelta(seconds=int(value))
        except (TypeError, ValueError):
            raise ValueError(f"The Variable {self.key!r} must be a whole number of seconds.") from None


class DeadlineAlert:
    """Call back if a run has not succeeded by `reference` plus `interval`, which may be negative."""

    def __init__(
        self,
        reference: BaseDeadlineReference,
        interval: timedelta | VariableInterval,
        callback: Callback,
        name: str | None = None,
    ) -> None:
        for argument, value, kind, wanted in (
            ("reference", reference, BaseDeadlineReference, "a DeadlineReference"),
            ("interval", interval, timedelta | VariableInterval, "a timedelta or a VariableInterval"),
            ("callback", callback, AsyncCallback | SyncCallback, "an AsyncCallback or a SyncCallback"),
        ):
            if not isinstance(value, kind):
                raise _CHECK.error(argument, value, wanted)
        self.reference = reference
        self.interval = interval
        self.callback = callback
        self.name = name

    def tl_spec(self) -> DeadlineSpec:
        interval = span(self.interval) if isinstance(self.interval, timedelta) else None
        name = storable(str(self.name)) if self.name else None
        return DeadlineSpec(self.reference.tl_kind, interval, name, **self.reference.tl_details())


def alerts_of(owner: str, deadline: Any) -> list[DeadlineAlert]:
    """Read a DAG's `deadline`, which is one alert or several."""
    alerts = list(cast("Iterable[Any]", deadline)) if isinstance(deadline, Iterable) else [deadline]
    if not all(isinstance(alert, DeadlineAlert) for alert in alerts):
        raise ArgumentError(
            f"{owner} has deadline={deadline!r}, which must be a DeadlineAlert or a list of them."
        )
    return alerts
