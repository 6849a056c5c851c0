"""Commands that delete runs."""

import asyncio

from ..execution.logs import remove_logs
from ..model.records import BackfillState
from ..store import writes
from .commands import Commands, RunRef, command_once

_RUNS_PER_DELETE = 100


class DeleteCommands(Commands):
    @command_once
    async def delete_run(self, run: RunRef) -> None:
        """Stop a run, and delete it with its tasks, XComs and logs. Its interval is not scheduled again."""
        row = self._run(run)
        await self._dag(row.dag_id, current=False)
        await self._delete_runs([row.key])

    @command_once
    async def delete_dag(self, dag_id: str) -> int:
        """Delete a DAG's whole history, and return how many runs that was. If its code remains, it is left paused."""
        runtime, entry = self._runtime, await self._dag(dag_id, current=False)
        driver = runtime.driver
        runtime.catalog.set_paused(entry, True)
        for backfill in [each for each in runtime.backfills.active.values() if each.entry is entry]:
            runtime.backfills.set_state(backfill, BackfillState.CANCELLED)
        deleted = 0
        await driver.committed()
        while keys := await runtime.shop.threads.run(driver.history.run_keys, dag_id):
            await self._delete_runs(keys)
            deleted += len(keys)
        runtime.catalog.reset(entry)
        await driver.committed()
        return deleted

    async def _delete_runs(self, keys: list[int]) -> None:
        runtime = self._runtime
        driver = runtime.driver
        for first in range(0, len(keys), _RUNS_PER_DELETE):
            chunk = keys[first : first + _RUNS_PER_DELETE]
            # A row that is still on its way to the store would bring the run back.
            while any(key in driver.core.runs or driver.is_dirty(key) for key in chunk):
                for active in [driver.core.runs[key] for key in chunk if key in driver.core.runs]:
                    driver.core.drop(active, driver.clock.wall())
                await driver.committed()
            await self._delete_rows(chunk)
        runtime.past.ask_again()
        doomed = set(keys)
        await driver.until(
            lambda: not any(each.run.row.key in doomed for each in runtime.attempts.live.values())
        )
        await runtime.shop.threads.run(remove_logs, driver.settings.home, keys)

    async def _delete_rows(self, keys: list[int]) -> None:
        """For runs that only the store has."""
        driver, last = self._runtime.driver, self._runtime.planner.take_key()
        driver.write(writes.DeleteRuns(keys), writes.SaveLastRunKey(last))
        driver.deleting.update(keys)
        deleted = driver.committed()
        deleted.add_done_callback(lambda _: driver.deleting.difference_update(keys))
        await asyncio.shield(deleted)  # a caller that goes away does not make it any less under way
