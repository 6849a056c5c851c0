"""Commands that delete runs."""

from ..model.records import BackfillState
from ..model.states import RunType
from ..runtime import deletions
from ..store.logs import Logs
from .commands import Service, command_once
from .lookup import RunRef

_RUNS_PER_DELETE = 100


class DeleteService(Service):
    @command_once
    async def delete_run(self, run: RunRef) -> None:
        """Stop a run, and delete it with its tasks, XComs and logs.

        The interval of a scheduled or a backfill run is not scheduled again. A manual run's date is free again.
        """
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        await self.delete_runs([row.key], keeps_dates=row.run_type is RunType.BACKFILL_JOB)

    @command_once
    async def delete_dag(self, dag_id: str) -> int:
        """Delete a DAG's whole history, and return how many runs that was.

        If its code remains, it is left paused. A DAG object starts as a new one when it is next given to an engine.
        """
        runtime = self._runtime
        entry = await self._find.dag(dag_id, current=False)
        driver = runtime.driver
        runtime.catalog.set_paused(entry, True)
        for backfill in [each for each in runtime.backfills.active.values() if each.entry is entry]:
            runtime.backfills.set_state(backfill, BackfillState.CANCELLED)
        deleted = 0
        await self._backend.commit()
        while keys := await runtime.infra.threads.run(driver.history.run_keys, dag_id):
            await self.delete_runs(keys)
            deleted += len(keys)
        runtime.catalog.reset(entry, stays_paused=entry.given is None and runtime.folder is not None)
        await driver.committed()
        return deleted

    async def delete_runs(self, keys: list[int], keeps_dates: bool = False) -> None:
        """Stop the runs with these keys, and delete them and then their logs."""
        runtime = self._runtime
        for first in range(0, len(keys), _RUNS_PER_DELETE):
            chunk = keys[first : first + _RUNS_PER_DELETE]
            async with deletions.remove_runs(runtime, chunk, self._backend.audit) as removal:
                removal.delete(keeps_dates=keeps_dates)
            await runtime.driver.committed()
        runtime.past.ask_again()
        await deletions.wait_for_attempts(runtime, keys)
        await runtime.infra.threads.run(Logs(self._backend.settings.home).remove, keys)
