"""One execution of a DAG file, and how long its process is kept as the parent of attempts.

Airflow runs a file again for every attempt, and so does Tideloop, unless watching a load has shown that
another would give the same. Such a load is kept if it was slow, or while attempts keep coming.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque

from ..authoring.dag import DAG
from ..executors.process.children import Forks
from ..executors.process.loads import Loaded
from ..executors.process.preload import LibraryParent, Steps
from ..loading.calls import Variation
from ..model.files import Signature

SecretId = tuple[str, str]
"""A kind of secret, Variable or connection, and its name."""

_MOST_HELD = 16
_SHORTEST_LINGER = 3.0
_LONGEST_LINGER = 600.0
_SLOW_CPU_SECONDS = 0.1
_SLOW_SECONDS = 2.0
_BUSY_ATTEMPTS = 8
"""A file that starts this many attempts within the shortest linger is busy."""


class Load:
    """What one execution of a file read, and whether it may stand in for the next."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.duration = 0.0
        self.is_slow = False
        self.secrets: set[SecretId] = set()
        self.inputs: dict[str, Signature] = {}
        self.variations: list[Variation] = []
        self.is_reusable = False
        """Another load would give the same, as long as its inputs and secrets are unchanged."""
        self.is_outdated = False
        """Something that it read has changed."""
        self.is_wanted = False
        """An attempt is waiting for it."""
        self.steps: Steps = ()
        self.libraries: LibraryParent | None = None
        """The process that has made its steps. It forks the attempts that load the file for themselves."""
        self.parent: Forks | None = None
        """Its own process, while that is kept to fork attempts."""
        self.expires = 0.0
        """When that process ends, unless it is used again."""
        self.dags: dict[str, DAG] = {}
        """Only an import into the engine's own process has these."""
        self._starts: deque[float] = deque(maxlen=_BUSY_ATTEMPTS)

    @property
    def asked_network(self) -> bool:
        return Variation.NETWORK in self.variations

    @property
    def has_parent(self) -> bool:
        return self.parent is not None and self.parent.is_usable

    def begin(self) -> None:
        """Start the load's clock. What changed while it waited for its turn does not count against it."""
        self.started = time.monotonic()
        self.is_outdated = False

    def finish(self, loaded: Loaded) -> None:
        self.duration = time.monotonic() - self.started
        self.is_slow = loaded.cpu_seconds > _SLOW_CPU_SECONDS or self.duration > _SLOW_SECONDS
        self.inputs = loaded.inputs | self.inputs
        self.variations = loaded.variations
        self.is_reusable = not (loaded.variations or loaded.error)
        self.steps = tuple(loaded.steps)

    def take_parent(self) -> Forks | None:
        """Return the process from which to fork an attempt, and keep that for the next."""
        if self.has_parent:
            self.note_use()
            return self.parent
        if self.libraries is None or not self.libraries.forks.is_usable:
            return None
        self.libraries.keep(for_attempt=True)
        return self.libraries.forks

    def note_use(self) -> None:
        linger = min(max(_SHORTEST_LINGER, 50 * self.duration), _LONGEST_LINGER)
        self.expires = time.monotonic() + (linger if self.is_slow else _SHORTEST_LINGER)

    def note_miss(self) -> None:
        """Count an attempt that came when the load had no process."""
        self._starts.append(time.monotonic())

    @property
    def should_repeat(self) -> bool:
        """A new load, whose process is kept, would now pay."""
        starts = self._starts
        is_busy = len(starts) == _BUSY_ATTEMPTS and starts[-1] - starts[0] < _SHORTEST_LINGER
        return self.is_reusable and (self.is_slow or is_busy)


class HeldLoads:
    """The loads whose processes are kept. Each takes memory, so there are few, and idle ones end."""

    def __init__(self) -> None:
        self._timers: dict[Load, asyncio.TimerHandle] = {}

    def offer(self, load: Load, parent: Forks) -> None:
        """Keep a load's process, if attempts are likely to gain by that."""
        if len(self._timers) >= _MOST_HELD and load.is_wanted:
            self.release(min(self._timers, key=lambda other: other.expires))
        # A fork of a process with libraries soon takes ten times the memory of one without.
        is_dear = bool(load.steps) and not load.is_slow
        if len(self._timers) >= _MOST_HELD or (is_dear and not load.is_wanted):
            parent.retire()
            return
        load.parent = parent
        load.note_use()
        self._release_if_idle(load)

    def release(self, load: Load) -> None:
        if load in self._timers:
            self._timers.pop(load).cancel()
        if load.parent is not None:
            load.parent.retire()
            load.parent = None

    def _release_if_idle(self, load: Load) -> None:
        left = load.expires - time.monotonic()
        if left > 0:
            self._timers[load] = asyncio.get_running_loop().call_later(left, self._release_if_idle, load)
        else:
            self.release(load)
