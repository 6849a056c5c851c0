"""Listing the DAGs and their files as the engine has them. Nothing here scans the folder again."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..dagfiles.sources import read_source
from ..model.access import Rights, rights_of
from ..model.errors import AirflowNotFoundException, TideloopError, describe, storable
from ..model.instants import Micros, span
from ..model.query import select
from ..model.query_fields import DagField, DagQuery
from ..model.records import RunRow, Slot
from ..model.results import Page
from ..model.states import RunState
from ..model.summaries import BrokenFile, Census, DagCard, LastRun, file_token
from ..runtime.catalog import Entry
from ..runtime.known_secrets import shown_spec
from ..store import summaries
from .commands import Service, command

_BY_LAST_RUN: set[DagField] = {"last_run_state", "last_run_start_date", "failing"}


class DirectoryService(Service):
    @command
    async def search_dags(self, query: DagQuery, when_paused: bool = True) -> Page[DagCard]:
        """Find a page of DAGs. Without `when_paused`, the next run of a paused one is not worked out."""
        entries = await self._entries()
        errors = self._find.file_errors()
        used = {field for field, _, _ in query.where} | {field for field, _ in query.order}
        last_runs: dict[str, LastRun] = {}
        if used & _BY_LAST_RUN:
            last_runs = await self._backend.read(summaries.last_runs, list(entries))
        by_id = [entries[dag_id] for dag_id in sorted(entries)]
        page, total = select(by_id, query, _field_readers(errors, last_runs, self._next_run_after))
        cards = [await self._card(entry, errors, whole=False, when_paused=when_paused) for entry in page]
        return Page(cards, total)

    @command
    async def dag_card(self, dag_id: str, whole: bool = False) -> DagCard:
        """Describe one DAG, even if its file is broken or gone. Only a `whole` card has its tasks and docs."""
        await self._entries()
        entry = await self._find.dag(dag_id, current=False)
        return await self._card(entry, self._find.file_errors(), whole=whole, when_paused=True)

    @command
    async def rights_of_roles(self, roles: Sequence[str]) -> Rights:
        """Work out what someone with these roles may do, by the DAGs' `access_control` as it is now."""
        return rights_of(roles, {name: entry.dag.spec for name, entry in (await self._entries()).items()})

    @command
    async def census(self, among: Collection[str] | None = None) -> Census:
        """Count the DAGs, or those `among` some, leaving out those that are gone from their files."""
        entries = await self._entries(among)
        errors = self._find.file_errors()
        shown = {name: entry for name, entry in entries.items() if not _is_gone(entry, errors)}
        last_runs = await self._backend.read(summaries.last_runs, list(shown))
        return Census(
            total=len(shown),
            paused=sum(entry.is_paused for entry in shown.values()),
            running=sum(bool(entry.dag.running) for entry in shown.values()),
            failing=sum(last.is_failing for last in last_runs.values()),
            tags=Counter(tag for entry in shown.values() for tag in entry.dag.spec.tags),
        )

    @command
    async def recent_runs(self, dag_ids: Sequence[str], count: int) -> list[RunRow]:
        """Read the latest runs of each of these DAGs, oldest first, without their `conf` and `excluded`.

        They are rows and not views, because a list of DAGs takes hundreds and shows one date of each.
        """
        return await self._backend.read(summaries.recent_runs, dag_ids, count)

    @command
    async def standing_failures(self, dag_ids: Sequence[str]) -> dict[str, RunRow]:
        """Read the run that makes each of these DAGs count as failed, as briefly as `recent_runs` does."""
        return {run.dag_id: run for run in await self._backend.read(summaries.standing_failures, dag_ids)}

    @command
    async def run_counts(
        self, dag_ids: Sequence[str], among: Collection[str] | None = None
    ) -> list[tuple[str, str, dict[RunState, int]]]:
        """List the id, the display name and the runs by state of these DAGs, or of all. Unknown ones are left out."""
        known = await self._entries(among)
        wanted = sorted(known.keys() & (dag_ids or known))
        counts = await self._backend.read(summaries.run_counts, wanted)
        return [(name, known[name].dag.spec.display_name or name, each) for name, each in counts.items()]

    @command
    async def broken_files(self, among: Collection[str] | None = None) -> list[BrokenFile]:
        """List the files that do not load, or those `among` some paths."""
        await self._entries()
        now = self._runtime.driver.clock.wall()
        broken: list[BrokenFile] = []
        for path, error in sorted(self._find.file_errors().items()):
            if among is None or path in among:
                loaded_at, _ = self._last_load(path)
                broken.append(BrokenFile(storable(path), self._relative(path), error, loaded_at or now))
        return broken

    @command
    async def dag_source(self, dag_id: str) -> str:
        """Read the file that defines a DAG, with the secrets that are known masked."""
        entry = await self._find.dag(dag_id, current=False)
        path = entry.dag.spec.fileloc
        masker = self._runtime.driver.masker
        try:
            return await self._runtime.infra.threads.run(lambda: masker.mask(read_source(path)))
        except (OSError, SyntaxError, ValueError) as error:
            raise AirflowNotFoundException(
                f"The file of the DAG {dag_id!r} cannot be read. {describe(error)}"
            ) from None

    @command
    async def reload_file(self, token: str | None) -> None:
        """Load the file that has this `file_token` again, changed or not; or with None, every file."""
        folder = self._runtime.folder
        files = folder.files if folder else {}
        if token is None:
            for file in files.values():
                file.outdate()
            await self._runtime.load_folder()
            return
        for path, file in files.items():
            if file_token(path) == token:
                file.outdate()
                await file.refresh()
                return
        raise AirflowNotFoundException(f"No file of the DAG folder has the file_token {token!r:.80}.")

    async def _entries(self, among: Collection[str] | None = None) -> dict[str, Entry]:
        """Return all the DAGs by id, or those `among` some, once the folder has had its first scan."""
        runtime = self._runtime
        if runtime.folder is not None and not runtime.folder.is_scanned:
            await self._find.load_folder()
        entries = runtime.catalog.entries
        return dict(entries) if among is None else {name: entries[name] for name in among if name in entries}

    def _relative(self, path: str) -> str:
        """Return a file's path within the DAG folder, or just its name if it lies elsewhere."""
        folder = self._runtime.folder
        if folder is not None and path.startswith(f"{folder.path}/"):
            return storable(path.removeprefix(f"{folder.path}/"))
        return storable(os.path.basename(path))

    def _last_load(self, path: str) -> tuple[Micros | None, float | None]:
        """Return when a file was last loaded, and how many seconds that took."""
        runtime = self._runtime
        file = runtime.folder and runtime.folder.files.get(path)
        if file is None or file.load is None:
            return None, None
        age = span(time.monotonic() - file.load.started)
        return runtime.driver.clock.wall() - age, file.load.duration

    async def _next_slot(self, entry: Entry, when_paused: bool) -> Slot | None:
        if entry.plan.is_known:
            return entry.plan.slot
        # A user's own timetable is not asked, since it may take any time.
        if entry.dag.spec.schedule.timetable is not None and (when_paused or not entry.is_paused):
            with suppress(TideloopError):
                return next(iter(await self._runtime.planner.upcoming(entry, 1)), None)
        return None

    def _next_run_after(self, entry: Entry, slot: Slot | None) -> Micros | None:
        """Return when the next run is due: that of this slot, or an earlier one of a stored schedule."""
        times = (slot and slot.run_after, self._runtime.schedules.stored.first_due_at(entry.dag.spec.dag_id))
        return min((each for each in times if each is not None), default=None)

    async def _card(self, entry: Entry, errors: dict[str, str], *, whole: bool, when_paused: bool) -> DagCard:
        slot = await self._next_slot(entry, when_paused)
        next_run_after = self._next_run_after(entry, slot)
        spec = shown = entry.dag.spec
        if not whole:
            shown = replace(spec, tasks=(), groups={}, labels=(), windows={}, markers={}, doc_md=None)
        loaded_at, load_seconds = self._last_load(spec.fileloc)
        return DagCard(
            spec=shown_spec(self._runtime.driver.masker, shown, with_schemas=True),
            task_count=len(spec.tasks),
            has_task_limits=any(task.max_per_dag or task.max_per_run for task in spec.tasks),
            is_paused=entry.is_paused,
            is_loaded=entry.dag.loaded,
            relative_fileloc=self._relative(spec.fileloc),
            error=errors.get(spec.fileloc),
            next_slot=slot if slot and slot.run_after == next_run_after else None,
            next_run_after=next_run_after,
            active_runs=len(entry.dag.running),
            loaded_at=loaded_at,
            load_seconds=load_seconds,
        )


def _field_readers(
    errors: dict[str, str],
    last_runs: dict[str, LastRun],
    next_run_after: Callable[[Entry, Slot | None], Micros | None],
) -> dict[DagField, Callable[[Entry], object]]:
    return {
        "dag_id": lambda entry: entry.dag.spec.dag_id,
        "dag_display_name": lambda entry: entry.dag.spec.display_name or entry.dag.spec.dag_id,
        "timetable_type": lambda entry: entry.dag.spec.schedule.timetable,
        "has_asset_schedule": lambda entry: entry.dag.spec.schedule.assets is not None,
        "text": lambda entry: (entry.dag.spec.dag_id, entry.dag.spec.display_name, *entry.dag.spec.owners),
        "tags": lambda entry: entry.dag.spec.tags,
        "owners": lambda entry: entry.dag.spec.owners,
        "paused": lambda entry: entry.is_paused,
        "running": lambda entry: bool(entry.dag.running),
        "stale": lambda entry: not entry.is_present,
        "gone": lambda entry: _is_gone(entry, errors),
        "has_import_errors": lambda entry: entry.dag.spec.fileloc in errors,
        "next_dagrun": lambda entry: next_run_after(entry, entry.plan.slot),
        "last_run_state": lambda entry: last_runs[entry.dag.spec.dag_id].state,
        "last_run_start_date": lambda entry: last_runs[entry.dag.spec.dag_id].started_at,
        "failing": lambda entry: last_runs[entry.dag.spec.dag_id].is_failing,
    }


def _is_gone(entry: Entry, errors: dict[str, str]) -> bool:
    """Whether a DAG has been taken out of its file, as opposed to being in one that is broken."""
    return not entry.is_present and entry.dag.spec.fileloc not in errors
