"""Reading a log a window at a time, so that its size does not matter."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

from ..model.logs import LogChunk, LogKey

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_STREAMED_WINDOW = 1 << 18


class Window(NamedTuple):
    """Some whole lines of a log, and where they lie among its bytes."""

    text: str
    start: int
    end: int
    size: int
    """The size of the whole log."""


class LogReader:
    """Cuts one log into windows of text. `read` is the service's `read_log`."""

    def __init__(self, read: Callable[[LogKey, int, int], Awaitable[LogChunk]], log: LogKey) -> None:
        self._read = read
        self._log = log

    async def read_from(self, start: int, most: int) -> Window:
        """Read forwards. The window ends with a whole line, unless that is longer than it or is the log's last."""
        chunk = await self._read(self._log, start, most)
        data = chunk.data
        if chunk.end < chunk.size:
            whole_lines = data[: data.rfind(b"\n") + 1]
            data = whole_lines or data.rstrip(_CONTINUATION_BYTES)[:-1] or data
        return Window(data.decode(errors="replace"), chunk.start, chunk.start + len(data), chunk.size)

    async def read_before(self, end: int | None, most: int, lines: int, not_before: int = 0) -> Window:
        """Read the last `lines` before `end`, or before the log's end."""
        size = (await self._read(self._log, 0, 0)).size
        end = size if end is None else min(end, size)
        start = max(not_before, end - most)
        data = (await self._read(self._log, start, end - start)).data
        if start > not_before:
            whole_lines = data.partition(b"\n")[2]
            data = whole_lines or data.lstrip(_CONTINUATION_BYTES)
        parts = data.rsplit(b"\n", lines + 1)
        if len(parts) > lines + 1:
            data = data[len(parts[0]) + 1 :]
        return Window(data.decode(errors="replace"), end - len(data), end, size)

    async def find_last(self, mark: bytes, within: int) -> int | None:
        """Find where some bytes last stand among the log's last `within`."""
        size = (await self._read(self._log, 0, 0)).size
        for end in range(size, max(0, size - within), -_STREAMED_WINDOW):
            start = max(0, end - _STREAMED_WINDOW)
            at = (await self._read(self._log, start, end - start + len(mark))).data.rfind(mark)
            if at >= 0:
                return start + at
        return None

    async def read_all(self, start: int = 0) -> AsyncGenerator[Window]:
        """Read as far as the log went at the first read, however fast it grows."""
        window = await self.read_from(start, _STREAMED_WINDOW)
        size = window.size
        while window.text:
            yield window
            if window.end >= size:
                return
            window = await self.read_from(window.end, _STREAMED_WINDOW)
