"""Halving the cost of a fork of a large process, on Linux.

A fork copies an entry for each page of its parent, and an exit frees them again. With cloud libraries imported that
takes 40 ms, which is most of a short task. One huge page stands for 512 others.
"""

import ctypes
import sys
from contextlib import suppress

_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20
_WORTHWHILE = 48 << 20
"""A process with a smaller heap writes to most of its huge pages, which splits them again."""


def gather_heap() -> None:
    """Ask the kernel to move this process's heap into huge pages. One before Linux 6.1 declines."""
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    with suppress(OSError):
        pages = _full_pages()
        if len(pages) * _HUGE_PAGE >= _WORTHWHILE:
            for start in pages:
                madvise(start, _HUGE_PAGE, _MADV_COLLAPSE)


def _full_pages() -> list[int]:
    """Return where huge pages could begin, in private memory that is mostly in use.

    Libraries reserve much that they never touch, such as stacks, and gathering that would fill it.
    """
    pages: list[int] = []
    start = end = 0
    is_heap = False
    with open("/proc/self/smaps", "rb") as lines:
        for line in lines:
            if line[:1] in b"0123456789abcdef":
                addresses, rights, _, _, inode = line.split()[:5]
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                is_heap = rights == b"rw-p" and inode == b"0"
            elif is_heap and line.startswith(b"Rss:") and int(line.split()[1]) * 1024 > (end - start) / 2:
                first = start + -start % _HUGE_PAGE
                pages += range(first, end - _HUGE_PAGE + 1, _HUGE_PAGE)
    return pages
