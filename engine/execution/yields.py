"""Task code that is a generator, which yields Metadata about its outlets before it returns."""

from typing import Any

from ..authoring.assets import Metadata
from ..authoring.host import Context
from ..model.errors import AirflowException


def drain(steps: Any, context: Context) -> Any:
    """Run the generator to its end, and give what it returns."""
    while True:
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value
        if not isinstance(step, Metadata):
            raise AirflowException(
                f"A task's function can yield only Metadata, not {step!r:.80}. Return a list instead."
            )
        context["outlet_events"].take(step)
