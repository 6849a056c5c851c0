"""A task's templated fields as text, for someone to look at."""

from ..authoring.dag import DAG
from ..model.errors import describe, storable
from ..model.masking import redact
from ..model.records import Order
from ..model.requests.inspecting import Rendered
from .run import AttemptHost, open_context, prepare


def render_fields(dag: DAG, order: Order, host: AttemptHost) -> Rendered:
    assert order.task is not None
    try:
        task = prepare(open_context(dag, order, order.task, host))
        values = {name: redact(getattr(task, name), name) for name in task.template_fields}
        texts = {name: str(each) for name, each in values.items()}
        return Rendered({name: storable(text) for name, text in texts.items()})
    except Exception as error:
        return Rendered(error=" ".join([describe(error), *getattr(error, "__notes__", ())]))
