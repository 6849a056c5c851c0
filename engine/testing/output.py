"""What tasks print and log in their caller's process, with the secrets masked."""

import logging
import sys
from collections.abc import Generator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO, cast

from ..authoring.host import HOST
from ..authoring.logs import TASK_LOGGER
from ..model.masking import Masker

FORMAT = "%(asctime)s %(levelname)s %(message)s"
_logger = logging.getLogger(TASK_LOGGER)
_IS_LOGGING = ContextVar("tideloop_is_logging", default=False)


def _write_through(stream: TextIO, text: str) -> None:
    """With an Engine in this process, stdout hands what an attempt writes back to that attempt's host."""
    token = HOST.set(None)
    try:
        stream.write(text)
    finally:
        HOST.reset(token)


class MaskedStream:
    """Masks whole lines, since a secret may come in two writes."""

    def __init__(self, stream: TextIO, masker: Masker) -> None:
        self._stream = stream
        self._masker = masker
        self._held = ""

    def write(self, text: str) -> int:
        lines, newline, self._held = (self._held + text).rpartition("\n")
        _write_through(self._stream, self._masker.mask(lines + newline))
        return len(text)

    def flush(self) -> None:
        _write_through(self._stream, self._masker.mask(self._held))
        self._held = ""
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def masked_stdout(stream: TextIO, masker: Masker) -> Generator[TextIO]:
    """Send what is printed to `stream`."""
    masked = cast("TextIO", MaskedStream(stream, masker))
    try:
        with redirect_stdout(masked):
            yield masked
    finally:
        masked.flush()


@contextmanager
def shown(masker: Masker) -> Generator[None]:
    """Mask what tasks print and log, and print their logs if the program has not set up logging."""

    def mask(record: logging.LogRecord) -> bool:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # a faulty log call is reported by its handler, and fails no task
            return True
        if (masked := masker.mask(message)) != message:
            record.msg = masked
            record.args = ()
        return True

    with masked_stdout(sys.stdout, masker) as stream:
        handler = logging.StreamHandler(stream)
        handler.setFormatter(logging.Formatter(FORMAT))
        if not _logger.hasHandlers():
            _logger.addHandler(handler)
        _logger.addFilter(mask)
        try:
            yield
        finally:
            _logger.removeFilter(mask)
            _logger.removeHandler(handler)


def log_from_info() -> None:
    """Tasks log from INFO up, as in Airflow, unless the program has chosen a level."""
    _logger.setLevel(_logger.level or logging.INFO)


def log(text: str) -> None:
    """Log a command's output or a traceback, a record for each line, where `caplog` finds it."""
    # An Engine in this process hands records back to the current host, and so to this function.
    if _IS_LOGGING.get() or not _logger.hasHandlers():
        _write_through(sys.stdout, text)
        return
    token = _IS_LOGGING.set(True)
    try:
        for line in text.splitlines():
            _logger.info("%s", line)
    finally:
        _IS_LOGGING.reset(token)
