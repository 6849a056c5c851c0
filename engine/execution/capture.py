"""Routing `print` and `logging` to the log of whichever attempt calls them."""

import logging
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TextIO

from ..authoring.host import HOST, current_host
from ..authoring.logs import TASK_LOGGER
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

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if (host := HOST.get()) is None:
            self.stream.write(masked(text) if self.masks_all else text)
            return len(text)
        host.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_handler = AttemptHandler()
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
def captured(masker: Masker, level: str = "INFO") -> Generator[None]:
    """Capture output in a process that attempts share. The root logger is not touched."""
    logger = logging.getLogger(TASK_LOGGER)
    level_before = logger.level
    logger.setLevel(level_before or level)
    logger.addHandler(_handler)
    logger.propagate = False
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Stream):
            setattr(sys, name, _Stream(stream))
    _maskers.append(masker)
    try:
        yield
    finally:
        _maskers.remove(masker)
        if not _maskers:
            logger.removeHandler(_handler)
            logger.propagate = True
            logger.setLevel(level_before)
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Stream):
                    setattr(sys, name, stream.stream)
