"""`progress`, by which a task tells those who follow its run how far it has got."""

from ..model.conf import as_json_text
from ..model.errors import AirflowException
from ..model.events import LARGEST_PROGRESS
from ..model.requests.inspecting import ReportProgress
from .host import current_host


def progress(value: object) -> None:
    """Send JSON data, such as a fraction or a small dict, to the subscribers of `engine.events()`.

    It does not wait, and with no engine nobody hears it.
    """
    try:
        text = as_json_text(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise AirflowException(f"progress takes only JSON data, models, UUIDs and dates: {error}.") from None
    if value is None or len(text) > LARGEST_PROGRESS:
        raise AirflowException(
            f"progress takes a value other than None, of up to {LARGEST_PROGRESS:,} bytes. Return larger results."
        )
    current_host().tell(ReportProgress(text))
