"""Rendering a task's templated fields without running it, for a preview in the console or the CLI."""

from ..authoring.dag import DAG
from ..model.records import Order
from ..model.rendered import LONGEST_PREVIEW, Captured, capture, failed
from .links import report_links
from .reports import fields_of
from .run import AttemptHost, open_context, prepare


def render_fields(dag: DAG, order: Order, host: AttemptHost) -> Captured:
    assert order.task is not None
    try:
        context = open_context(dag, order, order.task, host)
        task = prepare(context)
        if order.has_links:
            report_links(context.ti, is_final=False)
        return capture(fields_of(task), LONGEST_PREVIEW)
    except Exception as error:
        return failed(error)
