"""The DAG folder: finding its files, following their changes, and settling which file owns a DAG id."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from ..executors.process.frames import Source
from ..loading.dagbag import duplicate_dag
from ..loading.discovery import Finder
from ..model.engine_log import log_event
from ..model.errors import describe
from ..model.files import signature
from ..model.specs import DagSpec
from .file import DagFile
from .loader import Loader, SecretId
from .watching import watch_folder

MISSING_GRACE = 3.0
"""Seconds for which a DAG may be missing, as it is during a deploy, before its runs are ended."""
_SCAN_INTERVAL = 5.0
_LONGEST_SCAN_INTERVAL = 30.0
_FEW = 16
"""Up to this many edited files are loaded ahead of the others."""
_UPKEEP_SHARE = 1 / 1000
"""Scans and reloads that nothing asked for are spaced out to take about this much of a core."""


class DagRegistry(Protocol):
    """Where a folder puts the DAGs that it finds. The runtime's catalog is one."""

    def stored_paths(self) -> dict[str, str]:
        """Return the path that each DAG had when it was last stored."""
        ...

    def file_of(self, dag_id: str) -> DagFile | None: ...

    def is_in_use(self, dag_id: str) -> bool:
        """Say whether this engine has taken up the DAG, or the store has active runs of it."""
        ...

    def newest_asset_event(self) -> int: ...

    def publish(self, spec: DagSpec, file: DagFile, *, since: int | None) -> None: ...

    def withhold(self, dag_id: str) -> None: ...

    def retire(self, dag_id: str) -> None: ...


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
        self.missing: dict[str, asyncio.TimerHandle] = {}
        self.is_scanned = False
        self._loader = loader
        self._catalog = catalog
        self._scheduling = scheduling
        self._on_scanned = on_scanned
        settings = loader.infra.settings
        self._root = os.path.dirname(path) if os.path.isfile(path) else path
        self._importable = settings.import_folders(self._root)
        self._finder = Finder(path, settings)
        self._stored_owners = catalog.stored_paths()
        self._claims: dict[str, dict[str, DagFile]] = {}
        """By DAG id: the files that declare it, by path."""
        self._claimed_by: dict[str, set[str]] = {}
        self._logged_errors: dict[str, str | None] = {}
        self._found_after: dict[str, int] = {}
        self._scanning = asyncio.Lock()
        self._changed = asyncio.Event()
        self._closed = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return not self.is_scanned or self._changed.is_set() or self._scanning.locked() or bool(self.missing)

    def errors(self) -> dict[str, str]:
        """Return what is wrong with each file that has a fault, by path."""
        found = {path: [file.error] for path, file in self.files.items() if file.error}
        for dag_id, claims in self._claims.items():
            owner = self._owner(dag_id)
            for path in claims.keys() - {owner}:
                found.setdefault(path, []).append(duplicate_dag(dag_id, path, owner))
        return {path: "\n".join(messages) for path, messages in found.items()}

    async def scan(self, retry_failed: bool = False) -> list[DagFile]:
        """Start loading every file that is new or has changed, and return those files."""
        async with self._scanning:
            found = await self._loader.infra.threads.run(self._finder.find_all)
            for path in self.files.keys() - set(found):
                gone = self.files.pop(path)
                gone.retire()
                self._reclaim(gone, set())
            due = [
                file
                for file in map(self._file, found)
                if not file.check_inputs(force=True) or (retry_failed and file.error)
            ]
            # Someone is waiting to see an edit, though a shared module may have outdated every other file too.
            edited = {file for file in due if _is_edited(file)}
            for file in due:
                file.request_load(is_urgent=len(edited) <= _FEW and file in edited)
            if not self.is_scanned:
                for dag_id, path in self._stored_owners.items():
                    if self._scheduling and self._is_inside(path) and not os.path.exists(path):
                        self._went_missing(dag_id)
            self.is_scanned = True
        self._on_scanned()
        return due

    async def load_file_of(self, dag_id: str) -> None:
        """Bring the file that last had this DAG up to date, and no other."""
        known = self._catalog.file_of(dag_id)
        path = known.source.path if known else self._stored_owners.get(dag_id, "")
        if not (self._is_inside(path) and os.path.isfile(path)):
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
        self._loader.infra.spawn(self._watch(self._root))
        plugins = self._importable[1]
        if os.path.isdir(plugins) and not self._is_inside(plugins):
            self._loader.infra.spawn(self._watch(plugins))
        reloaded = time.monotonic()
        has_changed = False
        while True:
            began = time.process_time()
            await self.scan(retry_failed=has_changed)
            interval = _SCAN_INTERVAL
            if not has_changed:
                affordable = (time.process_time() - began) / _UPKEEP_SHARE
                interval = min(_LONGEST_SCAN_INTERVAL, max(_SCAN_INTERVAL, affordable))
            # A file may build its DAGs from something that cannot be watched, such as a database.
            cost = sum(
                min(file.load.duration, 1) for file in self.files.values() if file.load and not file.error
            )
            wanted = self._loader.infra.settings.reload_interval
            if wanted and time.monotonic() - reloaded > wanted * max(1, cost / 30 / _UPKEEP_SHARE):
                reloaded = time.monotonic()
                for file in self.files.values():
                    file.request_load()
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
        for file in self.files.values():
            for load in file.loads():
                load.is_suspect = True
            if file.load is not None and not paths.isdisjoint(file.load.inputs):
                file.check_inputs(force=True)
        is_outdated = any(file.load and file.load.is_outdated for file in self.files.values())
        if is_outdated or any(map(_may_change_listing, paths)):
            self._changed.set()

    def _is_inside(self, path: str) -> bool:
        return path.startswith(f"{self._root}/")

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
        if self._scheduling and file.error and self._logged_errors.get(path) != file.error:
            log_event(logging.ERROR, "import_error", detail=file.error)
        self._logged_errors[path] = file.error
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
            claims = self._claims.get(dag_id)
            if claims:
                if dag_id in self.missing:
                    self.missing.pop(dag_id).cancel()
                owner = claims[self._owner(dag_id)]
                self._catalog.publish(owner.specs[dag_id], owner, since=since)
                continue
            self._claims.pop(dag_id, None)
            self._catalog.withhold(dag_id)
            if file.error and path in self.files:
                self._claimed_by[path] = self._claimed_by[path] | {dag_id}  # it is broken, not gone
            elif self._scheduling:
                self._went_missing(dag_id)

    def _owner(self, dag_id: str) -> str:
        """Return the path of the file that owns a DAG id. Of two, the one that had it before keeps it."""
        claims = self._claims[dag_id]
        known = self._stored_owners.get(dag_id)
        if known and known in claims:
            return known
        return next(iter(claims))

    def _went_missing(self, dag_id: str) -> None:
        """Retire a DAG unless it is back within `MISSING_GRACE`."""
        if dag_id not in self.missing and self._catalog.is_in_use(dag_id):
            self.missing[dag_id] = self._loader.infra.loop.call_later(
                MISSING_GRACE, partial(self._retire, dag_id)
            )

    def _retire(self, dag_id: str) -> None:
        del self.missing[dag_id]
        if any(file.load is None and file.is_loading for file in self.files.values()):
            self._went_missing(dag_id)  # it may have moved to a file that is still loading
        else:
            self._catalog.retire(dag_id)

    def close(self) -> None:
        self._closed.set()
        for timer in self.missing.values():
            timer.cancel()


def _may_change_listing(path: str) -> bool:
    """Say whether a change at this path may add or remove a DAG file."""
    return path.endswith((".py", ".airflowignore")) or not os.path.isfile(path)


def _is_edited(file: DagFile) -> bool:
    path = file.source.path
    return file.load is None or file.load.inputs.get(path) != signature(path)
