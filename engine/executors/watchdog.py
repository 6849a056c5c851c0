"""Naming the coroutine that blocks the loop."""

import asyncio
import os
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from ..model.errors import PLUMBING

_BEAT = 0.1
_LIBRARIES = (*PLUMBING, *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib")))
_ENTRY_POINTS = ("_run", "guarded")
"""The functions below which an attempt, or one of its subtasks, runs."""
Blame = Callable[[str, float], None]
"""Told, on the watchdog's thread, where the loop is stuck and for how many seconds it has been."""


class Watchdog:
    """Watches the loop from a thread. That runs only while user code is on the loop, so an idle engine pays nothing."""

    def __init__(self, threshold: float) -> None:
        self.suspects: dict[asyncio.Future[Any] | None, Blame] = {}
        self._threshold = threshold
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._is_watching = not threshold
        self._is_closed = False
        self._was_used = False
        self._answered = threading.Event()

    def watch(self, task: asyncio.Future[Any], blame: Blame) -> None:
        """Call `blame` if this task blocks the loop. The caller removes it from `suspects` when it ends."""
        self.suspects[task] = blame
        self._was_used = True
        if not self._is_watching:
            self._start()

    def close(self) -> None:
        self._is_closed = True
        self._answered.set()

    def _start(self) -> None:
        self._is_watching = True
        threading.Thread(target=self._run, name="tideloop-watchdog", daemon=True).start()

    def _answer(self) -> None:
        # It waits for a whole beat without tasks, or a chain of short ones would start a thread for each.
        self._is_watching = self._was_used or bool(self.suspects)
        self._was_used = False
        self._answered.set()
        if not self._is_watching:  # the thread may not look before another takes its place
            self._answered = threading.Event()

    def _run(self) -> None:
        answered = self._answered
        while answered is self._answered and not self._is_closed:
            answered.clear()
            try:
                self._loop.call_soon_threadsafe(self._answer)
            except RuntimeError:  # the loop has closed
                return
            asked = time.monotonic()
            seen = None
            blamed = None
            while not answered.wait(self._threshold / 2) and not self._is_closed:
                # Many short tasks in a row make a loop late too. Only one that is seen twice is blocking it.
                task = asyncio.current_task(self._loop)
                blame = self.suspects.get(task)
                if task is seen and task is not blamed and blame is not None:
                    blamed = task
                    blame(self._where(), time.monotonic() - asked)
                seen = task
            time.sleep(_BEAT)

    def _where(self) -> str:
        """Return the innermost line of the user's own code that the loop is in."""
        stack = traceback.extract_stack(sys._current_frames()[self._loop_thread])  # pyright: ignore[reportPrivateUsage]
        start = 0
        for index, frame in enumerate(stack):
            if frame.name in _ENTRY_POINTS and frame.filename.startswith(PLUMBING):
                start = index
        users_frames = [frame for frame in stack[start:] if not frame.filename.startswith(_LIBRARIES)]
        frame = (users_frames or stack)[-1]
        return f"{frame.filename}:{frame.lineno} in {frame.name}"
