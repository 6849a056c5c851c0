"""What a task that is replayed elsewhere may ask of the daemon. None of it changes anything or gives a secret."""

from typing import Any

from . import attempts, dags, runs, xcoms
from .base import Request

READS: frozenset[type[Request[Any]]] = frozenset(
    {
        *(xcoms.GetXComs, xcoms.ListXComs, xcoms.GetXComItem, xcoms.GetState, attempts.CountReschedules),
        *(runs.GetOutline, runs.GetTaskSpec, runs.GetTaskRows, runs.GetStates, runs.CountClears),
        *(runs.GetRun, runs.GetPreviousRun, runs.GetPreviousScheduledRun, runs.FindRuns),
        *(runs.GetRunDetails, runs.GetTaskDetails, runs.CountRuns, runs.CountTasks),
        *(runs.SearchTasks, runs.SearchXComs),
        *(dags.ListDags, dags.GetDag, dags.GetGraph, dags.GetNextRun, dags.ListPools),
        *(dags.GetAssetUri, dags.CountAssetEvents, dags.ListAssetEvents, dags.GetTriggeringEvents),
    }
)
