"""The engine's own log: events with stable names, on the standard logger `tideloop`."""

import logging
from functools import cache
from typing import Any

_logger = logging.getLogger("tideloop")


def log_event(level: int, event: str, **fields: object) -> None:
    """Log an event under its stable name. The field `detail` is a sentence for people, and comes last."""
    if _logger.isEnabledFor(level):
        structured().log(level, event, **fields)


@cache
def structured() -> Any:
    """Return the structlog logger. The first call imports structlog, which takes a third of a second."""
    import structlog

    # `structlog.configure` is global, and so belongs to whoever embeds the engine.
    return structlog.wrap_logger(_logger, processors=[_render], wrapper_class=structlog.stdlib.BoundLogger)


def _render(_logger: object, _level: str, entry: Any) -> Any:
    event = entry.pop("event")
    detail = entry.pop("detail", None)
    error = entry.pop("exc_info", None)
    line = " ".join([event, *(f"{name}={value}" for name, value in entry.items())])
    return {
        "msg": f"{line}: {detail}" if detail else line,
        "exc_info": error,
        "extra": {"event": event, "fields": entry},
    }
