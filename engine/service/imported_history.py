"""Commands that take in the history of another scheduler.

Runs come a page at a time, in three steps. `offer_runs` says which are wanted and gives them keys; `stage_rows`
stores their tasks and XComs in small commits; `adopt_runs` stores the runs themselves. Nothing shows until that
last commit, and the next offer deletes whatever an import that was cut off had staged.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..model.errors import AirflowBadRequest
from ..model.imported_history import TAKEN, DagPast, Offer, Verdict, digest
from ..model.records import CursorRow, RunRow
from ..model.specs import DagSpec
from ..model.states import RUN_ENDED, RunState
from ..runtime import edits as repairs
from ..runtime.load_handlers import check_name
from ..store import writes
from .commands import Commands, command, command_once

POOL, PAUSE_FLAG = "pool", "pause flag"
_STAGED = "staged_runs"
_IMPORTED = "imported"
"""The vault's kind for each setting's value as the last import left it."""


class AdoptionCommands(Commands):
    @command
    async def adopt_settings(
        self, kind: str, entries: Mapping[str, Any], overwrite: bool, dry_run: bool
    ) -> dict[str, Verdict]:
        """Variables, connections, pools or pause flags. Without `overwrite`, what was set in this home stays."""
        driver, verdicts = self._runtime.driver, dict[str, Verdict]()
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
                name: {"slots": slots, "description": text}
                for name, slots, text in runtime.driver.history.pools()
            }
        if kind == PAUSE_FLAG:
            flags = {name: entry.pause_choice for name in names if (entry := runtime.catalog.find(name))}
            return {name: {"is_paused": flag} for name, flag in flags.items() if flag is not None}
        return {name: runtime.driver.vault.get(kind, name) for name in names}

    def _set(self, kind: str, name: str, entry: dict[str, Any]) -> None:
        runtime = self._runtime
        if kind == POOL:
            runtime.driver.core.set_pool(name, entry["slots"])
            runtime.driver.write(writes.SavePool(name, **entry))
        elif kind == PAUSE_FLAG:
            runtime.catalog.set_paused(runtime.catalog.entries[name], entry["is_paused"])
        else:
            runtime.secrets.put(kind, name, entry)

    @command
    async def adopt_dags(self, encoded: str) -> None:
        """Move each schedule on to where Airflow's stands, unless it is further already."""
        catalog, driver = self._runtime.catalog, self._runtime.driver
        dags = msgspec.json.decode(encoded, type=list[DagPast])
        for dag in dags:
            if catalog.find(dag.dag_id) is None:  # an empty spec holds its place until its file loads
                driver.write(writes.SaveSpec(DagSpec(dag_id=dag.dag_id, fileloc=dag.fileloc)))
        await driver.committed()
        moved = list[CursorRow]()
        for dag in dags:
            entry = catalog.find(dag.dag_id)
            if entry and dag.cursor and (entry.plan.cursor is None or entry.plan.cursor < dag.cursor):
                entry.plan.cursor = dag.cursor
                entry.plan.forget()
                driver.core.check_room(entry.dag)
                moved.append((dag.dag_id, *dag.cursor))
        if moved:
            await self._write(writes.SaveRows(cursors=moved))

    @command_once
    async def offer_runs(self, encoded: str, dry_run: bool) -> list[tuple[Verdict, int]]:
        """What would become of each run, and the key under which to stage its rows."""
        driver, planner = self._runtime.driver, self._runtime.planner
        await driver.committed()
        verdicts = [self._judge(offer)[0] for offer in msgspec.json.decode(encoded, type=list[Offer])]
        keys = [planner.take_key() if verdict in TAKEN and not dry_run else 0 for verdict in verdicts]
        staged, abandoned = [key for key in keys if key], self._staged()
        if not dry_run and (staged or abandoned):
            driver.write(
                writes.DeleteRuns(abandoned),
                writes.SaveMeta(_STAGED, msgspec.json.encode(staged).decode()),
                writes.SaveLastRunKey(planner.take_key()),
            )
            await driver.committed()
        return list(zip(verdicts, keys, strict=True))

    @command_once
    async def stage_rows(self, encoded: str) -> None:
        rows = msgspec.json.decode(encoded, type=writes.SaveRows)
        self._require_staged(
            {*(row.run for row in (*rows.tasks, *rows.past_tries)), *(row[0] for row in rows.xcoms)}
        )
        await self._write(writes.SaveRows(tasks=rows.tasks, past_tries=rows.past_tries, xcoms=rows.xcoms))

    @command_once
    async def adopt_runs(self, encoded: str) -> list[Verdict]:
        """Each is judged again, since the engine has gone on scheduling."""
        runtime, offers = self._runtime, msgspec.json.decode(encoded, type=list[Offer])
        driver, core = runtime.driver, runtime.driver.core
        self._require_staged({offer.run.key for offer in offers})
        verdicts, taken, doomed = list[Verdict](), list[Offer](), list[int]()
        for offer in offers:
            (verdict, old), row = self._judge(offer), offer.run
            entry = runtime.catalog.find(row.dag_id)
            verdicts.append(verdict if entry else Verdict.KEPT)
            if entry is None or verdict not in TAKEN:
                doomed.append(row.key)
                continue
            taken.append(offer)
            if old is not None:
                doomed.append(old.key)
                core.discard_queued(old.key)
            runtime.planner.claim(entry.plan, row)
            if row.state not in RUN_ENDED:
                core.restore_run(row, driver.history.tasks(row.key))
        driver.write(
            writes.DeleteRuns(doomed),
            writes.SaveRows(runs=[offer.run for offer in taken]),
            writes.SaveImportedDigests({offer.run.key: offer.digest for offer in taken}),
            writes.SaveMeta(_STAGED, "[]"),
        )
        driver.deleting.update(doomed)

        def settle(_: object) -> None:
            driver.deleting.difference_update(doomed)
            runtime.past.ask_again()

        # A caller that is killed cancels the command, and what follows the commit must happen all the same.
        driver.committed().add_done_callback(settle)
        await driver.committed()
        return verdicts

    def _judge(self, offer: Offer) -> tuple[Verdict, RunRow | None]:
        """The verdict, and the run that the home has under that id."""
        driver, planner, row = self._runtime.driver, self._runtime.planner, offer.run
        date = row.logical_date
        if (old := driver.history.run(row.dag_id, row.run_id)) is None:
            is_taken = planner.is_uncommitted(row.dag_id, row.run_id) or (
                date is not None and planner.is_taken(row.dag_id, date)
            )
            return Verdict.KEPT if is_taken else Verdict.ADDED, None
        if (imported := driver.history.imported_digest(old.key)) == offer.digest:
            return Verdict.UNCHANGED, old
        active = driver.core.runs.get(old.key)
        is_untouched = (
            imported is not None
            and old.logical_date == date
            and not driver.is_dirty(old.key)
            and (active is None or (active.row.state is RunState.QUEUED and active.backfill is None))
            and digest(old, repairs.current_rows(driver, old.key)) == imported
        )
        return Verdict.UPDATED if is_untouched else Verdict.KEPT, old

    def _staged(self) -> list[int]:
        return msgspec.json.decode(self._runtime.driver.history.note(_STAGED) or "[]", type=list[int])

    def _require_staged(self, keys: set[int]) -> None:
        if not keys.issubset(self._staged()):
            raise AirflowBadRequest("Another import into this home has begun. Run this one again after it.")
