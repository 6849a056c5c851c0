"""How a process that has loaded a DAG file is asked about the user's own timetables."""

from typing import Any

from msgspec import Struct

from ..instants import Micros
from .base import SlowRequest


class _Question(Struct, tag=True, array_like=True):
    dag_id: str


class IsPeriodic(_Question):
    pass


class NextSlot(_Question):
    last: tuple[Micros, Micros] | None
    bounds: tuple[Micros | None, Micros | None, bool]
    now: Micros


class ManualSpan(_Question):
    at: Micros


class RunId(_Question):
    run_type: str
    covered: tuple[Micros, Micros]
    dates: dict[str, Micros]


Question = IsPeriodic | NextSlot | ManualSpan | RunId


class TakeQuestion(SlowRequest[Question]):
    """Hand in the answer to the last question, or the error that it raised, and wait for the next."""

    answer: Any = None
    error: str | None = None
