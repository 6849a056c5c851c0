"""The log of an attempt: a file that exists only once something has been written to it."""

import codecs
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

from ..model.errors import storable
from ..model.masking import Masker

_Decoder = codecs.getincrementaldecoder("utf-8")


def log_prefix(home: str, run: int) -> str:
    return f"{home}/logs/{run // 1000}/{run}."


def log_path(home: str, run: int, task: str, try_number: int) -> str:
    """Ids are the user's text, so only a digest goes into the path. A run's own callbacks log under ''."""
    return (
        f"{log_prefix(home, run)}{hashlib.blake2b(task.encode(), digest_size=8).hexdigest()}.{try_number}.log"
    )


class LogWriter:
    def __init__(self, path: str, masker: Masker, echo: Callable[[str], None] | None) -> None:
        self._path, self._masker, self._echo = path, masker, echo
        self._decoder = _Decoder("backslashreplace")
        self._held = ""

    def write(self, data: bytes | str) -> None:
        text = self._masker.mask(self._held + (data if isinstance(data, str) else self._decoder.decode(data)))
        # An unfinished line may end in the first part of a secret.
        cut = max(text.rfind("\n") + 1, len(text) - self._masker.longest)
        self._held = text[cut:]
        self._append(text[:cut])

    def close(self) -> None:
        rest, self._held = self._held + self._decoder.decode(b"", final=True), ""
        self._append(rest)

    def _append(self, text: str) -> None:
        if not text:
            return
        if self._echo is not None:
            self._echo(storable(text))
        # No descriptor stays open, since any number of sensors may be waiting. A full disk costs only the log.
        with suppress(OSError):
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            try:
                descriptor = os.open(self._path, flags, 0o600)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                descriptor = os.open(self._path, flags, 0o600)
            try:
                os.write(descriptor, text.encode(errors="backslashreplace"))
            finally:
                os.close(descriptor)
