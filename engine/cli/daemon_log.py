"""The daemon's own log, on stderr."""

import logging
import sys
from contextlib import suppress

from ..authoring.host import HOST
from ..execution.capture import AttemptHandler, mask_all_output, masked
from .output import as_text, real_stream


def set_up_logging() -> None:
    """Mask secrets in all that the process prints, and send each log record where it belongs."""
    mask_all_output()
    logging.basicConfig(level=logging.INFO, handlers=[_DaemonHandler()])
    for noisy in ("watchfiles", "distributed.batched"):
        logging.getLogger(noisy).setLevel(logging.WARNING)


class _DaemonHandler(logging.Handler):
    """Sends what a task logs to that task's log, and the rest to stderr."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._to_attempt = AttemptHandler()

    def emit(self, record: logging.LogRecord) -> None:
        if HOST.get() is not None and record.name != "tideloop":
            self._to_attempt.emit(record)
            return
        if record.name == "tideloop":  # A failed task's traceback is in its own log.
            record.exc_info = record.exc_text = None
        with suppress(OSError, ValueError):
            print(as_text(masked(self.format(record))), file=real_stream(sys.stderr), flush=True)
