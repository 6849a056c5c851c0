"""The log of an attempt: a file that exists only once something has been written to it."""

import codecs
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module

from ..model.errors import storable
from ..model.masking import Masker

_Decoder = codecs.getincrementaldecoder("utf-8")
_NAME = re.compile(r"([0-9]{1,18})\.[0-9a-f]{16}\.[0-9]+\.log")
TAIL = 64 << 10
_CHATTY, _MOST_PIECES = 200, 500


def log_prefix(home: str, run: int) -> str:
    return f"{home}/logs/{run // 1000}/{run}."


def log_path(home: str, run: int, task: str, try_number: int) -> str:
    """Ids are the user's text, so only a digest goes into the path. A run's own callbacks log under ''."""
    return (
        f"{log_prefix(home, run)}{hashlib.blake2b(task.encode(), digest_size=8).hexdigest()}.{try_number}.log"
    )


def log_files(home: str) -> Iterator[dict[int, list[str]]]:
    """The paths of all logs, by run, a folder at a time."""
    for folder, _, names in os.walk(f"{home}/logs"):
        found: dict[int, list[str]] = {}
        for name in names:
            if match := _NAME.fullmatch(name):
                found.setdefault(int(match[1]), []).append(f"{folder}/{name}")
        if found:
            yield found


def remove_logs(home: str, runs: list[int]) -> None:
    by_folder: dict[str, set[str]] = {}
    for run in runs:
        by_folder.setdefault(os.path.dirname(log_prefix(home, run)), set()).add(str(run))
    for folder, names in by_folder.items():
        with suppress(FileNotFoundError):
            for name in os.listdir(folder):
                if name.partition(".")[0] in names:
                    os.remove(f"{folder}/{name}")


class LogWriter:
    """A log that reaches its limit keeps its start and its end, which has the error."""

    def __init__(self, path: str, limit: int, masker: Masker, echo: Callable[[str], None] | None) -> None:
        self._path, self._limit, self._masker, self._echo = path, limit, masker, echo
        self._decoder = _Decoder("backslashreplace")
        self._held, self._pieces, self._writes = "", list[str](), 0
        self._tail: bytes | None = None
        """The latest of what came past the limit."""

    def write(self, data: bytes | str) -> None:
        self._writes += 1
        if self._writes < _CHATTY or not isinstance(data, str):
            self._flush()
            self._take(data)
            return
        # A chatty coroutine pays for one append to the file each turn of the loop, not for one each line.
        if not self._pieces:
            import_module("asyncio").get_running_loop().call_soon(self._flush)
        self._pieces.append(data)
        if len(self._pieces) > _MOST_PIECES or len(data) > TAIL:
            self._flush()

    def _flush(self) -> None:
        if self._pieces:
            text, self._pieces = "".join(self._pieces), []
            self._take(text)

    def _take(self, data: bytes | str) -> None:
        text = self._held + (data if isinstance(data, str) else self._decoder.decode(data))
        cut = self._masker.settled(text)
        self._held = text[cut:]
        self._append(text[:cut])

    def close(self) -> None:
        self._flush()
        rest, self._held = self._held + self._decoder.decode(b"", final=True), ""
        self._append(rest)
        if self._tail:
            # A sensor's later pokes come back to the file, and push out the end that is there.
            with suppress(OSError), open(self._path, "r+b") as file:
                start = file.seek(self._limit + len(self._notice()))
                tail = (file.read() + self._tail)[-TAIL:]
                file.seek(start)
                file.write(tail)
            self._tail = b""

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
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            try:
                descriptor = os.open(self._path, flags, 0o600)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                descriptor = os.open(self._path, flags, 0o600)
            try:
                room = self._limit - os.lseek(descriptor, 0, os.SEEK_END)
                if len(data) > room:
                    self._tail = data[max(0, room) :][-TAIL:]
                    data = data[:room] + self._notice() if room >= 0 else b""
                os.write(descriptor, data)
            finally:
                os.close(descriptor)
