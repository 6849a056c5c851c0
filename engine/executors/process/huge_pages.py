"""Halving the cost of a fork, on Linux.

A fork copies an entry for each page of its parent, and an exit frees them again. With cloud libraries imported that
takes 40 ms, which is most of a short task. One huge page stands for 512 others, but needs 2 MB of heap in one piece.
"""

import sys
from contextlib import suppress

_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20
_RESERVED = 16 << 20
_BLOCK = 512
"""The largest size that Python takes from its arenas."""
_BLOCKS_AN_ANCHOR = 1024
"""Half an arena."""
_anchors: list[bytes] = []
"""They keep the reserved arenas, since Python gives back any that is empty."""


def reserve_heap() -> None:
    """Have Python map its next arenas now, side by side. Otherwise compiled modules come to lie between them."""
    length = _BLOCK - sys.getsizeof(b"")
    count = _RESERVED // _BLOCK // _BLOCKS_AN_ANCHOR
    runs = [[bytes(length) for _ in range(_BLOCKS_AN_ANCHOR)] for _ in range(count)]
    _anchors.extend(run[0] for run in runs)


def release_heap() -> None:
    """Give back the reserved arenas that are still unused."""
    _anchors.clear()


def gather_heap(least: int = 0) -> None:
    """Ask the kernel to move this process's heap into huge pages, if that makes `least` bytes of them.

    The heap is then no longer shared with the process's parent. A kernel before Linux 6.1 declines.
    """
    if sys.platform != "linux":
        return
    import ctypes  # Only now, since `reserve_heap` must come before any compiled module.

    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    with suppress(OSError):
        pages = _full_pages()
        if len(pages) * _HUGE_PAGE >= least:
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
