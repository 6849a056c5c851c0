"""Requests about DAGs, pools and assets."""

from ..assets import EventRow, Term
from ..views import DagInfo, GraphInfo, PoolInfo, Upcoming
from .base import Request, ServiceChange, ServiceRequest


class ListDags(ServiceRequest[list[DagInfo]]):
    pass


class GetDag(ServiceRequest[DagInfo]):
    dag_id: str


class GetGraph(ServiceRequest[GraphInfo]):
    dag_id: str


class GetNextRun(ServiceRequest[Upcoming | None]):
    dag_id: str


class SetPaused(ServiceChange[None]):
    dag_id: str
    is_paused: bool


class ListPools(ServiceRequest[list[PoolInfo]]):
    pass


class SetPool(ServiceChange[None]):
    name: str
    slots: int
    description: str


class DeletePool(ServiceChange[None]):
    name: str


class GetAssetUri(Request[str]):
    name: str


class CountAssetEvents(Request[int]):
    term: Term


class ListAssetEvents(Request[list[EventRow]]):
    """One page of events, oldest first."""

    term: Term
    count: int
    first: int


class GetTriggeringEvents(Request[list[EventRow]]):
    """The events that started a run."""

    run: int
