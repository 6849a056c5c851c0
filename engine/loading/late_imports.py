"""The libraries that a task imports as it runs: timing them, and letting long imports take turns."""

import ast
import fcntl
import gc
import os
import sys
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from .libraries import Load, is_installed_module, is_library

NOTABLE = 0.05
"""An import of fewer seconds than this is not worth a word."""
_BRIEF = 0.01
"""An import that has taken this many seconds takes turns with those of the same library."""
_LONG = 0.15
"""One that has taken this many also takes turns with those of any other."""
_PATIENCE = 30.0
_LOOK_AGAIN = 0.03
_PART_OF_WAIT = 1 / 20
"""A process that has waited long looks less often: after this part of its wait so far."""


def imports_to_come(files: Iterable[str]) -> list[str]:
    """Return the libraries that these Python files import, but did not as they loaded into this process."""
    names: dict[str, None] = {}
    for file in files:
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(Path(file).read_bytes())):
                if isinstance(node, ast.Import):
                    names |= dict.fromkeys(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names[node.module] = None
    return [name for name in names if name not in sys.modules and is_installed_module(name)]


class Turns:
    """Lets about as many processes import at once as there are cores. They must be forks of the one that made this.

    Thirty that each build a hundred megabytes side by side end no sooner, and need thirty times the memory.
    """

    def __init__(self) -> None:
        self._cores = len(os.sched_getaffinity(0))
        # Linux locks ranges of a pipe as it does those of a file. Not every build of Python has `memfd_create`.
        unused, self._locks = os.pipe()
        os.close(unused)
        self._has_any = False

    def take(self, queue: str, patience: float) -> float:
        """Wait for a turn in a queue, unless a core is idle: then those that have the turns are not using them.

        Return the seconds that this took.
        """
        began = time.monotonic()
        waited = 0.0
        with suppress(OSError):  # The task may have closed the descriptor.
            while not self._try_each(queue) and self._are_cores_busy() and waited < patience:
                time.sleep(max(_LOOK_AGAIN, waited * _PART_OF_WAIT))
                waited = time.monotonic() - began
        return waited

    def give_back(self) -> None:
        if self._has_any:
            with suppress(OSError):
                fcntl.lockf(self._locks, fcntl.LOCK_UN)
            self._has_any = False

    def _try_each(self, queue: str) -> bool:
        turns = self._cores + 1
        first = zlib.crc32(os.fsencode(queue)) * turns
        for turn in range(first, first + turns):
            with suppress(BlockingIOError):
                fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, turn)
                self._has_any = True
                return True
        return False

    def _are_cores_busy(self) -> bool:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            running = int(file.read().split()[3].partition(b"/")[0])
        return running > self._cores  # This process is among them.


class LateImports:
    """Times imports, when it is given to `around_modules`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        """CPU time, by the module that was asked for. That of `a.b` includes that of `a`."""
        self.may_wait = False
        self._turns = Turns() if sys.platform == "linux" else None
        self._began: float | None = None
        self._library = ""
        self._joined: set[str] = set()
        self._patience = _PATIENCE

    def __call__(self, spec: ModuleSpec, load: Load) -> ModuleType:
        if self._began is not None:
            self._wait_if_long(self._began)
            return load(spec)
        if not is_library(spec):
            return load(spec)
        began = time.process_time() - self.seconds.pop(spec.name.rpartition(".")[0], 0.0)
        self._began = began
        self._library = spec.name.partition(".")[0]
        was_collecting = gc.isenabled()
        gc.disable()  # An import makes little garbage, and collecting takes a tenth of its time.
        try:
            return load(spec)
        finally:
            self.seconds[spec.name] = time.process_time() - began
            self._began = None
            if self._turns:
                self._turns.give_back()
            if was_collecting:
                gc.enable()

    def notable(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.seconds.items() if seconds >= NOTABLE}

    def _wait_if_long(self, began: float) -> None:
        """Wait once in each queue. From then on the process is large, and had best come to its end."""
        if not (self.may_wait and self._turns):
            return
        for least, queue in ((_BRIEF, self._library), (_LONG, "")):
            if queue not in self._joined and time.process_time() - began > least:
                self._joined.add(queue)
                self._patience -= self._turns.take(queue, self._patience)
