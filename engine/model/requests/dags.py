"""Requests about DAGs and pools, which Airflow's `DagModel` and `Pool` make."""

from ..views import DagInfo, GraphInfo, PoolInfo, Upcoming
from .base import ServiceChange, ServiceRequest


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
