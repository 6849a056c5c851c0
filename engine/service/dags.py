"""Commands about DAGs."""

from ..model.errors import AirflowNotFoundException
from ..model.findings import MOST_COUNTED
from ..model.instants import maybe_datetime, to_datetime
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
    async def pause(self, dag_id: str) -> None:
        """Create no more runs and start no more tasks. What is running goes on."""
        self._runtime.catalog.set_paused(await self._find.dag(dag_id, current=False), True)
        await self._backend.commit()

    @command
    async def unpause(self, dag_id: str) -> int:
        """Let a DAG run again. Return how many runs this starts, counting no further than 100,000."""
        entry = await self._find.dag(dag_id)
        starts = await self.backlog(dag_id) if entry.is_paused else 0
        self._runtime.catalog.set_paused(entry, False)
        await self._backend.commit()
        return starts

    @command
    async def backlog(self, dag_id: str) -> int:
        """Count the runs that are due or queued and have not started, up to 100,000."""
        runtime = self._runtime
        entry = await self._find.dag(dag_id)
        queued = len(entry.dag.queued)
        latest = entry.plan.highest_date
        slots = await runtime.planner.upcoming(entry, MOST_COUNTED, until=runtime.driver.clock.wall())
        taken = runtime.driver.history.dates(dag_id, slots[0].start, latest) if slots else set[int]()
        due = sum(slot.start not in taken for slot in slots)
        return min(MOST_COUNTED, queued + due)

    @command
    async def next_runs(self, dag_id: str, count: int = 1) -> list[Upcoming]:
        """List the next runs that the DAG's schedule will make."""
        slots = await self._runtime.planner.upcoming(await self._find.dag(dag_id), min(count, MOST_COUNTED))
        return [Upcoming(*map(to_datetime, slot)) for slot in slots]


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
