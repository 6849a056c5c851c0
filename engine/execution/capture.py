"""Routing `print` and `logging` to the log of whichever attempt calls them."""

import logging
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TextIO

from ..authoring.host import HOST, current_host
from ..authoring.logs import TASK_LOGGER
from ..model.errors import storable
from ..model.masking import Masker


class _Stamped(logging.Formatter):
    """Gives each time its offset, so that it can be shown in any zone, wherever the task ran."""

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return datetime.fromtimestamp(record.created, UTC).astimezone().isoformat(" ", "milliseconds")


class AttemptHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_Stamped("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            current_host().write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


class _Stream:
    """Stands in for stdout or stderr. Outside an attempt it is the stream that it replaced."""

    masks_all = False

    def __init__(self, stream: TextIO, is_hosts: bool) -> None:
        """The stream of a program that embeds the engine also keeps what that program's loggers write."""
        self.stream = stream
        self.is_hosts = is_hosts

    def write(self, text: str) -> int:
        if (host := HOST.get()) is None:
            self.stream.write(masked(text) if self.masks_all else text)
            return len(text)
        if self.is_hosts:
            writer = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
            if writer.f_globals.get("__name__", "").partition(".")[0] in ("logging", "structlog"):
                self.stream.write(masked(text))
                if getattr(writer.f_locals.get("record"), "name", "").startswith(TASK_LOGGER):
                    return len(text)  # The task's log has that record already.
        host.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _ForHost(logging.Handler):
    """Makes a record fit for the handlers of a program that embeds the engine, which come after this one."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            _mask_record(record)
            context = current_host().context
            if context is not None and (ti := context.get("ti")) is not None:
                for name in ("dag_id", "run_id", "task_id", "map_index", "try_number"):
                    vars(record).setdefault(name, getattr(ti, name))
        except Exception:
            self.handleError(record)


def _mask_record(record: logging.LogRecord) -> bool:
    """Hide secrets, and escape what a handler could not write as UTF-8."""
    message = record.getMessage()
    if (hidden := storable(masked(message))) != message:
        record.msg = hidden
        record.args = None
    if record.exc_info:
        trace = record.exc_text or logging.Formatter().formatException(record.exc_info)
        record.exc_text = storable(masked(trace))
    return True


_handler = AttemptHandler()
_for_host = _ForHost()
_maskers: list[Masker] = []


def mask_all_output() -> None:
    """For a process that is Tideloop's alone. A thread that a task starts is in no attempt, and may print a secret."""
    _Stream.masks_all = True


def masked(text: str) -> str:
    """Without the secrets that the engines in this process know."""
    for masker in _maskers:
        text = masker.mask(text)
    return text


@contextmanager
def captured(masker: Masker, level: str = "INFO", is_embedded: bool = False) -> Generator[None]:
    """Capture output in a process that attempts share. The root logger is not touched.

    In a program that embeds the engine, tasks' records go on to that program's handlers too.
    """
    logger = logging.getLogger(TASK_LOGGER)
    level_before = logger.level
    logger.setLevel(level_before or level)
    logger.addHandler(_handler)
    logger.propagate = is_embedded
    if is_embedded:
        logger.addHandler(_for_host)
        logging.getLogger("tideloop").addFilter(_mask_record)
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Stream):
            setattr(sys, name, _Stream(stream, is_embedded))
    _maskers.append(masker)
    try:
        yield
    finally:
        _maskers.remove(masker)
        if not _maskers:
            logger.removeHandler(_handler)
            logger.removeHandler(_for_host)
            logging.getLogger("tideloop").removeFilter(_mask_record)
            logger.propagate = True
            logger.setLevel(level_before)
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Stream):
                    setattr(sys, name, stream.stream)
