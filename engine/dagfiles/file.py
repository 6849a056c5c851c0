"""One DAG file: its latest specs, and the loads that they come from."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

import msgspec

from ..authoring.dag import DAG
from ..executors.process.loads import LoadFile, Source, load_timeout_message
from ..loading.importer import Importer, explain
from ..model.errors import describe
from ..model.files import have_changed, signature
from ..model.specs import DagSpec
from .load import Load as Load
from .loader import Loader, Overdue

_decode_specs = msgspec.msgpack.Decoder(list[DagSpec]).decode


class DagFile:
    """A file's latest specs or error, and its loads in a child process and in this one."""

    def __init__(self, loader: Loader, source: Source, on_loaded: Callable[[DagFile], None]) -> None:
        self.source = source
        self.specs: dict[str, DagSpec] = {}
        self.error: str | None = None
        self.is_stranded = False
        """No process could be started for its latest load."""
        self.load: Load | None = None
        """The latest load in a child process. The specs come from it."""
        self.local: Load | None = None
        """The latest load in this process, for loop tasks and custom timetables."""
        self._loader = loader
        self._on_loaded = on_loaded
        self._encoded_specs = b""
        self._pending: dict[bool, tuple[Load, asyncio.Event]] = {}
        self._checked_in_cycle = -1
        self._importing: set[Load] = set()
        """The local loads of the file, as it is now, whose threads have not come back."""

    @property
    def is_loading(self) -> bool:
        return bool(self._pending)

    def loads(self) -> list[Load]:
        """Return the latest loads, and those under way."""
        pending = [load for load, _ in self._pending.values()]
        return [load for load in (self.load, self.local, *pending) if load]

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

    def fresh(self, local: bool) -> Load | None:
        """Return the latest load, unless anything that it read has changed."""
        if not self.check_inputs() or self.load is None:
            return None
        if not local:
            return self.load
        return self.local if self.local and self.load.is_reusable and not self.local.is_outdated else None

    async def refresh(self, local: bool = False) -> Load | None:
        """Return a load that is fresh, or was begun after this call, or None if the file does not load."""
        asked = time.monotonic()
        # The daemon imports nothing that a child process has not survived.
        if local and not self.check_inputs() and await self.refresh() is None:
            return None
        while True:
            self.request_load(local, is_urgent=True)
            load, done = self._pending[local]
            load.is_wanted = True
            await done.wait()
            if load.started >= asked or (load is self.fresh(local) and self.check_inputs(force=True)):
                return load if self.specs else None

    def ready_for_process(self) -> Load | None:
        """Return the latest load, if it has a process from which an attempt is best forked right now."""
        load = self.fresh(local=False)
        if load is None or load.has_parent:
            return load
        load.note_miss()
        if load.should_repeat or load.libraries is None or not load.libraries.is_current:
            return None
        return load

    async def prepare_for_process(self) -> Load | None:
        """Return a load with a process from which to fork an attempt, or None if the file does not load."""
        load = self.fresh(local=False)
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

    def request_load(self, local: bool = False, is_urgent: bool = False) -> None:
        """Start a load in the background, unless one is under way. An urgent one passes those that wait."""
        if local not in self._pending:
            self._pending[local] = Load(), asyncio.Event()
            self._loader.infra.work(self._run_load(local))
        if is_urgent and not local:
            self._loader.queue.hurry(self._pending[local][0])

    def outdate(self) -> None:
        """Let no present load serve another attempt."""
        self._importing.clear()
        for load in self.loads():
            load.is_outdated = True

    def retire(self) -> None:
        """Let the process that holds the latest load end."""
        if self.load is not None:
            self._loader.queue.held.release(self.load)

    async def _run_load(self, local: bool) -> None:
        load, done = self._pending[local]
        try:
            if local:
                await self._load_here(load)
            else:
                await self._load_in_child(load)
        finally:
            del self._pending[local]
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

    def _take_specs(self, encoded: bytes) -> None:
        try:
            self.specs = {spec.dag_id: spec for spec in _decode_specs(encoded)}
            self._encoded_specs = encoded
        except msgspec.ValidationError as error:
            self._fail(f"{self.source.path}: An argument of a DAG or task has the wrong type. {error}.")

    async def _load_here(self, load: Load) -> None:
        loader = self._loader
        path = self.source.path

        def read(importer: Importer) -> list[DAG]:
            try:
                importer.forget_modules()
                return importer.load(path)
            finally:
                self._importing.discard(load)

        try:
            if self._importing:  # a thread cannot be stopped, so each new try would leave one more
                raise Overdue
            async with loader.import_turn():
                load.begin()
                self._importing.add(load)
                dags = await loader.call(partial(read, loader.importer(self.source.folders)), load.secrets)
        except Overdue:
            self._fail(f"{path}: {load_timeout_message(loader.infra.settings)}")
            return
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self._importing.discard(load)  # its thread may never have started
            self._fail(explain(error, path))
            return
        load.dags = {dag.dag_id: dag for dag in reversed(dags)}
        self.local = load

    def _fail(self, error: str) -> None:
        self.error = self._loader.masker.mask(error)
        self.specs = {}
        self._encoded_specs = b""
        self.local = None
