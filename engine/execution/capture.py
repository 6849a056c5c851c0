"""Routing `print` and `logging` to the log of whichever attempt calls them."""

import logging
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from typing import Any, TextIO

from ..authoring.host import HOST, current_host
from ..authoring.operator import TASK_LOGGER


class AttemptHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            current_host().write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


class _Stream:
    """Stands in for stdout or stderr. Outside an attempt it is the stream that it replaced."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if (host := HOST.get()) is None:
            return self.stream.write(text)
        host.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_handler = AttemptHandler()
_users: list[object] = []


@contextmanager
def captured() -> Generator[None]:
    """Capture output in a process that attempts share. The root logger is not touched."""
    logger = logging.getLogger(TASK_LOGGER)
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(_handler)
    logger.propagate = False
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Stream):
            setattr(sys, name, _Stream(stream))
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            logger.removeHandler(_handler)
            logger.propagate = True
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Stream):
                    setattr(sys, name, stream.stream)
