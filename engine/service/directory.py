"""Commands that list the DAGs and their files as the engine has them. None of these scans the folder again."""

import hashlib
import os
import time
import tokenize
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..model.errors import AirflowNotFoundException, TideloopError, describe, storable
from ..model.instants import Micros, span
from ..model.query import Query, select
from ..model.records import Slot
from ..model.results import FoundRun
from ..model.specs import DagSpec
from ..model.states import RunState
from ..runtime.catalog import Entry
from ..store import summaries
from .commands import Commands, command
from .search import Page

_BY_LAST_RUN = {"last_run_state", "last_run_start_date", "outcome"}


class DagCard(Struct, frozen=True):
    spec: DagSpec
    """In a list, it comes without its tasks and its docs."""
    task_count: int
    has_task_limits: bool
    is_paused: bool
    is_loaded: bool
    relative_fileloc: str
    error: str | None
    next_slot: Slot | None
    active_runs: int
    loaded_at: Micros | None
    load_seconds: float | None


class BrokenFile(Struct, frozen=True):
    path: str
    relative_path: str
    error: str
    at: Micros


class Census(Struct, frozen=True):
    total: int
    paused: int
    running: int
    failing: int
    """Those whose last finished run failed."""
    tags: dict[str, int]


def file_token(path: str) -> str:
    return hashlib.blake2b(os.fsencode(path), digest_size=12).hexdigest()


class DirectoryCommands(Commands):
    @command
    async def search_dags(self, query: Query, when_paused: bool = True) -> Page[DagCard]:
        """Without `when_paused`, the next run of a paused DAG is not worked out."""
        entries, errors = await self._entries(), self._file_errors()
        used = {each[0] for each in query.where} | {name for name, _ in query.order}
        last = await self._read(summaries.last_runs, list(entries)) if used & _BY_LAST_RUN else {}
        fields: dict[str, Callable[[Entry], Any]] = {
            "dag_id": lambda entry: entry.dag.spec.dag_id,
            "dag_display_name": lambda entry: entry.dag.spec.display_name or entry.dag.spec.dag_id,
            "timetable_type": lambda entry: entry.dag.spec.schedule.timetable,
            "has_asset_schedule": lambda entry: entry.dag.spec.schedule.assets is not None,
            "text": lambda entry: (
                entry.dag.spec.dag_id,
                entry.dag.spec.display_name,
                *entry.dag.spec.owners,
            ),
            "tags": lambda entry: entry.dag.spec.tags,
            "owners": lambda entry: entry.dag.spec.owners,
            "paused": lambda entry: entry.is_paused,
            "running": lambda entry: bool(entry.dag.running),
            "stale": lambda entry: not entry.dag.loaded,
            "gone": lambda entry: _is_gone(entry, errors),
            "has_import_errors": lambda entry: entry.dag.spec.fileloc in errors,
            "next_dagrun": lambda entry: entry.plan.slot and entry.plan.slot.run_after,
            "last_run_state": lambda entry: last[entry.dag.spec.dag_id][0],
            "last_run_start_date": lambda entry: last[entry.dag.spec.dag_id][1],
            "outcome": lambda entry: last[entry.dag.spec.dag_id][2],
        }
        page, total = select((entry for _, entry in sorted(entries.items())), query, fields)
        return Page([await self._card(entry, errors, False, when_paused) for entry in page], total)

    @command
    async def dag_card(self, dag_id: str, whole: bool = False) -> DagCard:
        """It is also given for a DAG whose file is broken or gone."""
        await self._entries()
        return await self._card(await self._dag(dag_id, current=False), self._file_errors(), whole, True)

    @command
    async def census(self) -> Census:
        entries, errors = await self._entries(), self._file_errors()
        shown = {name: entry for name, entry in entries.items() if not _is_gone(entry, errors)}
        last = await self._read(summaries.last_runs, list(shown))
        return Census(
            total=len(shown),
            paused=sum(entry.is_paused for entry in shown.values()),
            running=sum(bool(entry.dag.running) for entry in shown.values()),
            failing=sum(outcome == RunState.FAILED for _, _, outcome in last.values()),
            tags=Counter(tag for entry in shown.values() for tag in entry.dag.spec.tags),
        )

    @command
    async def recent_runs(self, dag_ids: Sequence[str], count: int) -> list[FoundRun]:
        """The latest runs of each of these DAGs, oldest first, without their conf."""
        return await self._read(summaries.recent_runs, dag_ids, count)

    @command
    async def run_counts(self, dag_ids: Sequence[str]) -> list[tuple[str, str, dict[RunState, int]]]:
        """Ids, display names and counts: of all DAGs, if none is named. Unknown ones are left out."""
        known = await self._entries()
        counts = await self._read(summaries.run_counts, sorted(known.keys() & (dag_ids or known)))
        return [(name, known[name].dag.spec.display_name or name, each) for name, each in counts.items()]

    @command
    async def broken_files(self) -> list[BrokenFile]:
        await self._entries()
        now = self._runtime.driver.clock.wall()
        return [
            BrokenFile(storable(path), self._relative(path), error, self._last_load(path)[0] or now)
            for path, error in sorted(self._file_errors().items())
        ]

    @command
    async def dag_source(self, dag_id: str) -> str:
        path = (await self._dag(dag_id, current=False)).dag.spec.fileloc

        def read() -> str:
            with tokenize.open(path) as file:
                return file.read()

        try:
            return await self._runtime.shop.threads.run(read)
        except (OSError, SyntaxError, ValueError) as error:
            raise AirflowNotFoundException(
                f"The file of the DAG {dag_id!r} cannot be read. {describe(error)}"
            ) from None

    @command
    async def reload_file(self, token: str) -> None:
        """Load the file that has this `file_token` again, changed or not."""
        folder = self._runtime.folder
        for path, file in folder.files.items() if folder else ():
            if file_token(path) == token:
                file.outdate()
                await file.refresh()
                return
        raise AirflowNotFoundException(f"No file of the DAG folder has the file_token {token!r:.80}.")

    async def _entries(self) -> dict[str, Entry]:
        runtime = self._runtime
        if runtime.folder is not None and not runtime.folder.is_scanned:
            await self._load_folder()
        return dict(runtime.catalog.entries)

    def _relative(self, path: str) -> str:
        folder = self._runtime.folder
        is_inside = folder and path.startswith(f"{folder.path}/")
        return storable(path[len(folder.path) + 1 :] if folder and is_inside else os.path.basename(path))

    def _last_load(self, path: str) -> tuple[Micros | None, float | None]:
        runtime = self._runtime
        file = runtime.folder and runtime.folder.files.get(path)
        if file is None or file.load is None:
            return None, None
        return runtime.driver.clock.wall() - span(time.monotonic() - file.load.started), file.load.duration

    async def _card(self, entry: Entry, errors: dict[str, str], whole: bool, when_paused: bool) -> DagCard:
        dag, spec, is_paused = entry.dag, entry.dag.spec, entry.is_paused
        slot = entry.plan.slot if entry.plan.is_known else None
        # A user's own timetable is not asked, since it may take any time.
        if not entry.plan.is_known and spec.schedule.timetable is not None and (when_paused or not is_paused):
            with suppress(TideloopError):
                slot = next(iter(await self._runtime.planner.upcoming(entry, 1)), None)
        return DagCard(
            spec
            if whole
            else replace(spec, tasks=(), groups={}, labels=(), windows={}, markers={}, doc_md=None),
            len(spec.tasks),
            any(task.max_per_dag or task.max_per_run for task in spec.tasks),
            is_paused,
            dag.loaded,
            self._relative(spec.fileloc),
            errors.get(spec.fileloc),
            slot,
            len(dag.running),
            *self._last_load(spec.fileloc),
        )


def _is_gone(entry: Entry, errors: dict[str, str]) -> bool:
    return not entry.dag.loaded and entry.dag.spec.fileloc not in errors
