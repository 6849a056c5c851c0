"""Requests that search the history of any DAG."""

from ..query_fields import RunQuery, TaskQuery, XComQuery
from ..results import FoundRun, FoundTask, FoundXCom
from .base import ServiceRequest


class GetRunDetails(ServiceRequest[FoundRun]):
    dag_id: str
    run_id: str


class GetTaskDetails(ServiceRequest[FoundTask]):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class CountRuns(ServiceRequest[int]):
    query: RunQuery


class CountTasks(ServiceRequest[int]):
    query: TaskQuery


class SearchTasks(ServiceRequest[list[FoundTask]]):
    query: TaskQuery


class SearchXComs(ServiceRequest[list[FoundXCom]]):
    query: XComQuery
    longest: int
    """How much of each encoded value is wanted."""
