"""Requests that search the history of any DAG."""

from ..query_fields import RunQuery, TaskQuery, XComQuery
from ..results import FoundXCom, RunDetails, TaskDetails
from .base import ServiceRequest


class GetRunDetails(ServiceRequest[RunDetails]):
    dag_id: str
    run_id: str


class GetTaskDetails(ServiceRequest[TaskDetails]):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class CountRuns(ServiceRequest[int]):
    query: RunQuery


class CountTasks(ServiceRequest[int]):
    query: TaskQuery


class SearchTasks(ServiceRequest[list[TaskDetails]]):
    query: TaskQuery


class SearchXComs(ServiceRequest[list[FoundXCom]]):
    query: XComQuery
    longest: int
    """How much of each encoded value is wanted."""
