"""Requests about assets and their events."""

from ..assets import EventRow, Term
from .base import Request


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
