"""Deadline alerts as plain data: what a DAG declares, and what is kept for each of its runs."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from .instants import Micros


class Reference(StrEnum):
    """The moment from which a deadline's interval counts."""

    LOGICAL_DATE = "logical_date"
    QUEUED_AT = "queued_at"
    FIXED = "fixed"
    AVERAGE_RUNTIME = "average_runtime"
    """When the run would end if it took as long as the latest successful ones."""
    CUSTOM = "custom"
    """The user's code tells it."""


class DeadlineSpec(Struct, frozen=True, omit_defaults=True):
    reference: Reference
    interval: Micros | None
    """None if a Variable holds it."""
    name: str | None = None
    fixed_at: Micros = 0
    max_runs: int = 0
    min_runs: int = 0


class DeadlineState(StrEnum):
    PENDING = "pending"
    MET = "met"
    MISSED = "missed"
    """Its callback has run."""
    VOID = "void"
    """Its time could not be worked out, or its DAG no longer has it."""


class DeadlineRow(Struct, array_like=True, frozen=True):
    """One deadline of one run. The fields are the store's columns, in order."""

    run: int
    number: int
    """Its place among its DAG's deadlines."""
    name: str | None
    since: Micros | None
    """The moment of its reference, unless the user's code tells that."""
    due_at: Micros | None
    """None until a job has run the user's code, or read the Variable."""
    state: DeadlineState = DeadlineState.PENDING


class DeadlineInfo(Struct, frozen=True):
    name: str | None
    due_at: datetime
    state: DeadlineState
