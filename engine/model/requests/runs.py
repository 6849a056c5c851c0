"""Requests that read or search DAGs, runs and task instances, or start a run."""

from ..instants import Micros
from ..query_fields import RunQuery, TaskQuery, XComQuery
from ..records import RunRequest, RunRow, TaskRow
from ..results import FoundXCom, RunDetails, TaskDetails
from ..specs import TaskSpec
from .base import Request, ServiceRequest, SlowRequest

Outline = tuple[list[str], dict[str, tuple[str, ...]]]
"""A DAG's task ids, and those of each of its groups."""


class GetOutline(SlowRequest[Outline | None]):
    """The DAG's file may still be loading, so the answer waits for the folder."""

    dag_id: str


class GetTaskSpec(Request[TaskSpec]):
    dag_id: str
    task_id: str


class GetRun(Request[RunRow | None]):
    dag_id: str
    run_id: str


class GetPreviousRun(Request[RunRow | None]):
    dag_id: str
    before: Micros
    state: str | None


class GetPreviousScheduledRun(Request[RunRow | None]):
    dag_id: str
    before: Micros


class FindRuns(SlowRequest[list[RunRow]]):
    """The whole rows of the runs that fit."""

    query: RunQuery


class GetTaskRows(Request[list[TaskRow]]):
    """The instances of one task in a run, or of all its tasks."""

    run: int
    task_id: str | None


class GetStates(Request[list[str | None]]):
    """The states of these tasks in these runs, which are named by logical date or id; or of the runs themselves."""

    dag_id: str
    runs: list[Micros] | list[str] | list[Micros | str]
    task_ids: list[str] | None = None


class CountClears(Request[int]):
    run: int


class StartRun(SlowRequest[RunRow]):
    """The run is durable when the answer comes."""

    wanted: RunRequest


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
