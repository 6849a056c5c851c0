"""Running an engine in a process that is Tideloop's own, and so may be tuned for it."""

import gc
import resource
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on uvloop, with more file descriptors and fewer garbage collections."""
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    gc.freeze()
    gc.set_threshold(10_000)  # most of what an attempt allocates is freed without the collector
    return uvloop.run(main)
