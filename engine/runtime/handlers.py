"""The engine's answers to the requests that code with a run may make, whether or not it is an attempt."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..model.assets import EventRow
from ..model.engine_log import log_event
from ..model.errors import AirflowNotFoundException
from ..model.incidents import Incident, Kind
from ..model.records import Order, RunRow, TaskRow
from ..model.requests.attempts import CountReschedules, EndOwnRunAs, EndOwnTaskAs, ReportCallbackFailure
from ..model.requests.base import Request, ServiceRequest, handles
from ..model.requests.dags import CountAssetEvents, GetAssetUri, GetTriggeringEvents, ListAssetEvents
from ..model.requests.errands import StoredXCom, TakeDiscardedXComs
from ..model.requests.runs import (
    CountClears,
    FindRuns,
    GetOutline,
    GetPreviousRun,
    GetPreviousScheduledRun,
    GetRun,
    GetStates,
    GetTaskRows,
    GetTaskSpec,
    Outline,
    StartRun,
)
from ..model.requests.secrets import PutSecret
from ..model.requests.xcoms import Found, GetState, GetXComItem, GetXComs, ListXComs, XComName
from ..model.specs import TaskSpec
from ..store import state_store
from . import child_runs, instances, reads
from .load_handlers import SecretsHandler

if TYPE_CHECKING:
    from .dispatch import Dispatcher

T = TypeVar("T")


class RunHandler(SecretsHandler):
    """Answers the requests that need no attempt, and so also serves a task that is being tried out."""

    def __init__(self, dispatcher: Dispatcher, order: Order) -> None:
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self.secrets = dispatcher.secrets
        self.order = order

    def require_current(self) -> None:
        """Raise if the caller may no longer change anything."""

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> asyncio.Future[None]:
        self.require_current()
        return self.secrets.put(request.kind, request.key, request.entry)

    # XComs and the state stores

    @handles(GetXComs)
    def _get_xcoms(self, request: GetXComs) -> list[Found]:
        return reads.xcoms(
            self._driver,
            self.order.run,
            request.dag_id,
            request.run_id,
            request.task_ids,
            request.key,
            request.include_prior_dates,
            request.map_indexes,
        )

    @handles(ListXComs)
    def _list_xcoms(self, request: ListXComs) -> list[XComName]:
        run = self._driver.history.run(request.dag_id, request.run_id)
        if run is None:
            return []
        return [XComName(*name) for name in self._driver.xcoms.names(run.key, request.key)]

    @handles(TakeDiscardedXComs)
    def _take_discarded_xcoms(self, request: TakeDiscardedXComs) -> asyncio.Future[list[StoredXCom]]:
        self.require_current()
        purges = self._dispatcher.xcom_purges
        assert self.order.task is not None

        async def take(task: TaskRow) -> list[StoredXCom]:
            return [] if purges is None else await purges.hand_over(self.order.run, task)

        return self._in_background(take(self.order.task))

    @handles(GetXComItem)
    def _get_xcom_item(self, request: GetXComItem) -> tuple[int, str | None]:
        self.require_current()  # What this keeps in memory is dropped when the run ends.
        return self._driver.xcoms.item(self.order.run.key, request.task_id, request.index, request.is_mapped)

    @handles(GetState)
    def _get_state(self, request: GetState) -> str | None:
        run, owner = self._state_owner(request.asset)
        return self._driver.state_store.get(run, owner, request.key, self._driver.clock.wall())

    def _state_owner(self, asset: str | None) -> tuple[int, str]:
        """The run and the name under which the state of this asset, or else of the caller's task, is stored."""
        if asset is not None:
            return state_store.ASSETS, asset
        row = self.order.task
        return self.order.run.key, row.name if row else ""

    # DAGs, runs and task instances

    @handles(GetOutline)
    def _get_outline(self, request: GetOutline) -> asyncio.Future[Outline | None]:
        async def find() -> Outline | None:
            entry = await self._dispatcher.find_dag(request.dag_id)
            return entry and reads.outline(entry.dag)

        return self._in_background(find())

    @handles(GetTaskSpec)
    def _get_task_spec(self, request: GetTaskSpec) -> TaskSpec:
        entry = self._dispatcher.catalog.find(request.dag_id)
        node = entry and entry.dag.nodes.get(request.task_id)
        return node.spec if node else TaskSpec(request.task_id)

    @handles(GetRun)
    def _get_run(self, request: GetRun) -> RunRow | None:
        return self._driver.history.run(request.dag_id, request.run_id)

    @handles(GetPreviousRun)
    def _get_previous_run(self, request: GetPreviousRun) -> RunRow | None:
        return self._driver.history.previous_run(request.dag_id, request.before, request.state)

    @handles(GetPreviousScheduledRun)
    def _get_previous_scheduled_run(self, request: GetPreviousScheduledRun) -> RunRow | None:
        return self._driver.history.previous_scheduled_run(request.dag_id, request.before)

    @handles(FindRuns)
    def _find_runs(self, request: FindRuns) -> asyncio.Future[list[RunRow]]:
        find = partial(self._driver.history.runs, request.query)
        return self._in_background(self._dispatcher.infra.threads.run(find))

    @handles(GetTaskRows)
    def _get_task_rows(self, request: GetTaskRows) -> list[TaskRow]:
        return instances.task_rows(self._driver, request.run, request.task_id)

    @handles(GetStates)
    def _get_states(self, request: GetStates) -> list[str | None]:
        return reads.states(self._driver, request.dag_id, list(request.runs), request.task_ids)

    @handles(CountClears)
    def _count_clears(self, request: CountClears) -> int:
        return self._driver.state_store.count(request.run, state_store.CLEARS)

    @handles(CountReschedules)
    def _count_reschedules(self, request: CountReschedules) -> int:
        row = self.order.task
        return 0 if row is None else self._driver.state_store.count(row.run, state_store.reschedules(row))

    @handles(StartRun)
    def _start_run(self, request: StartRun) -> asyncio.Future[RunRow]:
        starting = child_runs.start(self._dispatcher, self.order.run, request.wanted, self.require_current)
        return self._in_background(starting)

    @handles(EndOwnTaskAs)
    def _end_own_task_as(self, request: EndOwnTaskAs) -> bool:
        return False  # Only an attempt has a running task.

    @handles(EndOwnRunAs)
    def _end_own_run_as(self, request: EndOwnRunAs) -> bool:
        return False

    # Assets

    @handles(GetTriggeringEvents)
    def _get_triggering_events(self, request: GetTriggeringEvents) -> list[EventRow]:
        return self._driver.assets.events.of_run(request.run)

    @handles(CountAssetEvents)
    def _count_asset_events(self, request: CountAssetEvents) -> int:
        return self._driver.assets.events.count(request.term)

    @handles(ListAssetEvents)
    def _list_asset_events(self, request: ListAssetEvents) -> list[EventRow]:
        return self._driver.assets.events.page(request.term, request.count, request.first, newest_first=False)

    @handles(GetAssetUri)
    def _get_asset_uri(self, request: GetAssetUri) -> str:
        for entry in self._dispatcher.catalog.entries.values():
            for asset in entry.dag.spec.assets:
                if asset.name == request.name:
                    return asset.uri
        for event in self._driver.assets.events.page(f"name:{request.name}", 1, 0, newest_first=True):
            return event.uri
        raise AirflowNotFoundException(f"No DAG declares an asset named {request.name!r}.")

    # The rest

    @handles(ReportCallbackFailure)
    def _report_callback_failure(self, request: ReportCallbackFailure) -> None:
        """Tell the engine's log and its alerts, since without the callback nobody reads the task's log."""
        run = self.order.run
        row = self.order.task
        detail = self._driver.masker.mask(request.detail)
        log_event(
            logging.ERROR, request.event, dag=run.dag_id, run=run.run_id, task=row and row.name, detail=detail
        )
        incident = Incident(
            Kind.CALLBACK_FAILED, self._driver.clock.wall(), run.dag_id, run.run_id, cause=detail
        )
        if row is not None:
            incident.task_id = row.task_id
            incident.map_index = row.map_index
        self._driver.events.incident.publish(incident)

    def answer_other(self, request: Request[Any]) -> Any:
        """Pass on to the services what they serve."""
        if not isinstance(request, ServiceRequest):
            return super().answer_other(request)
        if request.is_change:
            self.require_current()
        row = self.order.task
        caller = self.order.run.dag_id if row is None else f"{self.order.run.dag_id}.{row.name}"
        return self._in_background(self._dispatcher.serve_request(request, caller))

    def _in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Have the engine do the work, which goes on even if the caller stops waiting for it."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def settle() -> None:
            try:
                result = await work
            except Exception as error:
                if not answer.done():
                    answer.set_exception(error)
            else:
                if not answer.done():
                    answer.set_result(result)

        self._dispatcher.infra.work(settle())
        return answer
