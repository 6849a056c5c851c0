"""Every exception. Those that user code raises or catches keep Airflow's names."""

from collections.abc import Iterable
from datetime import datetime


class TideloopError(Exception):
    """The root of all errors that Tideloop raises on purpose."""


class AirflowException(TideloopError):
    """The error that task code raises to fail an attempt."""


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


class ParamValidationError(AirflowException, ValueError):
    """A value does not fit its `Param`."""


class AirflowConfigException(AirflowException):
    """A setting is unknown or has a bad value."""


class AirflowBadRequest(AirflowException, ValueError):
    """A command was given something that it cannot use."""


class AlreadyExists(AirflowBadRequest):
    """The id or date is taken."""


class AirflowNotFoundException(AirflowException, LookupError):
    """There is no such DAG, task, run or connection."""


class VariableNotFound(AirflowException, KeyError):
    """There is no such Variable."""

    __str__ = Exception.__str__  # KeyError would wrap the sentence in quotes


class XComError(AirflowException, TypeError):
    """XCom cannot hold a value."""


class HomeError(TideloopError):
    """The home or its store cannot be used."""


class EngineStopped(TideloopError):
    """The engine is not running."""


class AirflowSkipException(AirflowException):
    """Ends the task as skipped."""


class AirflowFailException(AirflowException):
    """Ends the task as failed, whatever retries are left."""


class AirflowSensorTimeout(AirflowException):
    """A sensor waited past its `timeout`. It is not retried."""


class AirflowRescheduleException(AirflowException):
    """Ends the attempt and starts it again at `reschedule_date`, without using a try."""

    def __init__(self, reschedule_date: datetime) -> None:
        super().__init__(reschedule_date)
        self.reschedule_date = reschedule_date


# These two are not `Exception`s, so that a task's own `except Exception` does not swallow them.
class AirflowTaskTimeout(BaseException):
    """Raised inside a task that ran past its `execution_timeout`."""


class AirflowTaskTerminated(BaseException):
    """Raised inside a task that the engine is stopping."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    from difflib import get_close_matches

    match = get_close_matches(name, list(known), n=1)
    return f" Did you mean {match[0]!r}?" if match else ""


def describe(error: BaseException) -> str:
    """An exception as one piece of text that is safe to store and send."""
    try:
        detail = str(error)
    except Exception:
        detail = "(its message cannot be printed)"
    return storable(f"{type(error).__name__}: {detail}" if detail else type(error).__name__)


def storable(text: str) -> str:
    """Escape what SQLite's text cannot hold: NUL and lone surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
