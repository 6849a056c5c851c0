"""Importing DAG files into the engine's own process, for their loop and thread tasks.

They share `sys.modules` and `sys.path` there. So imports take turns, and each begins without the team's modules
and without the paths that another has added. A child process has always survived the file first.
"""

import asyncio
import os
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from weakref import WeakKeyDictionary

from ..authoring.dag import DAG
from ..executors.process.loads import load_timeout_message
from ..loading.importer import Importer, explain, has_edited_modules
from ..loading.own_code import is_installed
from .file import DagFile
from .load import Load
from .loader import Loader, Overdue

_PATIENCE = 5.0
"""An import that takes this much longer than it did in a child process may hang, and loses its turn."""


class ImportFailed(Exception):
    """A file that loads in a child process did not load here. The message says why."""


class LocalImports:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._turn = asyncio.Lock()
        self._file_turns: WeakKeyDictionary[DagFile, asyncio.Lock] = WeakKeyDictionary()
        self._shared: WeakKeyDictionary[Load, Load] = WeakKeyDictionary()
        """The import that serves all attempts, by the child's load which showed that it may."""
        self._unfinished: list[tuple[str, object]] = []
        """The path and the inputs of each import that is still running on its thread."""
        self._importers: dict[tuple[str, ...], Importer] = {}
        self._added_paths = _AddedPaths()
        self._installed = ExitStack()
        self._checked_in_cycle = -1

    def ready(self, file: DagFile) -> Load | None:
        """Return an import that an attempt may use right now, if there is one."""
        cycle = self._loader.cycle()
        if cycle != self._checked_in_cycle:
            self._checked_in_cycle = cycle
            if has_edited_modules():  # Perhaps one that only a task imports, and that no load has read.
                self._shared.clear()
        load = file.fresh()
        return None if load is None else self._shared.get(load)

    async def import_for_attempt(self, file: DagFile) -> Load | None:
        """Return an import that one attempt may use, or None if the file has changed or does not load."""
        async with self._file_turns.setdefault(file, asyncio.Lock()):
            if (shared := self.ready(file)) is not None:
                return shared
            load = file.fresh() or await file.refresh()
            if load is None or not file.specs:
                return None
            imported = Load()
            imported.dags = await self._import(file, load)
            if load.is_reusable:
                self._shared[load] = imported
            # It may have been half-written by the time that its turn came.
            return imported if file.check_inputs(force=True) else None

    async def close(self) -> None:
        self._installed.close()

    async def _import(self, file: DagFile, load: Load) -> dict[str, DAG]:
        path = file.source.path
        too_slow = ImportFailed(f"{path}: {load_timeout_message(self._loader.infra.settings)}")
        if (
            path,
            load.inputs,
        ) in self._unfinished:  # A thread cannot be stopped, so each new try would leave one more.
            raise too_slow
        importer = self._importer(file.source.folders)
        async with self._turn:
            work = asyncio.ensure_future(self._loader.call(partial(self._read, importer, path, load)))
            try:
                await asyncio.wait([work], timeout=_PATIENCE + 2 * load.duration)
            except asyncio.CancelledError:  # The engine is stopping, and nobody will ask how the import went.
                work.cancel()
                raise
        try:
            dags = await work
        except Overdue:
            raise too_slow from None
        return {dag.dag_id: dag for dag in reversed(dags)}

    def _read(self, importer: Importer, path: str, load: Load) -> list[DAG]:
        self._unfinished.append((path, load.inputs))
        try:
            importer.forget_modules()
            with self._added_paths.taken_back():
                return importer.load(path).dags
        except BaseException as error:  # A file may call sys.exit().
            raise ImportFailed(explain(error, path)) from None
        finally:
            self._unfinished.remove((path, load.inputs))

    def _importer(self, folders: list[str]) -> Importer:
        """Return the importer for these folders. It stays installed until the engine stops."""
        key = tuple(folders)
        if not self._importers:
            sys.meta_path.append(self._added_paths)
            self._installed.callback(sys.meta_path.remove, self._added_paths)
        if key not in self._importers:
            self._importers[key] = Importer(folders)
            self._installed.enter_context(self._importers[key].installed())
        return self._importers[key]


class _AddedPaths:
    """The folders that files have put on `sys.path`. They are searched last, for what their tasks import later."""

    def __init__(self) -> None:
        self._folders: list[str] = []

    @contextmanager
    def taken_back(self) -> Generator[None]:
        before = sys.path.copy()
        try:
            yield
        finally:
            added = [each for each in sys.path if each not in before]
            by_libraries = [each for each in added if is_installed(os.path.abspath(each))]
            own = [os.path.abspath(each) for each in added if each not in by_libraries]
            self._folders = list(dict.fromkeys([*own, *self._folders]))
            sys.path[:] = [*before, *by_libraries]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._folders) if path is None and self._folders else None
