"""What a running task may ask of the engine."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from ..core.state import Run, TaskInstance
from ..model.assets import EventRow, Term
from ..model.engine_log import note
from ..model.errors import AirflowException, AirflowNotFoundException
from ..model.instants import SECOND, Micros
from ..model.records import Ending, Order, Outcome, RunRow, TaskRow, task_key
from ..model.specs import TaskSpec
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import state_store as kept
from ..store.vault import Entry
from . import child_runs, reads
from . import edits as repairs
from .load_handlers import SecretsDesk

if TYPE_CHECKING:
    from .dispatch import Attempts

T = TypeVar("T")
_OWN_STATE_GRACE = 5 * SECOND
"""How long a task goes on after it has set its own state. Airflow stops it at its next heartbeat."""
_ENDINGS: dict[str | None, Ending] = {
    TaskState.SUCCESS: Ending.SUCCESS,
    TaskState.SKIPPED: Ending.SKIPPED,
    TaskState.FAILED: Ending.FATAL,
}


class RunDesk(SecretsDesk):
    """The requests that need no attempt, and so also serve a task that is being tried out."""

    def __init__(self, attempts: Attempts, order: Order) -> None:
        self._attempts, self._driver, self.secrets = attempts, attempts.driver, attempts.secrets
        self.order = order

    def _require_current(self) -> None:
        """Raise if the attempt has been fenced off."""

    def on_put_secret(self, kind: str, key: str, entry: Entry | None) -> asyncio.Future[None]:
        self._require_current()
        return self.secrets.put(kind, key, entry)

    def on_xcom_get(self, *question: Any) -> list[reads.Found]:
        return reads.xcoms(self._driver, self.order.run, *question)

    def on_xcom_names(self, dag_id: str, run_id: str, key: str | None) -> list[tuple[str, int, str]]:
        run = self._driver.history.run(dag_id, run_id)
        return [] if run is None else self._driver.xcoms.names(run.key, key)

    def on_xcom_item(self, task_id: str, index: int, is_mapped: bool) -> tuple[int, str | None]:
        self._require_current()  # what this keeps in memory goes when the run ends
        return self._driver.xcoms.item(self.order.run.key, task_id, index, is_mapped)

    def on_read(self, command: str, arguments: str) -> asyncio.Future[Any]:
        """Any of the Engine's commands that changes nothing. Its arguments are encoded as an XCom value is."""
        return self._in_background(self._attempts.serve_command(command, arguments, None))

    def on_change(self, command: str, arguments: str) -> asyncio.Future[Any]:
        """The same for one that changes something."""
        self._require_current()
        row = self.order.task
        caller = self.order.run.dag_id if row is None else f"{self.order.run.dag_id}.{row.name}"
        return self._in_background(self._attempts.serve_command(command, arguments, caller))

    def on_end_task_as(self, run: list[str], task_id: str, map_index: int, state: str | None) -> bool:
        """Say whether this is the caller's own running task, which then gets the state as it ends."""
        return False

    def on_end_run_as(self, run: list[str], state: str) -> bool:
        """Say whether this is the run of the caller's task, which then gets the state as that task ends."""
        return False

    def on_run_named(self, dag_id: str, run_id: str) -> RunRow | None:
        return self._driver.history.run(dag_id, run_id)

    def on_task_spec(self, dag_id: str, task_id: str) -> TaskSpec:
        entry = self._attempts.catalog.find(dag_id)
        node = entry and entry.dag.nodes.get(task_id)
        return node.spec if node else TaskSpec(task_id)

    def on_clears(self, run: int) -> int:
        return self._driver.kept.count(run, kept.CLEARS)

    def on_reschedules(self) -> int:
        row = self.order.task
        return 0 if row is None else self._driver.kept.count(row.run, kept.reschedules(row))

    def on_previous_scheduled_run(self, dag_id: str, before: Micros) -> RunRow | None:
        return self._driver.history.previous_scheduled_run(dag_id, before)

    def on_previous_run(self, dag_id: str, before: Micros, state: str | None) -> RunRow | None:
        return self._driver.history.previous_run(dag_id, before, state)

    def on_find_runs(self, *question: Any) -> asyncio.Future[list[RunRow]]:
        return self._in_background(
            self._attempts.facilities.threads.run(self._driver.history.find, *question)
        )

    def on_task_rows(self, run: int, task_id: str | None) -> list[TaskRow]:
        return reads.task_rows(self._driver, run, task_id)

    def on_states(
        self, dag_id: str, runs: list[Micros | str], task_ids: list[str] | None
    ) -> list[str | None]:
        return reads.states(self._driver, dag_id, runs, task_ids)

    def on_outline(self, dag_id: str) -> asyncio.Future[reads.Outline | None]:
        """The DAG's file may still be loading, so the answer waits for the folder."""

        async def find() -> reads.Outline | None:
            entry = await self._attempts.find_dag(dag_id)
            return entry and reads.outline(entry.dag)

        return self._in_background(find())

    def on_start_run(self, request: Any) -> asyncio.Future[RunRow]:
        return self._in_background(
            child_runs.start(self._attempts, self.order.run, request, self._require_current)
        )

    def on_run_causes(self, run: int) -> list[EventRow]:
        return self._driver.assets.events.of_run(run)

    def on_asset_event_count(self, term: Term) -> int:
        return self._driver.assets.events.count(term)

    def on_asset_events(self, term: Term, count: int, first: int) -> list[EventRow]:
        return self._driver.assets.events.page(term, count, first, newest_first=False)

    def on_asset_uri(self, name: str) -> str:
        for entry in self._attempts.catalog.entries.values():
            for asset in entry.dag.spec.assets:
                if asset.name == name:
                    return asset.uri
        for event in self._driver.assets.events.page(f"name:{name}", 1, 0, newest_first=True):
            return event.uri
        raise AirflowNotFoundException(f"No DAG declares an asset named {name!r}.")

    def on_email_failed(self, detail: str) -> None:
        """Say in the engine's log that an alert was not sent, since nobody is sent to read the task's."""
        row = self.order.task
        note(
            logging.ERROR,
            "email_failed",
            dag=self.order.run.dag_id,
            run=self.order.run.run_id,
            task=row and row.name,
            detail=self._driver.masker.mask(detail),
        )

    def on_kept(self, asset: str | None, key: str) -> str | None:
        return self._driver.kept.get(*self._keeper(asset), key, self._driver.clock.wall())

    def _keeper(self, asset: str | None) -> tuple[int, str]:
        row = self.order.task
        return (self.order.run.key, row.name if row else "") if asset is None else (kept.ASSETS, asset)

    def _in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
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

        self._attempts.facilities.work(settle())
        return answer


class TaskDesk(RunDesk):
    """The requests of an attempt.

    A state that it sets on its own task or run waits for its end, since that would otherwise stop it midway.
    """

    _own_state: TaskState | None = None
    _own_run_state: RunState | None = None

    def __init__(self, attempts: Attempts, run: Run, task: TaskInstance | None, order: Order) -> None:
        self._attempts, self._driver, self.secrets = attempts, attempts.driver, attempts.secrets
        self.run, self.task, self.order = run, task, order

    def on_end_task_as(self, run: list[str], task_id: str, map_index: int, state: str | None) -> bool:
        self._require_current()
        task = self.task
        if task is None or task.attempt is None or state not in _ENDINGS:
            return False
        if not self._is_own(run) or task.row.key != task_key(task_id, map_index):
            return False
        self._own_state = TaskState(state)
        self._driver.steady.after(_OWN_STATE_GRACE, self._stop_for_own_state)
        return True

    def _stop_for_own_state(self) -> None:
        raise NotImplementedError

    def on_end_run_as(self, run: list[str], state: str) -> bool:
        self._require_current()
        if self.task is None or not self._is_own(run):
            return False
        self._own_run_state = RunState(state) if state in RUN_ENDED else None
        return True

    def _is_own(self, run: list[str]) -> bool:
        return list(run) == [self.order.run.dag_id, self.order.run.run_id]

    def _with_own_state(self, outcome: Outcome, state: TaskState) -> Outcome:
        reason = outcome.reason or f"The task set its own state to {state}."
        return replace(outcome, ending=_ENDINGS[state], reason=reason, due_at=None, deferral=None)

    def _end_own_run(self, state: RunState) -> None:
        self._own_run_state = None
        if (run := repairs.active_run(self._driver, self.order.run.key)) is not None:
            repairs.end_run(self._driver, run, state)

    def on_xcom_put(self, values: dict[str, str]) -> asyncio.Future[None]:
        self._require_current()
        if self.task is None:
            raise AirflowException("A DAG's callback cannot push an XCom.")
        self._driver.xcoms.put(self.task.row, values)
        return self._driver.committed()

    def on_keep(self, asset: str | None, *entry: Any) -> asyncio.Future[None]:
        self._require_current()
        self._driver.write(kept.keep(*self._keeper(asset), *entry))
        return self._driver.committed()
