"""The engine's own log: events with stable names, on the standard logger `tideloop`."""

import logging
from functools import cache
from typing import Any

_logger = logging.getLogger("tideloop")


def note(level: int, event: str, **fields: Any) -> None:
    if _logger.isEnabledFor(level):
        structured().log(level, event, **fields)


@cache
def structured() -> Any:
    """The first call takes a third of a second."""
    import structlog

    # `structlog.configure` is global, and so belongs to whoever embeds the engine.
    return structlog.wrap_logger(_logger, processors=[_render], wrapper_class=structlog.stdlib.BoundLogger)


def _render(_logger: object, _level: str, entry: Any) -> Any:
    event, detail = entry.pop("event"), entry.pop("detail", None)
    line = " ".join([event, *(f"{name}={value}" for name, value in entry.items())])
    return {"msg": f"{line}: {detail}" if detail else line, "extra": {"event": event, "fields": entry}}
