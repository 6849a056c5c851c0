"""One DAG file, and loads of it that are fresh enough for an attempt.

Airflow reads a file again for every task. Here one load serves many attempts, but never for longer than
a second (or ten times what loading takes), nor after a change to anything that it read.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

import msgspec

from ..authoring.dag import DAG
from ..executors.process.children import Forks
from ..executors.process.loads import LoadFile, Source, load_timeout_message
from ..loading.importer import Importer, explain
from ..model.errors import describe
from ..model.files import Signature, signature
from ..model.specs import DagSpec
from .loader import Loader, Overdue, SecretId

_decode_specs = msgspec.msgpack.Decoder(list[DagSpec]).decode


class Load:
    """One execution of a DAG file: what it read, what it gave, and until when it may serve attempts."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.duration = 0.0
        self.expires = 0.0
        self.secrets: set[SecretId] = set()
        self.inputs: dict[str, Signature] = {}
        self.asked_network = False
        self.is_outdated = False
        """Something that it read has changed."""
        self.is_suspect = False
        """Something else in the folder has changed, or a new load would serve attempts better."""
        self.parent: Forks | None = None
        self.dags: dict[str, DAG] = {}
        self.triggers: dict[str, object] = {}

    def begin(self) -> None:
        """Start the load's clock. What changed while it waited for its turn does not count against it."""
        self.started = time.monotonic()
        self.is_outdated = False
        self.is_suspect = False

    def finish(self) -> None:
        self.duration = time.monotonic() - self.started
        lifetime = max(1.0, 10 * self.duration)
        self.expires = self.started + 0.9 * lifetime  # The rest is for the attempt to start.

    @property
    def is_fresh(self) -> bool:
        return not (self.is_outdated or self.is_suspect) and time.monotonic() < self.expires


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
            if not load.is_outdated and any(signature(path) != seen for path, seen in load.inputs.items()):
                self.outdate()
        return not load.is_outdated

    def fresh(self, local: bool) -> Load | None:
        """Return a load that an attempt may use right now, if there is one."""
        load = self.local if local else self.load
        if load is None or not (self.check_inputs() and load.is_fresh):
            return None
        return load if load.parent is None or load.parent.is_usable else None

    async def refresh(self, local: bool = False) -> Load | None:
        """Return a load that is fresh, or was begun after this call, or None if the file does not load."""
        asked = time.monotonic()
        # The daemon imports nothing that a child process has not survived.
        if local and not self.check_inputs() and await self.refresh() is None:
            return None
        while True:
            self.request_load(local, is_urgent=True)
            load, done = self._pending[local]
            await done.wait()
            if load.started >= asked or load.is_fresh:
                return load if self.specs else None

    def request_load(self, local: bool = False, is_urgent: bool = False) -> None:
        """Start a load in the background, unless one is under way. An urgent one passes those that wait."""
        if local not in self._pending:
            self._pending[local] = Load(), asyncio.Event()
            self._loader.infra.work(self._run_load(local))
        if is_urgent and not local:
            self._loader.queue.hurry(self._pending[local][0])

    def note_libraries(self, names: list[str]) -> None:
        """Have later loads preload the libraries that an attempt had to import for itself."""
        if self.load is None or self.load.is_outdated:
            return
        if self._loader.queue.preload_servers.note_libraries(self.source.path, names):
            for load in self.loads():
                load.is_suspect = True

    def outdate(self) -> None:
        """Let no present load serve another attempt."""
        self.note_libraries([])
        self._importing.clear()
        for load in self.loads():
            load.is_outdated = True

    def retire(self) -> None:
        """Let the process that holds the latest load end."""
        if self.load is not None and self.load.parent is not None:
            self.load.parent.retire()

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
            """Start the load's clock. What changed while it waited for its turn does not count against it."""
            load.begin()
            load.inputs = {path: signature(path)}

        try:
            handler = loader.new_handler(load.secrets)
            loaded, parent = await loader.queue.load(load, LoadFile(self.source), handler, begin)
        except OSError as error:
            self.is_stranded = True
            self._fail(f"{path}: No process could be started to load the file. {describe(error)}")
            return
        load.finish()
        self.is_stranded = False
        load.inputs = loaded.inputs | load.inputs
        load.parent = parent
        if load.parent is not None:
            loader.infra.loop.call_later(load.expires - time.monotonic(), load.parent.retire)
        self.retire()
        self.load = load
        self.error = loaded.error and loader.masker.mask(loaded.error)
        if loaded.specs != self._encoded_specs:
            self._encoded_specs = loaded.specs
            self.specs = {spec.dag_id: spec for spec in _decode_specs(loaded.specs)}

    async def _load_here(self, load: Load) -> None:
        loader = self._loader
        path = self.source.path

        def read(importer: Importer) -> list[DAG]:
            try:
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
        load.finish()
        if all(spec.schedule.timetable is not None for spec in self.specs.values()):
            loader.infra.loop.call_later(load.expires - time.monotonic(), self._drop_local, load)
        load.dags = {dag.dag_id: dag for dag in reversed(dags)}
        self.local = load

    def _drop_local(self, load: Load) -> None:
        if self.local is load:
            self.local = None

    def _fail(self, error: str) -> None:
        self.error = self._loader.masker.mask(error)
        self.specs = {}
        self._encoded_specs = b""
        for load in self.loads():
            load.is_suspect = True
