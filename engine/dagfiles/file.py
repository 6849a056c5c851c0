"""One DAG file: its latest specs, and the loads that they come from."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from ..executors.process.loads import LoadFile, Source
from ..model.engine_log import log_event
from ..model.errors import counted, describe
from ..model.files import have_changed, signature
from ..model.specs import DagSpec
from .load import Load as Load
from .loader import Loader

_decode_specs = msgspec.msgpack.Decoder(list[DagSpec]).decode
_WASTEFUL = 60.0
"""A file is worth a warning if one run of each of its DAGs spends this many seconds on loading it."""


class DagFile:
    """A file's latest specs or error, and its loads in child processes."""

    def __init__(self, loader: Loader, source: Source, on_loaded: Callable[[DagFile], None]) -> None:
        self.source = source
        self.specs: dict[str, DagSpec] = {}
        self.error: str | None = None
        self.is_stranded = False
        """No process could be started for its latest load."""
        self.load: Load | None = None
        """The latest load in a child process. The specs come from it."""
        self._loader = loader
        self._on_loaded = on_loaded
        self._encoded_specs = b""
        self._pending: tuple[Load, asyncio.Event] | None = None
        self._checked_in_cycle = -1
        self._has_warned = False

    @property
    def is_loading(self) -> bool:
        return self._pending is not None

    def loads(self) -> list[Load]:
        """Return the latest load, and the one under way."""
        return [load for load in (self.load, self._pending and self._pending[0]) if load]

    def check_inputs(self, force: bool = False) -> bool:
        """Say whether the specs still hold, and outdate the loads if anything that they read has changed.

        A task may edit a file just before the next starts, faster than any watcher.
        """
        load = self.load
        if load is None:
            return False
        cycle = self._loader.cycle()
        if force or cycle != self._checked_in_cycle:
            self._checked_in_cycle = cycle
            if not load.is_outdated and have_changed(load.inputs):
                self.outdate()
        return not load.is_outdated

    def fresh(self) -> Load | None:
        """Return the latest load, unless anything that it read has changed."""
        return self.load if self.check_inputs() else None

    async def refresh(self) -> Load | None:
        """Return a load that is fresh, or was begun after this call, or None if the file does not load."""
        asked = time.monotonic()
        while True:
            load, done = self.request_load(is_urgent=True)
            load.is_wanted = True
            await done.wait()
            if load.started >= asked or (load is self.load and self.check_inputs(force=True)):
                return load if self.specs else None

    def ready_for_process(self) -> Load | None:
        """Return the latest load, if it has a process from which an attempt is best forked right now."""
        load = self.fresh()
        if load is None or load.has_parent:
            return load
        load.note_miss()
        if load.should_repeat or load.libraries is None or not load.libraries.is_current:
            return None
        return load

    async def prepare_for_process(self) -> Load | None:
        """Return a load with a process from which to fork an attempt, or None if the file does not load."""
        load = self.fresh()
        if load is None or (not load.has_parent and load.should_repeat):
            load = await self.refresh()
        if load is not None and not load.has_parent:
            try:
                load.libraries = await self._loader.queue.parents.exact(self.source, load.steps)
            except OSError:  # The load fails too, and says why.
                return await self.refresh()
        return load

    def note_libraries(self, seconds: dict[str, float]) -> None:
        """Count what an attempt has spent on importing libraries."""
        self._loader.queue.import_costs.add(seconds)

    def request_load(self, is_urgent: bool = False) -> tuple[Load, asyncio.Event]:
        """Start a load in the background, unless one is under way. An urgent one passes those that wait.

        Return it, and the event of its end.
        """
        if self._pending is None:
            self._pending = Load(), asyncio.Event()
            self._loader.infra.work(self._run_load(*self._pending))
        if is_urgent:
            self._loader.queue.hurry(self._pending[0])
        return self._pending

    def outdate(self) -> None:
        """Let no present load serve another attempt."""
        for load in self.loads():
            load.is_outdated = True

    def retire(self) -> None:
        """Let the process that holds the latest load end."""
        if self.load is not None:
            self._loader.queue.held.release(self.load)

    async def _run_load(self, load: Load, done: asyncio.Event) -> None:
        try:
            await self._load_in_child(load)
        finally:
            self._pending = None
        self._on_loaded(self)
        done.set()

    async def _load_in_child(self, load: Load) -> None:
        loader = self._loader
        path = self.source.path

        def begin() -> None:
            load.begin()
            load.inputs = {path: signature(path)}

        try:
            handler = loader.new_handler(load.secrets)
            loaded, parent = await loader.queue.load(load, LoadFile(self.source), handler, begin)
        except OSError as error:
            self.is_stranded = True
            self._fail(f"{path}: No process could be started to load the file. {describe(error)}")
            return
        load.finish(loaded)
        self.is_stranded = False
        self.retire()
        if parent is not None:
            loader.queue.held.offer(load, parent)
        self.load = load
        self.error = loaded.error and loader.masker.mask(loaded.error)
        if loaded.specs != self._encoded_specs:
            self._take_specs(loaded.specs)
            self._warn_if_wasteful(load)

    def _warn_if_wasteful(self, load: Load) -> None:
        tasks = sum(len(spec.tasks) for spec in self.specs.values())
        if load.variations and load.is_slow and tasks * load.duration > _WASTEFUL and not self._has_warned:
            self._has_warned = True
            log_event(
                logging.WARNING,
                "slow_file",
                file=self.source.path,
                detail=f"It {load.variations[0]} as it loads, so every attempt of its {counted(tasks, 'task')} "
                f"loads it again, which takes up to {load.duration:.1f} s. "
                "Move that into a task to have one load shared.",
            )

    def _take_specs(self, encoded: bytes) -> None:
        try:
            self.specs = {spec.dag_id: spec for spec in _decode_specs(encoded)}
            self._encoded_specs = encoded
        except msgspec.ValidationError as error:
            self._fail(f"{self.source.path}: An argument of a DAG or task has the wrong type. {error}.")

    def _fail(self, error: str) -> None:
        self.error = self._loader.masker.mask(error)
        self.specs = {}
        self._encoded_specs = b""
