"""Requests that bring back what there is to look at: a task's rendered fields, and the findings of `check`."""

from ..findings import FileReport
from ..records import Order
from ..rendered import Captured
from .base import Request


class GetOrder(Request[Order]):
    """The task whose fields are to be rendered."""


class ReportRendered(Request[None]):
    captured: Captured


class ReportFields(Request[None]):
    """What a try runs with, and the process that it has to itself. It is told, and gets no answer."""

    captured: Captured | None
    hostname: str | None = None
    pid: int | None = None


class ReportLinks(Request[None]):
    """Where a task's extra links lead, by their names."""

    urls: dict[str, str]


class ReportFindings(Request[None]):
    report: FileReport


class ReportProgress(Request[None]):
    """What the task has given to `progress`, as JSON."""

    value: str
