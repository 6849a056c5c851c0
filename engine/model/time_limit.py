"""Interrupting code that runs too long in the caller's own thread."""

import signal
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import NoReturn

from .errors import AirflowTaskTimeout

_AT_ONCE = 1e-3


@contextmanager
def time_limit(seconds: float | None, message: str) -> Generator[None]:
    """Raise AirflowTaskTimeout in the block when its time is up. Only the main thread can be interrupted.

    A process has one alarm. If another's, such as a test runner's, comes first, it is left to ring;
    otherwise it is set again afterwards.
    """
    if not seconds or threading.current_thread() is not threading.main_thread():
        yield
        return
    outer, _ = signal.getitimer(signal.ITIMER_REAL)
    if 0 < outer <= seconds:
        yield
        return

    def ring(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(message)

    began = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if outer:
            left = outer - (time.monotonic() - began)
            signal.setitimer(signal.ITIMER_REAL, max(left, _AT_ONCE))
