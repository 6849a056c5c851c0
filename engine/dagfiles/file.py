"""One DAG file, and loads of it that are fresh enough for an attempt.

Airflow reads a file again for every task. Here one load serves many attempts, but never for longer than
a second (or ten times what loading takes), nor after a change to anything that it read.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from ..authoring.dag import DAG
from ..executors.inline import InlineHost, Workshop
from ..executors.process.children import Forks
from ..executors.process.frames import Source, load_timeout_message
from ..loading.discovery import Signature, signature
from ..loading.importer import Importer, explain
from ..model.errors import describe
from ..model.specs import DagSpec
from ..runtime.load_handlers import LoadDesk, SecretId, Secrets
from .load_queue import LoadQueue

T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, object]], None]
_decode_specs = msgspec.msgpack.Decoder(list[DagSpec]).decode


class Overdue(TimeoutError):
    """Ours, as against a timeout that the user's code raises."""


class Loader:
    """What the loads of all files share."""

    def __init__(self, shop: Workshop, secrets: Secrets, spawn: Spawn) -> None:
        self.shop, self.secrets, self.driver, self.spawn = shop, secrets, secrets.driver, spawn
        self.queue = LoadQueue(shop.launcher, shop.settings, LoadDesk(secrets, set()))
        self._importing = asyncio.Lock()
        self.in_progress, self._is_closed = 0, False
        self._importers: dict[tuple[str, ...], Importer] = {}
        self._installed = ExitStack()

    def work(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """Do something in the background. The engine is neither idle nor settled meanwhile."""

        async def counted() -> None:
            try:
                await coroutine
            finally:
                self.in_progress -= 1
                self.driver.wake()

        if self._is_closed:  # a thread's last word, after the engine has stopped
            coroutine.close()
            return
        self.in_progress += 1
        self.spawn(counted())

    async def call(self, work: Callable[[], T], secrets: set[SecretId] | None = None) -> T:
        """Run a user's code that belongs to no task: on a thread, under a time limit. `secrets` gets what it reads."""
        scope = InlineHost(self.shop, LoadDesk(self.secrets, set() if secrets is None else secrets)).scope()
        limit = asyncio.timeout(self.shop.settings.load_timeout)
        try:
            async with limit:
                return await self.shop.threads.run(lambda: scope.run(work))
        except TimeoutError:
            if limit.expired():
                raise Overdue(f"It took over {self.shop.settings.load_timeout:g} s.") from None
            raise

    @asynccontextmanager
    async def import_turn(self) -> AsyncGenerator[None]:
        """Imports take turns because they share `sys.modules`; but one that hangs must not block the others."""
        has_turn = False
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                has_turn = await self._importing.acquire()
        try:
            yield
        finally:
            if has_turn:
                self._importing.release()

    def importer(self, folders: list[str]) -> Importer:
        if (key := tuple(folders)) not in self._importers:
            importer = Importer(folders)
            self._installed.enter_context(importer.installed())
            self._importers[key] = importer
        return self._importers[key]

    def close(self) -> None:
        self._is_closed = True
        self._installed.close()


class Load:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.duration = 0.0
        self.expires = 0.0
        self.secrets: set[SecretId] = set()
        self.inputs: dict[str, Signature] = {}
        self.is_outdated = False
        """Something that it read has changed."""
        self.is_suspect = False
        """Something else in the folder has changed, or a new load would serve attempts better."""
        self.parent: Forks | None = None
        self.dags: dict[str, DAG] = {}
        self.triggers: dict[str, object] = {}

    def begin(self) -> None:
        """Its turn has come. What changed while it waited does not count against it."""
        self.started, self.is_outdated, self.is_suspect = time.monotonic(), False, False

    def finish(self) -> None:
        self.duration = time.monotonic() - self.started
        self.expires = self.started + 0.9 * max(
            1.0, 10 * self.duration
        )  # the rest is for the attempt to start

    @property
    def is_fresh(self) -> bool:
        return not (self.is_outdated or self.is_suspect) and time.monotonic() < self.expires


class DagFile:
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
        self._loader, self._on_loaded = loader, on_loaded
        self._encoded_specs = b""
        self._pending: dict[bool, tuple[Load, asyncio.Event]] = {}
        self._checked_in_cycle = -1
        self._importing: set[Load] = set()
        """The local loads of the file, as it is now, whose threads have not come back."""

    @property
    def is_loading(self) -> bool:
        return bool(self._pending)

    def loads(self) -> list[Load]:
        return [
            load for load in (self.load, self.local, *(load for load, _ in self._pending.values())) if load
        ]

    def check_inputs(self, force: bool = False) -> bool:
        """Whether the specs still hold. A task may edit a file just before the next starts, faster than any watcher."""
        if (load := self.load) is None:
            return False
        cycle = self._loader.driver.cycle
        if force or cycle != self._checked_in_cycle:
            self._checked_in_cycle = cycle
            if not load.is_outdated and any(signature(path) != seen for path, seen in load.inputs.items()):
                self.outdate()
        return not load.is_outdated

    def fresh(self, local: bool) -> Load | None:
        """A load that an attempt may use right now."""
        load = self.local if local else self.load
        if load is None or not (self.check_inputs() and load.is_fresh):
            return None
        return load if load.parent is None or load.parent.is_usable else None

    async def refresh(self, local: bool = False) -> Load | None:
        """A load that is fresh, or was begun after this call. None if the file does not load."""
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
        if local not in self._pending:
            self._pending[local] = Load(), asyncio.Event()
            self._loader.work(self._run_load(local))
        if is_urgent and not local:
            self._loader.queue.hurry(self._pending[local][0])

    def note_libraries(self, names: list[str]) -> None:
        """An attempt had to import these for itself."""
        if self.load is None or self.load.is_outdated:
            return
        if self._loader.queue.nurseries.note_libraries(self.source.path, names):
            for load in self.loads():
                load.is_suspect = True

    def outdate(self) -> None:
        self.note_libraries([])
        self._importing.clear()
        for load in self.loads():
            load.is_outdated = True

    def retire(self) -> None:
        if self.load is not None and self.load.parent is not None:
            self.load.parent.retire()

    async def _run_load(self, local: bool) -> None:
        load, done = self._pending[local]
        try:
            await (self._load_here if local else self._load_in_child)(load)
        finally:
            del self._pending[local]
        self._on_loaded(self)
        done.set()

    async def _load_in_child(self, load: Load) -> None:
        loader, path = self._loader, self.source.path

        def begin() -> None:
            load.begin()
            load.inputs = {path: signature(path)}

        try:
            desk = LoadDesk(loader.secrets, load.secrets)
            loaded, parent = await loader.queue.load(load, self.source, desk, "load", begin)
        except OSError as error:
            self.is_stranded = True
            self._fail(f"{path}: No process could be started to load the file. {describe(error)}")
            return
        load.finish()
        self.is_stranded = False
        load.inputs, load.parent = loaded.inputs | load.inputs, parent
        if load.parent is not None:
            loader.shop.loop.call_later(load.expires - time.monotonic(), load.parent.retire)
        self.retire()
        self.load, self.error = load, loaded.error and loader.driver.masker.mask(loaded.error)
        if loaded.specs != self._encoded_specs:
            self._encoded_specs = loaded.specs
            self.specs = {spec.dag_id: spec for spec in _decode_specs(loaded.specs)}

    async def _load_here(self, load: Load) -> None:
        loader, path = self._loader, self.source.path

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
            self._fail(f"{path}: {load_timeout_message(loader.shop.settings)}")
            return
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self._importing.discard(load)  # its thread may never have started
            self._fail(explain(error, path))
            return
        load.finish()
        if all(spec.schedule.timetable is not None for spec in self.specs.values()):
            loader.shop.loop.call_later(load.expires - time.monotonic(), self._drop_local, load)
        load.dags, self.local = {dag.dag_id: dag for dag in reversed(dags)}, load

    def _drop_local(self, load: Load) -> None:
        if self.local is load:
            self.local = None

    def _fail(self, error: str) -> None:
        self.error, self.specs, self._encoded_specs = self._loader.driver.masker.mask(error), {}, b""
        for load in self.loads():
            load.is_suspect = True
