"""Commands about DAGs."""

import heapq
from itertools import islice

from ..model.backfills import not_run
from ..model.errors import AirflowNotFoundException
from ..model.findings import MOST_COUNTED
from ..model.instants import Micros, maybe_datetime, to_datetime
from ..model.plans import Confirmed, UnpausePlan, plan_changed, unpause_limit
from ..model.records import BackfillState
from ..model.states import RunState
from ..model.views import DagInfo, GraphInfo, Upcoming
from ..runtime.catalog import Entry
from .commands import Service, command
from .selection import compile_pattern


class DagService(Service):
    @command
    async def dags(self) -> list[DagInfo]:
        """List the DAGs in the order of their ids."""
        return [_info(entry) for entry in await self._find.listed_dags()]

    @command
    async def dag(self, dag_id: str) -> DagInfo:
        return _info(await self._find.dag(dag_id))

    @command
    async def dag_ids_matching(self, pattern: str) -> list[str]:
        """List the ids in which a regular expression is found. There must be at least one."""
        expression = compile_pattern(pattern)
        dag_ids = [entry.dag.spec.dag_id for entry in await self._find.listed_dags()]
        matches = [dag_id for dag_id in dag_ids if expression.search(dag_id)]
        if not matches:
            raise AirflowNotFoundException(f"No DAG id matches {pattern!r}.")
        return matches

    @command
    async def task_ids(self, dag_id: str) -> list[str]:
        return sorted((await self._find.dag(dag_id)).dag.nodes)

    @command
    async def graph(self, dag_id: str) -> GraphInfo:
        """Return a DAG's tasks, edges and groups."""
        spec = (await self._find.dag(dag_id)).dag.spec
        labels = {(up, down): label for up, down, label in spec.labels}
        edges = [
            (up, task.task_id, labels.get((up, task.task_id))) for task in spec.tasks for up in task.upstream
        ]
        return GraphInfo({task.task_id: task.operator for task in spec.tasks}, edges, spec.groups)

    @command
    async def import_errors(self) -> dict[str, str]:
        """Tell what is wrong with each file that has a fault."""
        await self._find.load_folder()
        return dict(sorted(self._find.file_errors().items()))

    @command
    async def pause(self, dag_id: str) -> list[int]:
        """Create no more runs and start no more tasks. What is running goes on.

        Its backfills wait too, until it is unpaused. The ids of those that were running are returned.
        """
        runtime = self._runtime
        entry = await self._find.dag(dag_id, current=False)
        runtime.catalog.set_paused(entry, True)
        backfills = runtime.backfills.stop_with_dag(entry)
        await self._backend.commit()
        return backfills

    @command
    async def unpause(self, dag_id: str, *, confirmed: Confirmed | None = None) -> int:
        """Let a DAG run again. Return how many runs this starts, counting no further than 100,000.

        `confirmed` is the result of `preview_unpause`. `PlanChanged` is raised if more would now run than it told,
        other than the intervals that have come due since.
        """
        entry = await self._find.dag(dag_id)
        if confirmed is not None:
            await self.check_unpause(dag_id, confirmed)
        starts = (await self._plan_unpause(entry)).starts
        self._runtime.catalog.set_paused(entry, False)
        await self._backend.commit()
        return starts

    @command
    async def preview_unpause(self, dag_id: str) -> UnpausePlan:
        """Tell what unpausing a DAG would set going, which is nothing if it is not paused."""
        return await self._plan_unpause(await self._find.dag(dag_id))

    @command
    async def check_unpause(self, dag_id: str, confirmed: Confirmed) -> None:
        """Raise `PlanChanged` where `unpause` would, and change nothing."""
        entry = await self._find.dag(dag_id)
        at, most = unpause_limit(confirmed)
        plan = await self._waiting(entry, at)
        if entry.is_paused and plan.starts + plan.resumed > most:
            raise plan_changed()

    @command
    async def backlog(self, dag_id: str) -> int:
        """Count the runs that are due or queued and have not started, up to 100,000."""
        return (await self._waiting(await self._find.dag(dag_id), self._backend.clock.wall())).starts

    async def _plan_unpause(self, entry: Entry) -> UnpausePlan:
        now = self._backend.clock.wall()
        if not entry.is_paused:
            return UnpausePlan(entry.dag.spec.dag_id, to_datetime(now))
        return await self._waiting(entry, now)

    async def _waiting(self, entry: Entry, until: Micros) -> UnpausePlan:
        """Find the runs that a pause holds back, or would: those that exist, and those due by a time."""
        runtime = self._runtime
        dag = entry.dag
        dag_id = dag.spec.dag_id
        slots = await runtime.planner.upcoming(entry, MOST_COUNTED, until)
        taken = (
            runtime.driver.history.dates(dag_id, slots[0].start, entry.plan.highest_date)
            if slots
            else set[int]()
        )
        dates = [slot.start for slot in slots if slot.start not in taken]
        stored = await runtime.infra.threads.run(runtime.schedules.count_due, dag, until, MOST_COUNTED)
        condition = dag.spec.schedule.assets
        has_heard_enough = condition is not None and condition.holds(runtime.driver.assets.heard(dag_id))
        backfills = runtime.backfills.unfinished(dag_id)
        waiting = [
            row for row in backfills if row.state is BackfillState.RUNNING and not row.spec.while_paused
        ]
        paused = {row.key for row in backfills if row.state is BackfillState.PAUSED}
        ahead = {row.key for row in backfills if row.spec.while_paused}
        queued = [run.row for run in dag.queued.values() if run.row.backfill not in paused | ahead]
        queued = [row for row in queued if not row.is_postponed]
        running = [run.row for run in dag.running.values() if run.row.state is RunState.RUNNING]
        return UnpausePlan(
            dag_id,
            to_datetime(until),
            scheduled=min(MOST_COUNTED, len(dates) + stored + has_heard_enough),
            first=maybe_datetime(min(dates, default=None)),
            last=maybe_datetime(max(dates, default=None)),
            queued=len(queued),
            backfilled=sum(map(not_run, waiting)),
            resumed=sum(row.backfill not in ahead and not row.is_test for row in running),
        )

    @command
    async def next_runs(self, dag_id: str, count: int = 1) -> list[Upcoming]:
        """List the next runs that the DAG's schedule and its stored schedules will make."""
        runtime = self._runtime
        entry = await self._find.dag(dag_id)
        most = max(0, min(count, MOST_COUNTED))
        now = self._backend.clock.wall()
        slots = await runtime.planner.upcoming(entry, most)
        ticks = await runtime.infra.threads.run(runtime.schedules.upcoming, entry.dag, now, most)
        runs = [Upcoming(*map(to_datetime, slot)) for slot in slots]
        stored = (Upcoming(None, None, to_datetime(tick)) for tick in ticks)
        return list(islice(heapq.merge(runs, stored, key=lambda run: run.run_after), most))


def _info(entry: Entry) -> DagInfo:
    spec = entry.dag.spec
    return DagInfo(
        dag_id=spec.dag_id,
        fileloc=spec.fileloc,
        is_paused=entry.is_paused,
        is_loaded=entry.dag.loaded,
        schedule=spec.schedule.summary,
        dialect=spec.dialect.name,
        catchup=spec.schedule.catchup,
        description=spec.description,
        owners=spec.owners,
        tags=spec.tags,
        warnings=spec.warnings,
        start_date=maybe_datetime(spec.schedule.earliest),
        end_date=maybe_datetime(spec.schedule.latest),
        max_active_runs=spec.max_active_runs,
        max_active_tasks=spec.max_active_tasks,
        max_consecutive_failed_dag_runs=spec.max_consecutive_failures,
    )
