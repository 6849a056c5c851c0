"""Telling the engine where a try runs, and what its templated fields came to."""

import os
from typing import Any

from ..authoring.host import Host
from ..authoring.operator import BaseOperator
from ..model.rendered import Captured, capture
from ..model.requests.inspecting import ReportFields

_MAY_BE_EMPTY = frozenset({type(None), tuple, dict, list})


def fields_of(task: BaseOperator) -> dict[str, Any]:
    return {name: getattr(task, name, None) for name in task.template_fields}


def report_fields(task: BaseOperator, host: Host) -> None:
    """Put a task's fields on record as they stand now, in place of any that its try has reported before.

    In the engine's own process, a task whose fields are all empty has nothing to tell.
    """
    fields: dict[str, Any] = {}
    is_news = host.has_own_process
    for name in task.template_fields:
        value = fields[name] = getattr(task, name, None)
        if not is_news and (value.__class__ not in _MAY_BE_EMPTY or value):
            is_news = True
    if is_news:
        report(capture(fields, host.settings.airflow.max_templated_field_length), host)


def report(captured: Captured | None, host: Host) -> None:
    """Tell the engine, without waiting for it. With None, the fields that are on record stay."""
    if host.has_own_process:
        host.tell(ReportFields(captured, os.uname().nodename, os.getpid()))
    elif captured is not None:
        host.tell(ReportFields(captured))
