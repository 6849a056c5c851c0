"""The DAG folder: finding its files, following their changes, and settling which file owns a DAG id."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from ..executors.process.loads import Source
from ..loading.dagbag import duplicate_dag
from ..loading.discovery import Finder, misnamed
from ..model.engine_log import log_event
from ..model.errors import describe, storable
from ..model.files import signature
from ..model.layout import policies_file, project_roots
from ..model.specs import DagSpec
from .file import DagFile
from .loader import Loader, SecretId
from .reloading import UPKEEP_SHARE, Reloads
from .watching import watch_folder

_SCAN_INTERVAL = 5.0
_LONGEST_SCAN_INTERVAL = 30.0
_QUIET = 2.0
"""Seconds without a change, after which a deploy is taken to have copied all its files."""
_FEW = 16
"""Up to this many edited files are loaded ahead of the others."""


class DagRegistry(Protocol):
    """Where a folder puts the DAGs that it finds. The runtime's catalog is one."""

    def stored_paths(self) -> dict[str, str]:
        """Return the path that each DAG had when it was last stored."""
        ...

    def file_of(self, dag_id: str) -> DagFile | None: ...

    def has_doubts(self) -> bool:
        """Say whether a DAG is held back for a while, because its file may be half-written."""
        ...

    def drop_doubts(self) -> None: ...

    def newest_asset_event(self) -> int: ...

    def offer(self, spec: DagSpec, file: DagFile, since: int | None) -> None: ...

    def put_off(self, dag_id: str, seconds: float, offer_again: Callable[[], None]) -> bool: ...

    def withhold(self, dag_id: str) -> None: ...


class Folder:
    def __init__(
        self,
        path: str,
        loader: Loader,
        catalog: DagRegistry,
        scheduling: bool,
        on_scanned: Callable[[], None],
    ) -> None:
        self.path = path
        self.files: dict[str, DagFile] = {}
        self.is_scanned = False
        self.after_scan: Callable[[], None] = lambda: None
        self.on_import_error: Callable[[str, str, bool], None] = lambda path, error, is_new: None
        """Takes a file's path, its error, and whether it had none before."""
        self._loader = loader
        self._catalog = catalog
        self._scheduling = scheduling
        self._on_scanned = on_scanned
        settings = loader.infra.settings
        self.root = os.path.dirname(path) if os.path.isfile(path) else path
        self._importable = settings.import_folders(self.root)
        self._has_policies = policies_file(self._importable) is not None
        self._finder = Finder(path, settings)
        self._reloads = Reloads(settings.reload_interval)
        self._misnamed: list[str] = []
        """The files whose paths are not text, as they are shown."""
        self._stored_owners = catalog.stored_paths()
        self._claims: dict[str, dict[str, DagFile]] = {}
        """By DAG id: the files that declare it, by path."""
        self._claimed_by: dict[str, set[str]] = {}
        self._logged_errors: dict[str, str | None] = {}
        self._found_after: dict[str, int] = {}
        self._missing: set[str] = set()
        """The DAGs whose files have gone."""
        self._back_at: dict[str, float] = {}
        """When each came back, until it is offered again."""
        self._changed_at = 0.0
        self._scanning = asyncio.Lock()
        self._changed = asyncio.Event()
        self._closed = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        is_scanning = not self.is_scanned or self._changed.is_set() or self._scanning.locked()
        return is_scanning or self._catalog.has_doubts()

    def holds(self, path: str) -> bool:
        """Say whether a path lies in the folder, whether or not anything is there."""
        return path.startswith(f"{self.root}/")

    def errors(self) -> dict[str, str]:
        """Return what is wrong with each file that has a fault, by path."""
        found = {path: [file.error] for path, file in self.files.items() if file.error}
        found |= {path: [misnamed(path)] for path in self._misnamed}
        for dag_id, claims in self._claims.items():
            owner = self._owner(dag_id)
            for path in claims.keys() - {owner}:
                found.setdefault(path, []).append(duplicate_dag(dag_id, path, owner))
        return {path: "\n".join(messages) for path, messages in found.items()}

    async def scan(self, retry_failed: bool = False) -> list[DagFile]:
        """Start loading every file that is new or has changed, and return those files."""
        async with self._scanning:
            found = await self._find()
            for path in self.files.keys() - set(found):
                self._drop(path)
            due = [
                file
                for file in map(self._file, found)
                if not file.check_inputs(force=True) or (retry_failed and file.error)
            ]
            # Someone is waiting to see an edit, though a shared module may have outdated every other file too.
            edited = {file for file in due if _is_edited(file)}
            for file in edited:
                self._reloads.forget(file)
            for file in due:
                file.request_load(is_urgent=len(edited) <= _FEW and file in edited)
            if not self.is_scanned:
                for dag_id, path in self._stored_owners.items():
                    if self.holds(path) and path not in self.files and dag_id not in self._claims:
                        self._missing.add(dag_id)
                        self._catalog.withhold(dag_id)
            self.is_scanned = True
        self._on_scanned()
        self.after_scan()
        return due

    async def load_file_of(self, dag_id: str) -> None:
        """Bring the file that last had this DAG up to date, and no other."""
        known = self._catalog.file_of(dag_id)
        path = known.source.path if known else self._stored_owners.get(dag_id, "")
        if not (self.holds(path) and os.path.isfile(path)):
            return
        file = self._file(path)
        if not file.check_inputs(force=True):
            await file.refresh()

    def secret_changed(self, secret: SecretId) -> None:
        """Have the files that read this Variable or connection loaded again."""
        for file in self.files.values():
            if any(secret in load.secrets for load in file.loads()):
                file.outdate()
                self._changed.set()

    async def follow(self) -> None:
        """Keep up with the folder. Scanning is the truth; the watcher only says when to look early."""
        if not os.path.exists(self.path):
            log_event(logging.WARNING, "folder_missing", folder=self.path, detail="its DAGs wait for it")
        self._loader.infra.spawn(self._watch(self.root))
        plugins = self._importable[1]
        if os.path.isdir(plugins) and not self.holds(plugins):
            self._loader.infra.spawn(self._watch(plugins))
        for config in set(self._importable[2:]) - {self.root, plugins, *project_roots(self.root)}:
            self._loader.infra.spawn(self._watch(config))
        has_changed = False
        while True:
            began = time.process_time()
            await self.scan(retry_failed=has_changed)
            interval = _SCAN_INTERVAL
            if not has_changed:
                affordable = (time.process_time() - began) / UPKEEP_SHARE
                interval = min(_LONGEST_SCAN_INTERVAL, max(_SCAN_INTERVAL, affordable))
            self._reloads.sweep(self.files.values())
            wanted = self._loader.infra.settings.reload_interval
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), min(interval, wanted or interval))
            has_changed = self._changed.is_set()
            self._changed.clear()

    async def _watch(self, root: str) -> None:
        try:
            await watch_folder(root, self._loader.infra.settings.home, self._on_changes, self._closed)
        except* (OSError, RuntimeError, UnicodeError) as errors:
            log_event(
                logging.WARNING,
                "watch_failed",
                folder=root,
                detail=f"{describe(errors.exceptions[0])}. Edits show within seconds instead.",
            )

    def _on_changes(self, paths: set[str]) -> None:
        """Act on the paths that the watcher reports."""
        self._changed_at = time.monotonic()
        for file in self.files.values():
            if file.load is not None and not paths.isdisjoint(file.load.inputs):
                file.check_inputs(force=True)
        is_outdated = any(file.load and file.load.is_outdated for file in self.files.values())
        if is_outdated or any(map(_may_change_listing, paths)):
            self._changed.set()

    async def _find(self) -> list[str]:
        """List the files to load. Those that cannot even be named are left out, and reported."""
        settings = self._loader.infra.settings
        importable = settings.import_folders(self.root)
        has_new_plugins = importable[1] != self._importable[1] and os.path.isdir(importable[1])
        has_policies = policies_file(importable) is not None
        if has_new_plugins or importable[2:] != self._importable[2:] or has_policies != self._has_policies:
            self._has_policies = has_policies
            self._importable = importable
            self._finder = Finder(self.path, settings)
            for path in list(self.files):
                self._drop(path)
        found = await self._loader.infra.threads.run(self._finder.find_all)
        shown = [storable(path) for path in found if storable(path) != path]
        for path in set(shown).difference(self._misnamed):
            self._log_error(path, misnamed(path))
        self._misnamed = shown
        return [path for path in found if storable(path) == path]

    def _drop(self, path: str) -> None:
        gone = self.files.pop(path)
        gone.retire()
        self._reloads.forget(gone)
        self._reclaim(gone, set())

    def _log_error(self, path: str, error: str | None) -> None:
        if self._scheduling and error and self._logged_errors.get(path) != error:
            log_event(logging.ERROR, "import_error", detail=error)
            self.on_import_error(path, error, not self._logged_errors.get(path))
        self._logged_errors[path] = error

    def _file(self, path: str) -> DagFile:
        if path not in self.files:
            self.files[path] = DagFile(self._loader, Source(path, self._importable), self._on_loaded)
            # A producer may finish before its consumer's file, which was found with it, has loaded.
            self._found_after[path] = self._catalog.newest_asset_event()
        return self.files[path]

    def _on_loaded(self, file: DagFile) -> None:
        path = file.source.path
        if self.files.get(path) is not file:
            return
        self._log_error(path, file.error)
        if self._scheduling:
            self._reloads.plan(file)
        self._reclaim(file, set(file.specs))
        # It may have changed again while it was loading. A machine that is out of processes gets until the next scan.
        if not (file.is_stranded or file.check_inputs(force=True)):
            self._changed.set()

    def _reclaim(self, file: DagFile, dag_ids: set[str]) -> None:
        """Record which DAGs a file now declares, and publish or withhold each DAG that this affects."""
        path = file.source.path
        before = self._claimed_by.get(path)
        since = self._found_after.pop(path, None)
        if before is None:
            before = {dag_id for dag_id, owner in self._stored_owners.items() if owner == path}
        self._claimed_by[path] = dag_ids
        for dag_id in before - dag_ids:
            self._claims.get(dag_id, {}).pop(path, None)
        for dag_id in dag_ids:
            self._claims.setdefault(dag_id, {})[path] = file
        for dag_id in sorted(before | dag_ids):
            if self._claims.get(dag_id):
                self._offer(dag_id, since)
            else:
                self._claims.pop(dag_id, None)
                if not os.path.exists(path):
                    self._missing.add(dag_id)
                self._catalog.withhold(dag_id)

    def _offer(self, dag_id: str, since: int | None) -> None:
        """Hand a DAG to the catalog. One that was missing first waits for the templates and modules that follow it."""
        now = time.monotonic()
        if dag_id in self._missing:
            self._missing.remove(dag_id)
            self._back_at[dag_id] = now
        if dag_id in self._back_at:
            back_at = self._back_at[dag_id]
            quiet_at = max(back_at, self._changed_at) + _QUIET
            left = min(quiet_at, back_at + self._loader.infra.settings.deploy_grace) - now
            if left > 0 and self._catalog.put_off(dag_id, left, partial(self._offer, dag_id, since)):
                return
            del self._back_at[dag_id]
        owner = self._claims[dag_id][self._owner(dag_id)]
        self._catalog.offer(owner.specs[dag_id], owner, since)

    def _owner(self, dag_id: str) -> str:
        """Return the path of the file that owns a DAG id. Of two, the one that had it before keeps it."""
        claims = self._claims[dag_id]
        known = self._stored_owners.get(dag_id)
        if known and known in claims:
            return known
        return next(iter(claims))

    def close(self) -> None:
        self._closed.set()
        self._reloads.close()
        self._catalog.drop_doubts()


def _may_change_listing(path: str) -> bool:
    """Say whether a change at this path may add or remove a DAG file."""
    return path.endswith((".py", ".airflowignore")) or not os.path.isfile(path)


def _is_edited(file: DagFile) -> bool:
    path = file.source.path
    return file.load is None or file.load.inputs.get(path) != signature(path)
