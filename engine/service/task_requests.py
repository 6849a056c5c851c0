"""Answering the requests of tasks and callbacks that the services serve."""

from copy import copy
from typing import Any

from ..model import values
from ..model.instants import maybe_datetime
from ..model.query import Query
from ..model.records import RunRow, TaskKey, split_key, task_key
from ..model.requests.base import RequestHandler, ServiceRequest, handles
from ..model.requests.dags import (
    DeletePool,
    GetDag,
    GetGraph,
    GetNextRun,
    ListDags,
    ListPools,
    SetPaused,
    SetPool,
)
from ..model.requests.runs import (
    CountRuns,
    CountTasks,
    GetRunDetails,
    GetTaskDetails,
    SearchTasks,
    SearchXComs,
)
from ..model.requests.steering import (
    AddRun,
    ClearTasks,
    DeleteRun,
    MarkRun,
    MarkTask,
    PreviewClear,
    PutXComs,
    RemoveXComs,
    SetNote,
    SetRunConf,
    SetRunState,
    SetTaskState,
)
from ..model.results import FoundXCom, RunDetails, TaskDetails
from ..model.states import RunState, TaskState
from ..model.views import DagInfo, GraphInfo, PoolInfo, TaskRef, Upcoming
from .actor import Actor, acting_as
from .selection import member
from .services import Services


class ServiceHandler(RequestHandler):
    """Has a method for each type of `ServiceRequest`. A task can reach no other part of the services."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def serve(self, request: ServiceRequest[Any], caller: str) -> Any:
        """Answer the request. What it changes goes into the audit log under the name `caller`."""
        with acting_as(Actor(caller, "task") if request.is_change else None):
            return await self.answer(request)

    # DAGs and pools

    @handles(ListDags)
    async def _list_dags(self, request: ListDags) -> list[DagInfo]:
        return await self._services.dags.dags()

    @handles(GetDag)
    async def _get_dag(self, request: GetDag) -> DagInfo:
        return await self._services.dags.dag(request.dag_id)

    @handles(GetGraph)
    async def _get_graph(self, request: GetGraph) -> GraphInfo:
        return await self._services.dags.graph(request.dag_id)

    @handles(GetNextRun)
    async def _get_next_run(self, request: GetNextRun) -> Upcoming | None:
        upcoming = await self._services.dags.next_runs(request.dag_id)
        return upcoming[0] if upcoming else None

    @handles(SetPaused)
    async def _set_paused(self, request: SetPaused) -> None:
        if request.is_paused:
            await self._services.dags.pause(request.dag_id)
        else:
            await self._services.dags.unpause(request.dag_id)

    @handles(ListPools)
    async def _list_pools(self, request: ListPools) -> list[PoolInfo]:
        return await self._services.config.pools()

    @handles(SetPool)
    async def _set_pool(self, request: SetPool) -> None:
        await self._services.config.set_pool(request.name, request.slots, request.description)

    @handles(DeletePool)
    async def _delete_pool(self, request: DeletePool) -> None:
        await self._services.config.delete_pool(request.name)

    # Searches

    @handles(GetRunDetails)
    async def _get_run_details(self, request: GetRunDetails) -> RunDetails:
        run = (request.dag_id, request.run_id)
        return await self._services.history.run_record(run, masked=False)

    @handles(GetTaskDetails)
    async def _get_task_details(self, request: GetTaskDetails) -> TaskDetails:
        run = (request.dag_id, request.run_id)
        return await self._services.history.find_task(run, request.task_id, request.map_index)

    @handles(CountRuns)
    async def _count_runs(self, request: CountRuns) -> int:
        page = await self._services.history.search_runs(Query(request.query.where, limit=1), masked=False)
        return page.total

    @handles(CountTasks)
    async def _count_tasks(self, request: CountTasks) -> int:
        page = await self._services.history.search_tasks(Query(request.query.where, limit=1))
        return page.total

    @handles(SearchTasks)
    async def _search_tasks(self, request: SearchTasks) -> list[TaskDetails]:
        page = await self._services.history.search_tasks(request.query)
        return page.items

    @handles(SearchXComs)
    async def _search_xcoms(self, request: SearchXComs) -> list[FoundXCom]:
        page = await self._services.search.search_xcoms(request.query, request.longest, masked=False)
        return page.items

    # Changes to runs

    @handles(AddRun)
    async def _add_run(self, request: AddRun) -> RunRow:
        row = await self._services.steering.add_run(request.wanted)
        return copy(row)  # The scheduler goes on changing its own.

    @handles(DeleteRun)
    async def _delete_run(self, request: DeleteRun) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.deleting.delete_run(run)

    @handles(SetRunState)
    async def _set_run_state(self, request: SetRunState) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.steering.set_run_state(run, member(RunState, request.state))

    @handles(MarkRun)
    async def _mark_run(self, request: MarkRun) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.repair.mark_run(run, member(RunState, request.state))

    @handles(SetRunConf)
    async def _set_run_conf(self, request: SetRunConf) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.steering.set_run_conf(run, values.decode(request.conf))

    @handles(SetNote)
    async def _set_note(self, request: SetNote) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.runs.set_note(run, request.text, request.task_id, request.map_index)

    # Changes to task instances

    @handles(SetTaskState)
    async def _set_task_state(self, request: SetTaskState) -> bool:
        run = (request.dag_id, request.run_id)
        state = None if request.state is None else member(TaskState, request.state)
        return await self._services.steering.set_task_state(run, request.task_id, state, request.map_index)

    @handles(MarkTask)
    async def _mark_task(self, request: MarkTask) -> list[TaskRef]:
        run = (request.dag_id, request.run_id)
        changed = await self._services.repair.mark_task(
            run,
            request.task_id,
            member(TaskState, request.state),
            map_index=request.map_index,
            past=request.past,
            future=request.future,
            upstream=request.upstream,
            downstream=request.downstream,
            preview=request.preview,
        )
        return [task for task in changed if task.becomes is not None]

    @handles(ClearTasks)
    async def _clear_tasks(self, request: ClearTasks) -> None:
        await self._services.repair.clear(
            request.dag_id, _keys(request.tasks), run_id=request.run_id, setups=False
        )

    @handles(PreviewClear)
    async def _preview_clear(self, request: PreviewClear) -> list[TaskRef]:
        return await self._services.repair.clear(
            request.dag_id,
            None if request.tasks is None else _keys(request.tasks),
            run_id=request.run_id,
            start=maybe_datetime(request.start),
            end=maybe_datetime(request.end),
            recursive=request.recursive,
            only_failed=request.only_failed,
            only_running=request.only_running,
            setups=False,  # As in Airflow, code clears only the tasks that it names.
            preview=True,
        )

    @handles(PutXComs)
    async def _put_xcoms(self, request: PutXComs) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.steering.put_xcoms(run, request.task_id, request.texts, request.map_index)

    @handles(RemoveXComs)
    async def _remove_xcoms(self, request: RemoveXComs) -> None:
        run = (request.dag_id, request.run_id)
        await self._services.steering.remove_xcoms(run, request.task_id, request.map_index, request.key)


def _keys(tasks: list[TaskKey]) -> list[TaskKey]:
    """Make tuples again of the keys that have come from another process as lists."""
    return [task_key(*split_key(task)) for task in tasks]
