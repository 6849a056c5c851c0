"""Commands that start runs, put notes on them and wait for them."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import datetime
from typing import Any

from ..authoring.configuration import verify_settings
from ..core.scheduler import INTERRUPTED_TEST
from ..core.state import Run
from ..model.dates import When, as_datetime
from ..model.errors import AirflowBadRequest, AlreadyExists, EngineStopped, storable
from ..model.instants import Micros, maybe_micros
from ..model.records import RunRow
from ..model.states import RUN_ENDED, TaskState
from ..runtime import reads
from ..runtime.manual_runs import create_run, encode_conf
from ..store import writes
from .backend import Backend
from .commands import Service, command, command_once
from .deleting import DeleteService
from .lookup import RunRef
from .selection import date_range, member
from .views import RunInfo

LONGEST_NOTE = 1000
_LONGEST_BACKLOG = 1 << 16


class RunService(Service):
    def __init__(self, backend: Backend, deleting: DeleteService) -> None:
        super().__init__(backend)
        self._deleting = deleting
        self._waiters: dict[int, list[asyncio.Future[RunRow]]] = {}

    @command_once
    async def trigger(
        self,
        dag_id: str,
        conf: Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        logical_date: When | None = None,
    ) -> RunInfo:
        """Create a manual run. It is durable when this returns."""
        entry = await self._find.dag(dag_id)
        run = await create_run(self._runtime.planner, entry, conf, run_id, self._moment(logical_date))
        await self._backend.commit(dag_id=run.row.dag_id, run_id=run.row.run_id)
        return RunInfo.of(run.row)

    @command_once
    async def trigger_interval(
        self,
        dag_id: str,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: When | None,
        start: When,
        end: When,
    ) -> RunInfo:
        """A trigger that names its own data interval."""
        interval = date_range(start, end, self._backend.settings.default_timezone)
        run = await create_run(
            self._runtime.planner, await self._find.dag(dag_id), conf, run_id, self._moment(logical_date)
        )
        run.row.interval_start, run.row.interval_end = interval
        await self._backend.commit(dag_id=run.row.dag_id, run_id=run.row.run_id)
        return RunInfo.of(run.row)

    @command
    async def set_note(self, run: RunRef, text: str, task_id: str | None = None, map_index: int = -1) -> None:
        """Put a note on a run, or on one of its task instances. An empty one removes it."""
        row = self._find.run(run)
        if len(text) > LONGEST_NOTE:
            raise AirflowBadRequest(
                f"A note takes up to {LONGEST_NOTE:,} characters, and this has {len(text):,}."
            )
        if task_id is not None:
            self._find.task(row, task_id, map_index)
        await self._backend.write(writes.SaveNote(row.key, task_id or "", map_index, storable(text)))

    @command
    async def wait(self, run: RunRef) -> RunInfo:
        """Wait until the run has ended and its callbacks are done, and return it as it then stands."""
        row = self._find.run(run)
        if row.state not in RUN_ENDED or row.owes_callback:
            self._runtime.catalog.find(row.dag_id)
            row = await self._ending(row.key)
        return RunInfo.of(row)

    @command
    async def wait_for_task(self, run: RunRef, task_id: str, state: TaskState) -> None:
        """Wait until the task is in that state, or raise once its run has ended without that."""
        driver, key, state = self._runtime.driver, self._find.run(run).key, member(TaskState, state)
        self._find.require_task(self._find.run(run), task_id)

        has_state = False

        def is_decided() -> bool:
            nonlocal has_state
            has_state = any(row.state == state for row in reads.task_rows(driver, key, task_id))
            return has_state or (row := driver.history.run_by_key(key)) is None or row.state in RUN_ENDED

        # A task comes to wait for a slot without any change to its row.
        await driver.until(is_decided, None if state is TaskState.SCHEDULED else key)
        if not has_state:
            raise AirflowBadRequest(f"The run has ended, and its task {task_id!r} is not {state}.")

    @command
    async def wait_until_idle(self) -> None:
        """Wait until no run is due and none can make progress. A retry or a sensor can."""
        await self._runtime.driver.until(self._runtime.is_idle)

    @command_once
    async def test(
        self, dag_id: str, conf: Mapping[str, Any] | None = None, logical_date: When | None = None
    ) -> AsyncGenerator[tuple[str, str] | RunInfo]:
        """Run a DAG now, paused or not. Yields (task id, log text) as it comes, and last the finished run."""
        entry = await self._find.dag(dag_id)
        if not entry.dag.loaded:
            raise AirflowBadRequest(f"The code of the DAG {dag_id!r} is not here. Set TIDELOOP_DAGS_FOLDER.")
        verify_settings(self._backend.settings)
        encode_conf(entry, conf)
        logical_date = self._moment(logical_date)
        await self.make_way(dag_id, maybe_micros(logical_date))
        run = await create_run(self._runtime.planner, entry, conf, None, logical_date, is_test=True)
        async with aclosing(self.follow_test(run)) as items:
            async for item in items:
                yield item

    async def follow_test(self, run: Run) -> AsyncGenerator[tuple[str, str] | RunInfo]:
        runtime = self._runtime
        driver = runtime.driver
        output: asyncio.Queue[tuple[str, str] | None] = asyncio.Queue()
        ended = self._ending(run.row.key)
        ended.add_done_callback(lambda _: output.put_nowait(None))

        def tap(task_id: str, text: str) -> None:
            if output.qsize() < _LONGEST_BACKLOG:
                output.put_nowait((task_id, text))

        runtime.attempts.taps[run.row.key] = tap
        try:
            while (item := await output.get()) is not None:
                yield item
            yield RunInfo.of(await ended)
        finally:
            del runtime.attempts.taps[run.row.key]
            ended.cancel()
            # A test that nobody watches any more must not be taken up by the daemon later.
            driver.core.abort(run, INTERRUPTED_TEST, TaskState.FAILED, driver.clock.wall())
            driver.wake()

    def _moment(self, when: When | None) -> datetime | None:
        return as_datetime(when, self._backend.settings.default_timezone)

    async def make_way(self, dag_id: str, date: Micros | None) -> None:
        """As in Airflow, a test replaces the run that has its logical date."""
        driver = self._runtime.driver
        if (old := driver.history.run_at(dag_id, date)) is None:
            return
        if old.key in driver.core.runs and (
            self._runtime.scheduling or old.key in self._runtime.attempts.taps
        ):
            raise AlreadyExists(
                f"The run {old.run_id!r} has that logical date and has not ended. Test another date."
            )
        await self._deleting.delete_runs([old.key])

    def _ending(self, key: int) -> asyncio.Future[RunRow]:
        waiters = self._waiters.setdefault(key, [])
        waiters[:] = [waiter for waiter in waiters if not waiter.cancelled()]
        waiters.append(asyncio.get_running_loop().create_future())
        return waiters[-1]

    def run_ended(self, row: RunRow) -> None:
        for waiter in self._waiters.pop(row.key, ()):
            if not waiter.done():
                waiter.set_result(row)

    def fail_waiters(self) -> None:
        """Tell those who wait for a run that the engine has stopped."""
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(EngineStopped("The engine stopped before the run had ended."))
