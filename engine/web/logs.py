"""Reading a log a window at a time, so that its size does not matter."""

import os
from collections.abc import AsyncGenerator
from typing import NamedTuple

from anyio import to_thread

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Window(NamedTuple):
    text: str
    start: int
    end: int
    size: int
    """Of the whole file."""


async def read_from(path: str, start: int, most: int) -> Window:
    """It ends with a whole line, unless one is longer than the window or is the file's last."""
    data, size = await to_thread.run_sync(_read, path, start, most)
    if start + len(data) < size:
        data = data[: data.rfind(b"\n") + 1] or data.rstrip(_CONTINUATION_BYTES)[:-1] or data
    return Window(data.decode(errors="replace"), min(start, size), min(start, size) + len(data), size)


async def read_before(path: str, end: int | None, most: int, lines: int) -> Window:
    """The last `lines` before `end`, or before the file's end."""
    size = (await to_thread.run_sync(_read, path, 0, 0))[1]
    end = size if end is None else min(end, size)
    data, _ = await to_thread.run_sync(_read, path, max(0, end - most), min(most, end))
    if end > most:
        data = data.partition(b"\n")[2] or data.lstrip(_CONTINUATION_BYTES)
    if len(parts := data.rsplit(b"\n", lines + 1)) > lines + 1:
        data = data[len(parts[0]) + 1 :]
    return Window(data.decode(errors="replace"), end - len(data), end, size)


async def read_all(path: str, start: int = 0) -> AsyncGenerator[Window]:
    """As far as the file went at the first read, however fast it grows."""
    window = await read_from(path, start, 1 << 18)
    size = window.size
    while window.text:
        yield window
        if window.end >= size:
            return
        window = await read_from(path, window.end, 1 << 18)


def _read(path: str, start: int, count: int) -> tuple[bytes, int]:
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            return os.pread(file.fileno(), max(0, min(count, size - start)), min(start, size)), size
    except FileNotFoundError:  # nothing was logged, or not yet
        return b"", 0
