"""The DAG folder: finding its files, following their changes, and settling which file owns a DAG id."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from functools import partial

from ..executors.process.frames import Source
from ..loading.dagbag import duplicate_dag
from ..loading.discovery import Finder, signature
from ..model.engine_log import note
from ..model.errors import describe
from ..runtime.catalog import Catalog
from ..runtime.load_handlers import SecretId
from .file import DagFile, Loader
from .watching import watch_folder

MISSING_GRACE = 3.0
"""Seconds for which a DAG may be missing, as it is during a deploy, before its runs are ended."""
_SCAN_INTERVAL = 5.0
_FEW = 16
_UPKEEP_SHARE = 1 / 1000
"""Scans and reloads that nothing asked for are spaced out to take about this much of a core."""


class Folder:
    def __init__(self, path: str, loader: Loader, catalog: Catalog, scheduling: bool) -> None:
        self.path = path
        self.files: dict[str, DagFile] = {}
        self.missing: dict[str, asyncio.TimerHandle] = {}
        self.is_scanned = False
        self._loader, self._catalog, self._scheduling = loader, catalog, scheduling
        self._driver, settings = loader.driver, loader.shop.settings
        self._root = os.path.dirname(path) if os.path.isfile(path) else path
        self._importable = settings.import_folders(self._root)
        self._finder = Finder(path, settings)
        self._stored_owners = self._driver.history.dag_files()
        self._claims: dict[str, dict[str, DagFile]] = {}
        self._claimed_by: dict[str, set[str]] = {}
        self._logged_errors: dict[str, str | None] = {}
        self._found_after: dict[str, int] = {}
        self._scanning = asyncio.Lock()
        self._changed, self._closed = asyncio.Event(), asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return not self.is_scanned or self._changed.is_set() or self._scanning.locked() or bool(self.missing)

    def errors(self) -> dict[str, str]:
        found = {path: [file.error] for path, file in self.files.items() if file.error}
        for dag_id, claims in self._claims.items():
            for path in claims.keys() - {owner := self._owner(dag_id)}:
                found.setdefault(path, []).append(duplicate_dag(dag_id, path, owner))
        return {path: "\n".join(messages) for path, messages in found.items()}

    async def scan(self, retry_failed: bool = False) -> list[DagFile]:
        """Start loading every file that is new or has changed, and return those files."""
        async with self._scanning:
            found = await self._loader.shop.threads.run(self._finder.find_all)
            for path in self.files.keys() - set(found):
                gone = self.files.pop(path)
                gone.retire()
                self._reclaim(gone, set())
            due = [
                file
                for file in map(self._file, found)
                if not file.check_inputs(True) or (retry_failed and file.error)
            ]
            # Someone is waiting to see an edit, though a shared module may have outdated every other file too.
            edited = {file for file in due if _is_edited(file)}
            for file in due:
                file.request_load(is_urgent=len(edited) <= _FEW and file in edited)
            if not self.is_scanned:
                for dag_id, path in self._stored_owners.items():
                    if self._scheduling and path.startswith(f"{self._root}/") and not os.path.exists(path):
                        self._went_missing(dag_id)
            self.is_scanned = True
        self._driver.wake()
        return due

    async def load_file_of(self, dag_id: str) -> None:
        """Bring the file that last had this DAG up to date, and no other."""
        entry = self._catalog.entries.get(dag_id)
        path = entry.file.source.path if entry and entry.file else self._stored_owners.get(dag_id, "")
        if (
            path.startswith(f"{self._root}/")
            and os.path.isfile(path)
            and not (file := self._file(path)).check_inputs(True)
        ):
            await file.refresh()

    def secret_changed(self, secret: SecretId) -> None:
        for file in self.files.values():
            if any(secret in load.secrets for load in file.loads()):
                file.outdate()
                self._changed.set()

    async def follow(self) -> None:
        """Keep up with the folder. Scanning is the truth; the watcher only says when to look early."""
        self._loader.spawn(self._watch(self._root))
        if os.path.isdir(plugins := self._importable[1]) and not plugins.startswith(f"{self._root}/"):
            self._loader.spawn(self._watch(plugins))
        reloaded = time.monotonic()
        has_changed = False
        while True:
            began = time.process_time()
            await self.scan(retry_failed=has_changed)
            interval = (
                _SCAN_INTERVAL
                if has_changed
                else min(30, max(_SCAN_INTERVAL, (time.process_time() - began) / _UPKEEP_SHARE))
            )
            # A file may build its DAGs from something that cannot be watched, such as a database.
            cost = sum(
                min(file.load.duration, 1) for file in self.files.values() if file.load and not file.error
            )
            wanted = self._loader.shop.settings.reload_interval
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
            await watch_folder(root, self._loader.shop.settings.home, self._on_changes, self._closed)
        except* (OSError, RuntimeError, UnicodeError) as errors:
            note(
                logging.WARNING,
                "watch_failed",
                folder=root,
                detail=f"{describe(errors.exceptions[0])}. Edits show within seconds instead.",
            )

    def _on_changes(self, paths: set[str]) -> None:
        for file in self.files.values():
            for load in file.loads():
                load.is_suspect = True
            if file.load is not None and not paths.isdisjoint(file.load.inputs):
                file.check_inputs(True)
        if any(path.endswith((".py", ".airflowignore")) or not os.path.isfile(path) for path in paths) or any(
            file.load and file.load.is_outdated for file in self.files.values()
        ):
            self._changed.set()

    def _file(self, path: str) -> DagFile:
        if path not in self.files:
            self.files[path] = DagFile(self._loader, Source(path, self._importable), self._on_loaded)
            # A producer may finish before its consumer's file, which was found with it, has loaded.
            self._found_after[path] = self._driver.assets.newest
        return self.files[path]

    def _on_loaded(self, file: DagFile) -> None:
        path = file.source.path
        if self.files.get(path) is not file:
            return
        if self._scheduling and file.error and self._logged_errors.get(path) != file.error:
            note(logging.ERROR, "import_error", detail=file.error)
        self._logged_errors[path] = file.error
        self._reclaim(file, set(file.specs))
        # It may have changed again while it was loading. A machine that is out of processes gets until the next scan.
        if not (file.is_stranded or file.check_inputs(True)):
            self._changed.set()

    def _reclaim(self, file: DagFile, dag_ids: set[str]) -> None:
        path = file.source.path
        before, since = self._claimed_by.get(path), self._found_after.pop(path, None)
        if before is None:
            before = {dag_id for dag_id, owner in self._stored_owners.items() if owner == path}
        self._claimed_by[path] = dag_ids
        for dag_id in before - dag_ids:
            self._claims.get(dag_id, {}).pop(path, None)
        for dag_id in dag_ids:
            self._claims.setdefault(dag_id, {})[path] = file
        for dag_id in sorted(before | dag_ids):
            if claims := self._claims.get(dag_id):
                if (timer := self.missing.pop(dag_id, None)) is not None:
                    timer.cancel()
                owner = claims[self._owner(dag_id)]
                self._catalog.publish(owner.specs[dag_id], owner, since=since)
                continue
            self._claims.pop(dag_id, None)
            if (entry := self._catalog.entries.get(dag_id)) is not None:
                self._catalog.withhold(entry)
            if file.error and path in self.files:
                self._claimed_by[path] = self._claimed_by[path] | {dag_id}  # it is broken, not gone
            elif self._scheduling:
                self._went_missing(dag_id)

    def _owner(self, dag_id: str) -> str:
        """Of two files that use one DAG id, the one that had it before keeps it."""
        claims = self._claims[dag_id]
        return known if (known := self._stored_owners.get(dag_id)) in claims and known else next(iter(claims))

    def _went_missing(self, dag_id: str) -> None:
        if dag_id not in self.missing and (
            dag_id in self._catalog.entries or self._driver.history.active_runs(dag_id)
        ):
            self.missing[dag_id] = self._loader.shop.loop.call_later(
                MISSING_GRACE, partial(self._retire, dag_id)
            )

    def _retire(self, dag_id: str) -> None:
        del self.missing[dag_id]
        if any(file.load is None and file.is_loading for file in self.files.values()):
            self._went_missing(dag_id)  # it may have moved to a file that is still loading
        elif (entry := self._catalog.find(dag_id)) is not None:
            self._catalog.retire(entry)

    def close(self) -> None:
        self._closed.set()
        for timer in self.missing.values():
            timer.cancel()


def _is_edited(file: DagFile) -> bool:
    path = file.source.path
    return file.load is None or file.load.inputs.get(path) != signature(path)
