"""Requests about XComs and the state stores. Every value travels encoded."""

from msgspec import Struct

from ..instants import Micros
from .base import Request, Write

Found = str | list[str] | None
"""An encoded value, or those of a mapped task's instances."""


class XComName(Struct, array_like=True, gc=False):
    """Names one value within its run."""

    task_id: str
    map_index: int
    key: str


class GetXComs(Request[list[Found]]):
    """A value for each task id, and for each index if any are given. None stands for any task or key."""

    dag_id: str
    run_id: str
    task_ids: list[str | None]
    key: str | None
    include_prior_dates: bool = False
    map_indexes: list[int] | None = None


class ListXComs(Request[list[XComName]]):
    """The names of a run's values, oldest first."""

    dag_id: str
    run_id: str
    key: str | None


class GetXComItem(Request[tuple[int, str | None]]):
    """How many items a task's result has in the caller's run, and the one at an index."""

    task_id: str
    index: int
    is_mapped: bool


class PushXComs(Write):
    """Store values, by key, as the running task's own."""

    values: dict[str, str]


class GetState(Request[str | None]):
    """A value from an asset's state store. Without an asset's URI, it is the running task's store."""

    asset: str | None
    key: str


class SetState(Write):
    """Change a state store. No value deletes the key, and no key deletes them all."""

    asset: str | None
    key: str | None = None
    value: str | None = None
    expires_at: Micros | None = None
