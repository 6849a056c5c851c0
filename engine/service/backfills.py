"""Commands about backfills."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from ..model.backfills import UNFINISHED, backfill_outcome
from ..model.dates import When, day_in
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, BackfillEnded, nearest
from ..model.instants import Micros, to_datetime
from ..model.plans import Confirmed, require_same
from ..model.records import BackfillRow, BackfillSpec, BackfillState, Reprocess, RunRow
from ..model.states import RUN_ENDED, RunState, TaskState, explain_run
from ..model.views import BackfillInfo, Failure
from ..runtime.backfill_dates import LeftAlone, chunk_after, chunks, survey, to_run_again
from ..runtime.catalog import Entry
from ..runtime.manual_runs import encode_conf
from ..timetables.base import Span
from .commands import Service, command, command_once
from .selection import Reach, date_range, member, select_tasks

_MOST_FAILURES = 20
_REPORT_INTERVAL = 0.25


class BackfillService(Service):
    @command_once
    async def backfill(
        self,
        dag_id: str,
        start: When,
        end: When,
        *,
        conf: Mapping[str, Any] | None = None,
        task_regex: str | None = None,
        ignore_dependencies: bool = False,
        reprocess: Reprocess | str = Reprocess.NONE,
        backwards: bool = False,
        continue_on_failures: bool = False,
        mark_success: bool = False,
        disable_retry: bool = False,
        pool: str | None = None,
        max_active_runs: int | None = None,
        while_paused: bool = True,
        preview: bool = False,
        confirmed: Confirmed | None = None,
    ) -> BackfillInfo:
        """Run the schedule's dates from `start` to `end`, both included. It is durable when this returns.

        A day alone is a day in the DAG's time zone. Intervals that have not ended are left to the schedule.
        Asking again for a backfill that has not finished goes on with that one.

        With `preview`, nothing changes, and the result's `dates` are those that would run. Pass that result as
        `confirmed` to have `PlanChanged` raised if they would now be others.
        """
        runtime = self._runtime
        entry = await self._find.dag(dag_id)
        dag = entry.dag
        now = self._backend.clock.wall()
        first, last = date_range(
            day_in(start, dag.spec.zone), day_in(end, dag.spec.zone), self._backend.settings.default_timezone
        )
        if first is None or last is None or first > now:
            raise AirflowBadRequest(
                "A backfill needs a start and an end, and its start must not be in the future."
            )
        if not dag.spec.schedule.is_periodic:
            raise AirflowBadRequest(
                f"The DAG {dag_id!r} has no periodic schedule to backfill. Trigger it with a logical date."
            )
        reprocess = member(Reprocess, reprocess, "reprocess")
        if max_active_runs is not None and max_active_runs < 1:
            raise AirflowBadRequest(f"max_active_runs must be 1 or more, not {max_active_runs}.")
        if pool is not None:
            self._require_pool(pool)
        names = select_tasks(dag, None, task_regex, Reach(upstream=not ignore_dependencies, setups=True))
        if backwards:
            _refuse_depends_on_past(entry, names)
        spec = BackfillSpec(
            start=first,
            end=min(last, now),
            conf=encode_conf(entry, conf),
            task_ids=None if names is None else sorted(names),
            reprocess=reprocess,
            backwards=backwards,
            continue_on_failures=continue_on_failures,
            mark_success=mark_success,
            disable_retry=disable_retry,
            while_paused=while_paused,
            pool=pool,
            max_active_runs=max_active_runs,
            due_by=now,
            schedule=dag.spec.schedule.summary,
        )
        if preview:
            return await self._preview(entry, spec)
        dates = await survey(runtime.planner, entry, spec)
        unended = await self._unended(entry, spec, dates.last)
        if not dates.total:
            raise AirflowBadRequest(
                unended or f"The schedule of the DAG {dag_id!r} has no run in that range."
            )
        if confirmed is not None:
            require_same(confirmed, await self._preview(entry, spec))
        for row in runtime.backfills.unfinished(dag_id):
            if _is_same_request(row.spec, spec, has_open_end=last > now):
                runtime.backfills.set_while_paused(row, while_paused)
                return await self._set_state(row.key, BackfillState.RUNNING)
        row = runtime.backfills.create(entry, spec, dates)
        await self._backend.commit(backfill_id=row.key)
        return BackfillInfo.of(replace(row, reason=row.reason or unended))

    @command
    async def backfills(self, dag_id: str | None = None) -> list[BackfillInfo]:
        """List the backfills of one DAG, or of all."""
        if dag_id is not None:
            await self._find.dag(dag_id, current=False)
        return [BackfillInfo.of(row) for row in self._runtime.driver.history.backfills(dag_id)]

    @command
    async def backfill_status(self, backfill_id: int) -> BackfillInfo:
        return BackfillInfo.of(self._backfill_row(backfill_id))

    @command
    async def require_unfinished_backfill(self, backfill_id: int) -> None:
        """Raise `BackfillEnded` unless the backfill is running or paused."""
        state = self._backfill_row(backfill_id).state
        if state not in UNFINISHED:
            raise BackfillEnded(f"The backfill {backfill_id} has ended: it is {state}.")

    @command
    async def wait_for_backfill(self, backfill_id: int) -> BackfillInfo:
        """Wait until a backfill has ended or is paused, and return it with its first failures."""
        runtime = self._runtime
        row = await self._latest(backfill_id)
        if row.state is BackfillState.RUNNING:
            runtime.backfills.watch(row)
            await runtime.driver.until(lambda: row.state is not BackfillState.RUNNING)
        await runtime.driver.committed()
        if runtime.scheduling:  # It may have ended, and have runs that were cleared since.
            await runtime.driver.until(lambda: not self._has_runs_to_wait_for(backfill_id))
        row = self._backfill_row(backfill_id)
        return BackfillInfo.of(row, failures=self._first_failures(row))

    @command
    async def follow_backfill(
        self, backfill_id: int, with_runs: bool = False
    ) -> AsyncGenerator[tuple[BackfillInfo, list[tuple[str, RunState]]]]:
        """Yield a backfill's status four times a second, until it ends or pauses.

        `with_runs`, each status comes with the ids and states of the runs that have ended since the last.
        """
        runtime = self._runtime
        row = self._backfill_row(backfill_id)
        ended = runtime.driver.history.ended_backfill_runs(row) if with_runs else {}

        def collect(run: RunRow) -> None:
            if with_runs and run.backfill == backfill_id:
                ended[run.run_id] = run.state

        waiting = asyncio.ensure_future(self.wait_for_backfill(backfill_id))
        try:
            with runtime.events.run_ended.subscribed(collect):
                is_last = False
                while not is_last:
                    await asyncio.wait([waiting], timeout=_REPORT_INTERVAL)
                    is_last = waiting.done()
                    news = list(ended.items())
                    ended.clear()
                    status = waiting.result() if is_last else await self.backfill_status(backfill_id)
                    yield status, news
        finally:
            waiting.cancel()

    @command
    async def pause_backfill(self, backfill_id: int) -> BackfillInfo:
        """Start no more dates, and hold those that are queued. Its running runs go on."""
        return await self._set_state(backfill_id, BackfillState.PAUSED)

    @command
    async def unpause_backfill(self, backfill_id: int) -> BackfillInfo:
        return await self._set_state(backfill_id, BackfillState.RUNNING)

    @command
    async def cancel_backfill(self, backfill_id: int) -> BackfillInfo:
        """End a backfill for good. Its queued runs fail, and its running ones are left to finish."""
        return await self._set_state(backfill_id, BackfillState.CANCELLED)

    async def _set_state(self, backfill_id: int, state: BackfillState) -> BackfillInfo:
        runtime = self._runtime
        may_take_up = runtime.scheduling or state not in UNFINISHED
        row = await self._latest(backfill_id, may_take_up)
        if row.state not in UNFINISHED:
            if row.state is not state:
                raise BackfillEnded(
                    f"The backfill {backfill_id} has ended: it is {row.state}. Start a new one."
                )
        elif may_take_up or row.key in runtime.backfills.active:
            runtime.backfills.set_state(runtime.backfills.take_up(row), state)
        else:
            runtime.backfills.store(row, state)
        await self._backend.commit(dag_id=row.dag_id, backfill_id=row.key)
        return BackfillInfo.of(self._backfill_row(backfill_id))

    async def _latest(self, backfill_id: int, may_take_up: bool = True) -> BackfillRow:
        """Return a backfill's row as it is now. If it may be taken up, its DAG is loaded first."""
        runtime = self._runtime
        row = self._backfill_row(backfill_id)
        if may_take_up and row.state in UNFINISHED and row.key not in runtime.backfills.active:
            needs_code = row.state is BackfillState.RUNNING and not runtime.scheduling
            await self._find.dag(row.dag_id, current=needs_code)
        return runtime.backfills.latest(row)

    def _has_runs_to_wait_for(self, backfill_id: int) -> bool:
        rows = self._runtime.driver.history.backfills(key=backfill_id)
        return any(row.ended_at and backfill_outcome(row).state is BackfillState.RUNNING for row in rows)

    def _backfill_row(self, backfill_id: int) -> BackfillRow:
        for row in self._runtime.driver.history.backfills(key=backfill_id):
            return row
        raise AirflowNotFoundException(f"There is no backfill {backfill_id}. See `tideloop backfill list`.")

    def _require_pool(self, name: str) -> None:
        known = self._find.pool_names()
        if name not in known:
            hint = nearest(name, known) or " Create it with `tideloop pools set`."
            raise AirflowNotFoundException(f"There is no pool {name!r}.{hint}")

    def _first_failures(self, row: BackfillRow) -> list[Failure]:
        """List the failed tasks of the first failed runs. A run that has none is listed itself."""
        history = self._runtime.driver.history
        failures: list[Failure] = []
        for run in history.backfill_runs(row, RunState.FAILED, _MOST_FAILURES):
            failed = [task for task in history.tasks(run.key) if task.state is TaskState.FAILED]
            failures += [Failure(run.run_id, task.name, task.reason) for task in failed]
            if not failed:
                failures.append(Failure(run.run_id, None, explain_run(run.reason)))
        return failures[:_MOST_FAILURES]

    async def _preview(self, entry: Entry, spec: BackfillSpec) -> BackfillInfo:
        """Describe the backfill that a spec would make, with the dates that would run."""
        dates: list[datetime] = []
        left: Counter[LeftAlone] = Counter()
        last = None
        async for chunk in chunks(self._runtime.planner, entry, spec):
            last = chunk[-1][:2]
            for slot in chunk:
                if (why := self._left_alone(entry, spec, slot.start)) is None:
                    dates.append(to_datetime(slot.start))
                else:
                    left[why] += 1
        if spec.backwards:
            dates.reverse()
        row = BackfillRow(
            0,
            entry.dag.spec.dag_id,
            spec,
            self._backend.clock.wall(),
            len(dates) + left.total(),
            already_done=left[LeftAlone.DONE],
            already_failed=left[LeftAlone.FAILED],
            reason=await self._unended(entry, spec, last),
        )
        return BackfillInfo.of(row, dates=dates)

    def _left_alone(self, entry: Entry, spec: BackfillSpec, date: Micros) -> LeftAlone | None:
        history = self._runtime.driver.history
        run = history.run_at(entry.dag.spec.dag_id, date)
        if run is None or run.state not in RUN_ENDED:
            return None
        again = to_run_again(spec, run, history.tasks(run.key), entry.dag.nodes)
        return again if isinstance(again, LeftAlone) else None

    async def _unended(self, entry: Entry, spec: BackfillSpec, last: Span | None) -> str | None:
        """Say so if the range goes on, after its last date, into an interval that has not ended."""
        if await chunk_after(self._runtime.planner, entry, replace(spec, due_by=None), last):
            return "The last interval of the range has not ended, so it is left to the schedule."
        return None


def _is_same_request(earlier: BackfillSpec, spec: BackfillSpec, has_open_end: bool) -> bool:
    """Compare what was asked for. An end in the future is cut to the time of asking, and so differs each time."""
    return spec == replace(
        earlier,
        end=spec.end if has_open_end else earlier.end,
        due_by=spec.due_by,
        while_paused=spec.while_paused,
        schedule=earlier.schedule or spec.schedule,
    )


def _refuse_depends_on_past(entry: Entry, task_ids: set[str] | None) -> None:
    nodes = entry.dag.nodes
    for task_id in task_ids or nodes:
        if nodes[task_id].spec.depends_on_past:
            raise AirflowBadRequest(
                f"The task {task_id!r} depends on its past, so it cannot be backfilled backwards."
            )
