"""Every exception. Those that user code raises or catches keep Airflow's names."""

import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
PLUMBING = ("<frozen import", *(f"{_ROOT}/{package}/" for package in ("engine", "operators", "sensors")))


ENGINE_STOPPING = "The engine is stopping."


class TideloopError(Exception):
    """The root of all errors that Tideloop raises on purpose."""


class AirflowException(TideloopError):
    """The error that task code raises to fail an attempt."""

    status_code = 500

    def serialize(self) -> tuple[str, tuple[str], dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", (str(self),), {}


class DefinitionError(AirflowException, ValueError):
    """A DAG or task is declared wrongly."""


class ArgumentError(DefinitionError, TypeError):
    """An argument is unknown, missing, of the wrong type, or not supported."""


class AirflowDagCycleException(DefinitionError):
    """A task depends on itself."""


class DuplicateTaskIdFound(DefinitionError):
    """Two tasks or groups of one DAG share an id."""


class AirflowTimetableInvalid(DefinitionError):
    """A schedule makes no sense."""


class AirflowClusterPolicyViolation(AirflowException):
    """A cluster policy raises this to reject a DAG, which then has an import error."""


class AirflowClusterPolicySkipDag(AirflowException):
    """A cluster policy raises this to leave a DAG out, with no error."""


class AirflowClusterPolicyError(AirflowException):
    """A cluster policy does not load, or has raised another error."""


class ParamValidationError(AirflowException, ValueError):
    """A value does not fit its `Param`."""


class AirflowConfigException(AirflowException):
    """A setting is unknown or has a bad value."""


class AirflowBadRequest(AirflowException, ValueError):
    """A command was given something that it cannot use."""


class AlreadyExists(AirflowBadRequest):
    """The id or date is taken."""


class NotWaiting(AlreadyExists):
    """The task no longer waits for an answer or a signal."""


class NotAssigned(AirflowBadRequest):
    """A task's question is for other users."""


class ChangedMeanwhile(AirflowBadRequest):
    """What an edit started from is no longer what is stored."""


class StrayMask(AirflowBadRequest):
    """A Variable, a connection or a conf has a mask that stands for no stored secret."""

    field = ""


class BadRunId(AirflowBadRequest):
    """A run cannot have this id."""


class DateOutOfRange(AirflowBadRequest):
    """A run of this logical date would have no task."""


class BackfillEnded(AirflowBadRequest):
    """The backfill can no longer be changed."""


class RunHasEnded(AirflowBadRequest):
    """The run ended before the command came, and was left as it is."""


class PlanChanged(AirflowBadRequest):
    """A command would now do something other than what its confirmed preview showed."""


class AirflowNotFoundException(AirflowException, LookupError):
    """There is no such DAG, task, run or connection."""


class DagNotFound(AirflowNotFoundException):
    """A task triggered a DAG that is not there."""


class AirflowRuntimeError(TideloopError):
    """What Airflow 3 raises for a Variable that is not there."""


class VariableNotFound(AirflowException, AirflowRuntimeError, KeyError):
    """There is no such Variable."""

    __str__ = Exception.__str__  # KeyError would wrap the sentence in quotes


class XComNotFound(AirflowNotFoundException):
    """A task's argument is an XCom that was never pushed."""


class XComError(AirflowException, TypeError):
    """XCom cannot hold a value."""


class MappingError(AirflowException):
    """A task cannot be expanded over a value."""


class HomeError(TideloopError):
    """The home or its store cannot be used."""


class HomeTaken(HomeError):
    """Another engine leads the home."""


class EngineStopped(TideloopError):
    """The engine is not running."""


class NotLeader(EngineStopped):
    """A command reached no leader, and so had no effect."""


class AirflowSkipException(AirflowException):
    """Ends the task as skipped."""


class AirflowFailException(AirflowException):
    """Ends the task as failed, whatever retries are left."""


class AirflowSensorTimeout(AirflowException):
    """A sensor waited past its `timeout`. It is not retried."""


class AirflowExternalTaskSensorException(AirflowException):
    """The root of the errors of a sensor that waits for another DAG."""


class ExternalDagFailedError(AirflowExternalTaskSensorException):
    """The run that a sensor waits for has failed."""


class ExternalTaskFailedError(AirflowExternalTaskSensorException):
    """The task that a sensor waits for has failed."""


class ExternalTaskGroupFailedError(AirflowExternalTaskSensorException):
    """A task of the group that a sensor waits for has failed."""


class ExternalDagNotFoundError(AirflowExternalTaskSensorException):
    """The DAG that a sensor waits for does not exist."""


class ExternalTaskNotFoundError(AirflowExternalTaskSensorException):
    """The task that a sensor waits for does not exist."""


class ExternalTaskGroupNotFoundError(AirflowExternalTaskSensorException):
    """The group that a sensor waits for does not exist."""


class DuplicateStateError(AirflowExternalTaskSensorException, ArgumentError):
    """A sensor is told that one state means two things."""


class AirflowRescheduleException(AirflowException):
    """Ends the attempt and starts it again at `reschedule_date`, without using a try."""

    def __init__(self, reschedule_date: datetime | str) -> None:
        super().__init__(reschedule_date)
        self.reschedule_date = (
            datetime.fromisoformat(reschedule_date) if isinstance(reschedule_date, str) else reschedule_date
        )


class TaskDeferralError(AirflowException):
    """The trigger that a task deferred to has failed."""


class TaskDeferralTimeout(TaskDeferralError):
    """The trigger that a task deferred to did not fire in time."""


# These are not `Exception`s, so that a task's own `except Exception` does not swallow them.
class AirflowTaskTimeout(BaseException):
    """Raised inside a task that ran past its `execution_timeout`."""


class AirflowTaskTerminated(BaseException):
    """Raised inside a task that the engine is stopping."""


class TaskDeferred(BaseException):
    """Raised by `self.defer`."""

    def __init__(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        super().__init__()
        self.trigger, self.method_name, self.kwargs, self.timeout = trigger, method_name, kwargs, timeout


class TaskAwaitingInput(TaskDeferred):
    """Raised by a task that waits for the answer to its question, or for a signal."""

    def __init__(
        self,
        *,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
        is_signal: bool = False,
    ) -> None:
        super().__init__(trigger=None, method_name=method_name, kwargs=kwargs, timeout=timeout)
        self.is_signal = is_signal


class PokeOverdue(BaseException):
    """A sensor's time ran out while its poke was awaiting something."""


class HandedOver(BaseException):
    """Ends the code of a sensor whose wait, and whose success, the engine has taken over."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    from difflib import get_close_matches

    match = get_close_matches(name, list(known), n=1)
    return f" Did you mean {match[0]!r}?" if match else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def too_long(max_map_length: int) -> str:
    return (
        f"the setting max_map_length is {max_map_length:,}. Pass the items in batches, or raise the setting."
    )


def describe(error: BaseException) -> str:
    """An exception as one piece of text that is safe to store and send."""
    try:
        detail = str(error)
    except Exception:
        detail = "(its message cannot be printed)"
    return storable(f"{type(error).__name__}: {detail}" if detail else type(error).__name__)


def format_error(error: BaseException) -> str:
    """A traceback without the frames of Tideloop and of the import system."""
    from traceback import TracebackException

    link = report = TracebackException.from_exception(error)
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(PLUMBING)]
        link = link.__cause__ or link.__context__
    return storable("".join(report.format()))


def storable(text: str) -> str:
    """Escape what SQLite's text cannot hold: NUL and lone surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def pack_error(error: BaseException) -> tuple[str, str]:
    """An error as it travels between processes."""
    return type(error).__name__, storable(str(error))


def unpack_error(name: str, message: str) -> BaseException:
    kind: Any = globals().get(name)
    is_ours = isinstance(kind, type) and issubclass(kind, BaseException)
    return kind(message) if is_ours else TideloopError(f"{name}: {message}")
