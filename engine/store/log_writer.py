"""Writing the log of a try: a file that exists only once something has been written to it."""

import asyncio
import codecs
import os
from collections.abc import Callable
from contextlib import suppress

from ..model.errors import storable
from ..model.masking import Masker

TAIL = 64 << 10
"""How many of its last bytes a log keeps once it has reached its limit."""
_UNBUFFERED_WRITES = 200
"""After this many writes, text is gathered until the loop's next turn."""
_MOST_PIECES = 500
_Decoder = codecs.getincrementaldecoder("utf-8")


class LogWriter:
    """Appends to a log, with secrets masked. At its limit a log keeps its start and its end, which has the error."""

    def __init__(self, path: str, limit: int, masker: Masker, echo: Callable[[str], None] | None) -> None:
        self._path = path
        self._limit = limit
        self._masker = masker
        self._echo = echo
        self._decoder = _Decoder("backslashreplace")
        self._writes = 0
        self._pieces: list[str] = []
        self._held = ""
        """Text that may be the start of a secret, and so waits for what follows it."""
        self._tail: bytes | None = None
        """The latest of what came past the limit."""

    def write(self, data: bytes | str) -> None:
        self._writes += 1
        if self._writes < _UNBUFFERED_WRITES or not isinstance(data, str):
            self._flush()
            self._take(data)
            return
        # A chatty coroutine pays for one append to the file each turn of the loop, not for one each line.
        if not self._pieces:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pieces.append(data)
        if len(self._pieces) > _MOST_PIECES or len(data) > TAIL:
            self._flush()

    def close(self) -> None:
        """Write all that is held back, and then the end of a log that has passed its limit."""
        self._flush()
        rest = self._held + self._decoder.decode(b"", final=True)
        self._held = ""
        self._append(rest)
        if self._tail:
            # A sensor's later pokes come back to the file, and push out the end that is there.
            with suppress(OSError), open(self._path, "r+b") as file:
                start = file.seek(self._limit + len(self._notice()))
                tail = (file.read() + self._tail)[-TAIL:]
                file.seek(start)
                file.write(tail)
            self._tail = b""

    def _flush(self) -> None:
        if self._pieces:
            text = "".join(self._pieces)
            self._pieces = []
            self._take(text)

    def _take(self, data: bytes | str) -> None:
        """Append as much as is certain not to end within a secret."""
        text = self._held + (data if isinstance(data, str) else self._decoder.decode(data))
        cut = self._masker.settled(text)
        self._held = text[cut:]
        self._append(text[:cut])

    def _notice(self) -> bytes:
        return (
            f"\n[The log has reached max_log_bytes, {self._limit:,}. "
            f"Of the rest, only the last {TAIL >> 10} KiB follow, when the try ends.]\n"
        ).encode()

    def _append(self, text: str) -> None:
        if not text:
            return
        text = self._masker.mask(text)
        if self._echo is not None:
            self._echo(storable(text))
        data = text.encode(errors="backslashreplace")
        if self._tail is not None:
            self._tail = (self._tail + data)[-TAIL:]
            return
        # No descriptor stays open, since any number of sensors may be waiting. A full disk costs only the log.
        with suppress(OSError):
            descriptor = self._open()
            try:
                room = self._limit - os.lseek(descriptor, 0, os.SEEK_END)
                if len(data) > room:
                    self._tail = data[max(0, room) :][-TAIL:]
                    data = data[:room] + self._notice() if room >= 0 else b""
                os.write(descriptor, data)
            finally:
                os.close(descriptor)

    def _open(self) -> int:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            return os.open(self._path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            return os.open(self._path, flags, 0o600)
