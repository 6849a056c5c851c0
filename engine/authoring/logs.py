"""`self.log`, which writes to the running task's log."""

from __future__ import annotations

import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, cast

from .computed import computed

TASK_LOGGER = "airflow.task"
_LOGGING_KEYWORDS = ("exc_info", "extra", "stack_info")


def _as_coroutine(method: str) -> Callable[..., Coroutine[Any, Any, None]]:
    async def write(logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
        getattr(logger, method)(*args, **kwargs)

    return write


class TaskLogger(logging.Logger):
    """A standard logger that also takes what structlog's does, which is what Airflow 3 gives its tasks."""

    _fields: Mapping[str, object] = {}

    adebug = _as_coroutine("debug")
    ainfo = _as_coroutine("info")
    awarning = _as_coroutine("warning")
    aerror = _as_coroutine("error")
    aexception = _as_coroutine("exception")

    def bind(self, **fields: object) -> TaskLogger:
        """A logger that adds these fields to each line."""
        bound = TaskLogger(self.name)
        bound.parent = self
        bound._fields = {**self._fields, **fields}
        return bound

    def _log(self, level: int, msg: object, args: Any, stacklevel: int = 1, **fields: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        options = {name: fields.pop(name) for name in _LOGGING_KEYWORDS if name in fields}
        if fields or self._fields:
            suffix = "".join(f" {name}={value!r}" for name, value in {**self._fields, **fields}.items())
            msg = str(msg) + (suffix.replace("%", "%%") if args else suffix)
        super()._log(level, msg, args, stacklevel=stacklevel + 1, **options)


_logger = cast("TaskLogger", logging.getLogger(TASK_LOGGER))
_logger.__class__ = TaskLogger  # `setLoggerClass` would change the loggers of a program that embeds us


class LoggingMixin:
    def __init__(self, context: object = None) -> None:
        pass

    @classmethod
    def logger(cls) -> TaskLogger:
        return _logger

    @computed
    def log(self) -> TaskLogger:
        return _logger
