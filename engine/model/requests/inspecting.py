"""Requests of a process that loads a file only to look at it: for `check`, or to render a task's fields."""

from msgspec import Struct

from ..findings import FileReport
from ..records import Order
from .base import Request


class Rendered(Struct, frozen=True):
    """A task's templated fields as text, or why they cannot be rendered."""

    fields: dict[str, str] = {}
    error: str | None = None


class GetOrder(Request[Order]):
    """The task whose fields are to be rendered."""


class ReportRendered(Request[None]):
    rendered: Rendered


class ReportFindings(Request[None]):
    report: FileReport
