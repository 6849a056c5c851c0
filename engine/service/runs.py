"""Commands that start runs, put notes on them and wait for them."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import datetime

from ..authoring.configuration import verify_settings
from ..core.scheduler import INTERRUPTED_TEST
from ..core.state import Run
from ..model.conf import Conf
from ..model.dates import When, as_datetime
from ..model.errors import AirflowBadRequest, AlreadyExists, storable
from ..model.instants import Micros, maybe_micros
from ..model.states import RUN_ENDED, TaskState
from ..model.views import RunInfo
from ..runtime import edits, instances
from ..runtime.catalog import Entry
from ..runtime.manual_runs import create_run, encode_conf
from ..store import writes
from .backend import Backend
from .commands import Service, command, command_once
from .deleting import DeleteService
from .lookup import RunRef
from .selection import GivenTaskState, date_range, member

LONGEST_NOTE = 1000
_LONGEST_BACKLOG = 1 << 16
"""Pieces of log that a slow reader of a test may fall behind by. Further ones are dropped."""


class RunService(Service):
    def __init__(self, backend: Backend, deleting: DeleteService) -> None:
        super().__init__(backend)
        self._deleting = deleting

    @command_once
    async def trigger(
        self,
        dag_id: str,
        conf: Conf | None = None,
        *,
        run_id: str | None = None,
        logical_date: When | None = None,
        run_after: When | None = None,
        exist_ok: bool = False,
        caller: str | None = None,
    ) -> RunInfo:
        """Create a manual run, as `Engine.trigger` describes. `caller` is from `capture_caller`."""
        try:
            run = await self._create(dag_id, conf, run_id, logical_date, run_after)
        except AlreadyExists:
            history = self._runtime.driver.history
            date = maybe_micros(self._moment(logical_date))
            existing = history.run(dag_id, run_id) if run_id else history.run_at(dag_id, date)
            if existing is None or not exist_ok:
                raise
            await self._backend.commit(dag_id=dag_id, run_id=existing.run_id, existed=True)
            return RunInfo.of(existing)
        run.row.caller = caller
        await self._backend.commit(dag_id=run.row.dag_id, run_id=run.row.run_id)
        return RunInfo.of(run.row)

    @command_once
    async def trigger_interval(
        self,
        dag_id: str,
        conf: Conf | None,
        run_id: str | None,
        logical_date: When | None,
        start: When | None,
        end: When | None,
        run_after: When | None = None,
    ) -> RunInfo:
        """Create a manual run with a data interval of the caller's choice.

        With none, it is the logical date's. Airflow 3's REST API has that, where its CLI goes by the clock.
        """
        interval = date_range(start, end, self._backend.settings.default_timezone)
        if start is None and (date := maybe_micros(self._moment(logical_date))) is not None:
            entry = await self._find.dag(dag_id)
            interval = await self._runtime.planner.consult(
                entry, lambda timetable: timetable.manual_span(date)
            )
        run = await self._create(dag_id, conf, run_id, logical_date, run_after)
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
        note = self._runtime.driver.masker.mask(storable(text))
        await self._backend.write(writes.SaveNote(row.key, task_id or "", map_index, note))

    @command
    async def wait(self, run: RunRef) -> RunInfo:
        """Wait until the run has ended and its callbacks are done, and return it as it then stands."""
        row = self._find.run(run)
        if row.state not in RUN_ENDED or row.owes_callback:
            self._runtime.catalog.find(row.dag_id)
            row = await self._runtime.events.end_of_run(row.key)
        return RunInfo.of(row)

    @command
    async def wait_for_task(self, run: RunRef, task_id: str, state: GivenTaskState) -> None:
        """Wait until the task is in that state, or raise once its run has ended without that."""
        driver = self._runtime.driver
        stored = self._find.run(run)
        key = stored.key
        state = member(TaskState, state)
        self._find.require_task(stored, task_id)
        has_state = False

        def is_decided() -> bool:
            nonlocal has_state
            has_state = any(row.state == state for row in instances.task_rows(driver, key, task_id))
            if has_state:
                return True
            row = driver.history.run_by_key(key)
            return row is None or row.state in RUN_ENDED

        # A task comes to wait for a slot without any change to its row.
        await driver.until(is_decided, None if state is TaskState.SCHEDULED else key)
        if not has_state:
            raise AirflowBadRequest(f"The run has ended, and its task {task_id!r} is not {state}.")

    @command
    async def wait_until_idle(self) -> None:
        """Wait until no run is due and none can make progress. A retry or a sensor can."""
        await self._runtime.driver.until(self._runtime.is_idle)

    @command
    async def test(
        self,
        dag_id: str,
        conf: Conf | None = None,
        logical_date: When | None = None,
        ticket: str | None = None,
    ) -> AsyncGenerator[tuple[str, str] | RunInfo]:
        """Run a DAG now, paused or not. Yields (task id, log text) as it comes, and last the finished run.

        With the same `ticket`, a caller goes on with the run that an engine has handed to this one.
        """
        entry = await self._find.dag(dag_id)
        handed_over = self._backend.tests.find_handed_over(self._runtime.driver, ticket)
        if handed_over is None:
            run = await self._start_test(entry, conf, logical_date)
        elif (run := edits.active_run(self._runtime.driver, handed_over)) is None:
            await self._runtime.driver.committed()
            if (row := self._runtime.driver.history.run_by_key(handed_over)) is None:
                raise AirflowBadRequest("The test's run has been deleted.")
            yield RunInfo.of(row)
            return
        with self._backend.tests.following(self._runtime, ticket, run):
            async with aclosing(self.follow_test(run)) as items:
                async for item in items:
                    yield item

    async def _start_test(self, entry: Entry, conf: Conf | None, logical_date: When | None) -> Run:
        dag_id = entry.dag.spec.dag_id
        if not entry.is_present:
            raise AirflowBadRequest(f"The code of the DAG {dag_id!r} is not here. Set TIDELOOP_DAGS_FOLDER.")
        verify_settings(self._backend.settings)
        encode_conf(entry, conf)
        logical_date = self._moment(logical_date)
        await self.make_way(dag_id, maybe_micros(logical_date))
        run = await create_run(self._runtime.planner, entry, conf, None, logical_date, is_test=True)
        self._backend.audit(run_id=run.row.run_id)
        return run

    async def follow_test(self, run: Run) -> AsyncGenerator[tuple[str, str] | RunInfo]:
        """Yield what a test's run logs, and last the finished run. If the reader leaves first, the run fails."""
        runtime = self._runtime
        output: asyncio.Queue[tuple[str, str] | None] = asyncio.Queue()
        ended = runtime.events.end_of_run(run.row.key)
        ended.add_done_callback(lambda _: output.put_nowait(None))

        def collect(task_id: str, text: str) -> None:
            if output.qsize() < _LONGEST_BACKLOG:
                output.put_nowait((task_id, text))

        try:
            with runtime.events.following_logs(run.row.key, collect):
                while (item := await output.get()) is not None:
                    yield item
                yield RunInfo.of(await ended)
        finally:
            ended.cancel()
            # A test that nobody watches any more must not be taken up by the daemon later.
            if not self._backend.is_giving_way:
                runtime.driver.abort_run(run, INTERRUPTED_TEST, TaskState.FAILED)

    async def make_way(self, dag_id: str, date: Micros | None) -> None:
        """Delete the run that has a test's logical date. As in Airflow, the test replaces it."""
        driver = self._runtime.driver
        old = driver.history.run_at(dag_id, date)
        if old is None:
            return
        is_driven = self._runtime.scheduling or self._runtime.events.has_log_listener(old.key)
        if is_driven and edits.is_in_core(driver, old.key):
            raise AlreadyExists(
                f"The run {old.run_id!r} has that logical date and has not ended. Test another date."
            )
        await self._deleting.delete_runs([old.key])

    async def _create(
        self,
        dag_id: str,
        conf: Conf | None,
        run_id: str | None,
        logical_date: When | None,
        run_after: When | None,
    ) -> Run:
        entry = await self._find.dag(dag_id)
        if isinstance(conf, Mapping):
            conf = self._runtime.driver.known_secrets.unmasked_conf(entry.dag.spec, conf)
        date = self._moment(logical_date)
        due = maybe_micros(self._moment(run_after))
        return await create_run(
            self._runtime.planner, entry, conf, run_id, date, may_be_empty=False, run_after=due
        )

    def _moment(self, when: When | None) -> datetime | None:
        return as_datetime(when, self._backend.settings.default_timezone)
