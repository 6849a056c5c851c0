"""Commands that search the history of all DAGs, a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from msgspec import Struct

from ..core.state import Run
from ..model.assets import EventRow
from ..model.query import Query, select
from ..model.records import BackfillRow, task_key
from ..model.results import Deed, FoundRun, FoundTask, FoundXCom
from ..model.specs import TaskSpec
from ..model.states import FINISHED, RUN_ENDED, TaskState
from ..store import search
from .commands import Commands, RunRef, command

T = TypeVar("T")
MOST_TRIES = 10_000
_OF_SPEC: dict[str, Callable[[tuple[str, TaskSpec]], Any]] = {
    "pool": lambda item: item[1].pool,
    "queue": lambda item: item[1].queue,
    "operator": lambda item: item[1].operator,
    "task_display_name": lambda item: item[1].display_name or item[1].task_id,
}
_OF_BACKFILL: dict[str, Callable[[BackfillRow], Any]] = {
    "id": lambda row: row.key,
    "state": lambda row: row.state,
}


class Page(Struct, Generic[T]):
    items: list[T]
    total: int


class SearchCommands(Commands):
    @command
    async def require(self, dag_id: str, run_id: str | None = None, task_id: str | None = None) -> None:
        """Raise the error that says which of these does not exist."""
        await self._dag(dag_id, current=False)
        if run_id is not None:
            row = self._run((dag_id, run_id))
            if task_id is not None:
                self._require_task(row, task_id)

    @command
    async def run_record(self, run: tuple[str, str]) -> FoundRun:
        await self.require(*run)
        found = search.runs(self._store, Query().having(id=self._run(run).key), brief=False)[0][0]
        found.dag_name = self._dag_name(found.dag_id)
        return found

    @command
    async def map_indexes(self, run: RunRef, task_id: str) -> list[int]:
        """Just -1, for a task that is not expanded."""
        row = self._run(run)
        self._require_task(row, task_id)
        return await self._read(search.map_indexes, row.key, task_id) or [-1]

    @command
    async def search_runs(self, query: Query, brief: bool = False) -> Page[FoundRun]:
        runs, total = await self._read(search.runs, query, brief)
        for run in runs:
            run.dag_name = self._dag_name(run.dag_id)
        return Page(runs, total)

    @command
    async def search_tasks(self, query: Query) -> Page[FoundTask]:
        """Task instances. Those of a run under way are found whether they have started or not."""
        runtime = self._runtime
        dags = {name: entry.dag.spec for name, entry in runtime.catalog.entries.items()}
        active = list(runtime.driver.core.runs.values())

        def find() -> tuple[list[FoundTask], int]:
            where = [each for each in query.where if each[0] not in _OF_SPEC]
            dag_ids, run_ids, states = query.only("dag_id"), query.only("run_id"), query.only("state")
            if of_spec := [each for each in query.where if each[0] in _OF_SPEC]:
                specs = [
                    (name, task) for name in dags.keys() & (dag_ids or dags) for task in dags[name].tasks
                ]
                fitting, _ = select(specs, Query(of_spec, limit=len(specs)), _OF_SPEC)
                where.append(("task", "in", [f"{name} {task.task_id}" for name, task in fitting]))
            runs = [
                run
                for run in active
                if (dag_ids is None or run.row.dag_id in dag_ids)
                and (run_ids is None or run.row.run_id in run_ids)
            ]
            if states and not states & FINISHED:
                where.append(("run", "in", [run.row.key for run in runs]))
            if states and not states & {None, TaskState.SCHEDULED}:
                runs = []
            expected = [(run.row.key, _expected(run, query.only("task_id"))) for run in runs]
            scheduled = [each for run in runs for each in _scheduled(run)] if states else []
            return search.tasks(self._store, replace(query, where=where), expected, scheduled)

        tasks, total = await runtime.shop.threads.run(find)
        return Page(self._described(tasks), total)

    @command
    async def named_tasks(self, names: Sequence[tuple[str, str, str, int]]) -> list[FoundTask]:
        """Task instances by DAG id, run id, task id and map index."""
        return self._described(await self._read(search.named_tasks, names))

    @command
    async def find_task(self, run: RunRef, task_id: str, map_index: int) -> FoundTask:
        row = self._run(run)
        self._runtime.catalog.find(row.dag_id)
        self._task(row, task_id, map_index)
        return self._described(
            search.named_tasks(self._store, [(row.dag_id, row.run_id, task_id, map_index)])
        )[0]

    @command
    async def find_tries(self, run: RunRef, task_id: str, map_index: int) -> list[FoundTask]:
        """Oldest first."""
        latest = await self.find_task(run, task_id, map_index)
        query = Query(order=["-try_number"], limit=MOST_TRIES)
        past = await self._read(
            search.past_tries, query.having(run=latest.run, task_id=task_id, map_index=map_index)
        )
        tries = {each.try_number: each for each in self._described(past[::-1])}
        if latest.state is not None and latest.try_number > latest.tries_forgiven:
            tries[latest.try_number] = latest
        return list(tries.values())

    @command
    async def earlier_tries(self, run: int, task_ids: Sequence[str]) -> list[FoundTask]:
        """The tries before the latest of these tasks, in the run with this key. Oldest first."""
        query = Query([("task_id", "in", task_ids)], ["-try_number"], MOST_TRIES // 10).having(run=run)
        return (await self._read(search.past_tries, query))[::-1]

    @command
    async def search_xcoms(self, query: Query, longest: int) -> Page[FoundXCom]:
        """Each comes with the first `longest` characters of its encoded value."""
        found, total = await self._read(search.xcoms, query, longest)
        for each in found:
            each.dag_name = self._dag_name(each.dag_id)
            each.task_name = self._spec(each.dag_id, each.task_id).display_name or each.task_id
        return Page(found, total)

    @command
    async def search_deeds(self, query: Query) -> Page[Deed]:
        return Page(*await self._read(search.deeds, query))

    @command
    async def search_asset_events(self, uri: str | None, query: Query) -> Page[EventRow]:
        return Page(*await self._read(search.asset_events, uri, query))

    @command
    async def search_backfills(self, dag_id: str | None, query: Query) -> Page[BackfillRow]:
        runtime = self._runtime
        keys = query.only("id") or {None}
        rows = await runtime.shop.threads.run(runtime.driver.history.backfills, dag_id, keys.pop())
        return Page(*select(rows, query, _OF_BACKFILL))

    def _dag_name(self, dag_id: str) -> str:
        entry = self._runtime.catalog.entries.get(dag_id)
        return (entry and entry.dag.spec.display_name) or dag_id

    def _spec(self, dag_id: str, task_id: str) -> TaskSpec:
        dag = self._runtime.driver.core.dags.get(dag_id)
        node = dag and dag.nodes.get(task_id)
        return node.spec if node else TaskSpec(task_id)

    def _described(self, tasks: list[FoundTask]) -> list[FoundTask]:
        core = self._runtime.driver.core
        for task in tasks:
            task.spec = self._spec(task.dag_id, task.task_id)
            task.dag_name = self._dag_name(task.dag_id)
            if task.state is None and (run := core.runs.get(task.run)) is not None:
                live = run.tasks.get(task_key(task.task_id, task.map_index))
                task.state = TaskState.SCHEDULED if live and live.active else None
        return tasks


# These two run on a thread, beside the scheduler, so each copies a dict in one step before it reads it.
def _expected(run: Run, wanted: set[str] | None) -> list[str]:
    if run.row.state in RUN_ENDED:
        return []
    names = set(run.dag.nodes).difference(run.row.excluded or ())
    return list(names if wanted is None else names & wanted)


def _scheduled(run: Run) -> list[tuple[int, str, int]]:
    rows = [task.row for task in list(run.tasks.values()) if task.active]
    return [(row.run, row.task_id, row.map_index) for row in rows if row.state is None]
