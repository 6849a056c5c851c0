"""Commands that take in the history of another scheduler.

Runs come a page at a time, in three steps. `offer_runs` says which are wanted and gives them keys; `stage_rows`
stores their tasks and XComs in small commits; `adopt_runs` stores the runs themselves. Nothing shows until that
last commit, and the next offer deletes whatever an import that was cut off had staged.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..model.assets import EventRow
from ..model.errors import AirflowBadRequest
from ..model.imported_history import TAKEN, AssetQueue, DagPast, Note, Offer, Verdict
from ..model.specs import DagSpec
from ..runtime import imported_runs, pools
from ..runtime.load_handlers import check_name
from ..store import writes
from .commands import Service, command, command_once

POOL = "pool"
PAUSE_FLAG = "pause flag"
_STAGED = "staged_runs"
_IMPORTED = "imported"
"""The vault's kind for each setting's value as the last import left it."""


class ImportService(Service):
    @command
    async def adopt_settings(
        self, kind: str, entries: Mapping[str, Any], overwrite: bool, dry_run: bool
    ) -> dict[str, Verdict]:
        """Import Variables, connections, pools or pause flags. Without `overwrite`, what was set here stays."""
        driver = self._runtime.driver
        verdicts: dict[str, Verdict] = {}
        own = self._settings_of(kind, [check_name(kind, name) for name in entries])
        for name, entry in entries.items():
            before = driver.vault.get(_IMPORTED, f"{kind} {name}")
            if own.get(name) == entry:
                verdicts[name] = Verdict.UNCHANGED
            elif overwrite or own.get(name) == before:
                verdicts[name] = Verdict.ADDED if own.get(name) is None else Verdict.UPDATED
            else:
                verdicts[name] = Verdict.KEPT
            if verdicts[name] in TAKEN and not dry_run:
                self._set(kind, name, entry)
            if verdicts[name] is not Verdict.KEPT and before != entry and not dry_run:
                driver.write(driver.vault.put(_IMPORTED, f"{kind} {name}", entry))
        await driver.committed()
        return verdicts

    def _settings_of(self, kind: str, names: list[str]) -> dict[str, Any]:
        runtime = self._runtime
        if kind == POOL:
            return {
                name: {"slots": pool.slots, "description": pool.description}
                for name, pool in runtime.driver.history.pools().items()
            }
        if kind == PAUSE_FLAG:
            flags = {name: entry.pause_choice for name in names if (entry := runtime.catalog.find(name))}
            return {name: {"is_paused": flag} for name, flag in flags.items() if flag is not None}
        return {name: runtime.driver.vault.get(kind, name) for name in names}

    def _set(self, kind: str, name: str, entry: dict[str, Any]) -> None:
        runtime = self._runtime
        if kind == POOL:
            rate = pools.rate_of(runtime.driver, name)
            pools.set_pool(runtime.driver, name, entry["slots"], entry["description"], rate)
        elif kind == PAUSE_FLAG:
            runtime.catalog.set_paused(runtime.catalog.entries[name], entry["is_paused"])
        else:
            runtime.secrets.put(kind, name, entry)

    @command
    async def adopt_dags(self, encoded: str) -> None:
        """Move each schedule on to where Airflow's stands, unless it is further already."""
        runtime = self._runtime
        dags = msgspec.json.decode(encoded, type=list[DagPast])
        for dag in dags:
            if (
                runtime.catalog.find(dag.dag_id) is None
            ):  # An empty spec holds its place until its file loads.
                runtime.driver.write(writes.SaveSpec(DagSpec(dag_id=dag.dag_id, fileloc=dag.fileloc)))
        await runtime.driver.committed()
        imported_runs.advance_schedules(runtime, dags)
        await runtime.driver.committed()

    @command_once
    async def offer_runs(self, encoded: str, dry_run: bool) -> list[tuple[Verdict, int]]:
        """Say what would become of each run, and give each that is wanted the key under which to stage its rows."""
        runtime = self._runtime
        await runtime.driver.committed()
        answers: list[tuple[Verdict, int]] = []
        for offer in msgspec.json.decode(encoded, type=list[Offer]):
            verdict, _ = imported_runs.judge(runtime, offer)
            key = runtime.planner.take_key() if verdict in TAKEN and not dry_run else 0
            answers.append((verdict, key))
        staged = [key for _, key in answers if key]
        abandoned = self._staged()
        if not dry_run and (staged or abandoned):
            await self._backend.write(
                writes.DeleteRuns(abandoned),
                writes.SaveMeta(_STAGED, msgspec.json.encode(staged).decode()),
                writes.SaveLastRunKey(runtime.planner.take_key()),
            )
        return answers

    @command_once
    async def stage_rows(self, encoded: str) -> None:
        """Store tasks, past tries and XComs of the runs that were just offered."""
        rows = msgspec.json.decode(encoded, type=writes.SaveRows)
        self._require_staged({row.run for row in (*rows.tasks, *rows.past_tries)})
        self._require_staged({run for run, *_ in rows.xcoms})
        await self._backend.write(
            writes.SaveRows(tasks=rows.tasks, past_tries=rows.past_tries, xcoms=rows.xcoms)
        )

    @command_once
    async def adopt_runs(self, encoded: str) -> list[Verdict]:
        """Store the runs whose rows are staged. Each is judged again, since the engine has gone on scheduling."""
        offers = msgspec.json.decode(encoded, type=list[Offer])
        self._require_staged({offer.run.key for offer in offers})
        verdicts = imported_runs.take_in(self._runtime, offers)
        await self._backend.write(writes.SaveMeta(_STAGED, "[]"))
        return verdicts

    @command
    async def imported_run_keys(self, names: list[tuple[str, str]]) -> list[int | None]:
        """Find the key of each run, by its DAG and id. One that is the home's own, or is not here, has none."""
        history = self._runtime.driver.history
        rows = [history.run(*name) for name in names]
        return [row.key if row and history.imported_digest(row.key) else None for row in rows]

    @command
    async def adopt_notes(self, encoded: str, overwrite: bool, dry_run: bool) -> list[Verdict]:
        """Import notes. Without `overwrite`, one that differs here stays."""
        driver = self._runtime.driver
        verdicts: list[Verdict] = []
        for note in msgspec.json.decode(encoded, type=list[Note]):
            run = driver.history.run(note.dag_id, note.run_id)
            own = run and driver.history.task_note(run.key, note.task_id, note.map_index)
            if own is None or own == note.text:
                verdicts.append(Verdict.ADDED if own is None else Verdict.UNCHANGED)
            else:
                verdicts.append(Verdict.UPDATED if overwrite else Verdict.KEPT)
            if run is not None and verdicts[-1] in TAKEN and not dry_run:
                driver.write(writes.SaveNote(run.key, note.task_id, note.map_index, note.text))
        await driver.committed()
        return verdicts

    @command
    async def adopt_asset_events(self, encoded: str, dry_run: bool) -> int:
        """Import the events that are not here yet, and return how many those are. They start no run."""
        driver = self._runtime.driver
        rows = msgspec.json.decode(encoded, type=list[EventRow])
        while not driver.assets.is_committed:
            await driver.committed()
        times = [row.at for row in rows]
        known = driver.assets.events.between(min(times), max(times))
        new = [row for row in rows if (row.at, row.uri, row.run_id, row.task_id, row.map_index) not in known]
        if new and not dry_run:
            driver.assets.add_past(new)
            await driver.committed()
        return len(new)

    @command
    async def adopt_asset_queues(self, encoded: str) -> None:
        """Have each DAG wait for the same assets as in Airflow, if that has changed since the last import."""
        driver = self._runtime.driver
        for queue in msgspec.json.decode(encoded, type=list[AssetQueue]):
            name = f"asset queue {queue.dag_id}"
            state = {"terms": queue.terms, "last_run_at": queue.last_run_at}
            entry = self._runtime.catalog.find(queue.dag_id)
            if entry is not None and driver.vault.get(_IMPORTED, name) != state:
                driver.write(driver.vault.put(_IMPORTED, name, state))
                driver.assets.set_heard(queue.dag_id, queue.terms, queue.last_run_at)
                driver.replan(entry.dag)
        await driver.committed()

    def _staged(self) -> list[int]:
        return msgspec.json.decode(self._runtime.driver.history.meta(_STAGED) or "[]", type=list[int])

    def _require_staged(self, keys: set[int]) -> None:
        if not keys.issubset(self._staged()):
            raise AirflowBadRequest("Another import into this home has begun. Run this one again after it.")
