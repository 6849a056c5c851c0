"""What a running task may ask of the engine."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from ..core.state import Run, TaskInstance
from ..model.errors import AirflowException
from ..model.instants import Micros
from ..model.records import Order, RunRow, TaskRow
from ..store.vault import Entry
from . import reads
from .desks import SecretsDesk

if TYPE_CHECKING:
    from .attempts import Attempts


class TaskDesk(SecretsDesk):
    def __init__(self, attempts: Attempts, run: Run, task: TaskInstance | None, order: Order) -> None:
        self._attempts, self._driver, self.secrets = attempts, attempts.driver, attempts.secrets
        self.run, self.task, self.order = run, task, order

    def _require_current(self) -> None:
        """Raise if the attempt has been fenced off."""
        raise NotImplementedError

    def on_put_secret(self, kind: str, key: str, entry: Entry | None) -> asyncio.Future[None]:
        self._require_current()
        return self.secrets.put(kind, key, entry)

    def on_xcom_put(self, values: dict[str, str]) -> asyncio.Future[None]:
        self._require_current()
        if self.task is None:
            raise AirflowException("A DAG's callback cannot push an XCom.")
        self._driver.xcoms.put(self.task.row, values)
        return self._driver.committed()

    def on_xcom_get(self, *question: Any) -> list[reads.Found]:
        return reads.xcoms(self._driver, self.run.row, *question)

    def on_xcom_item(self, task_id: str, index: int, is_mapped: bool) -> tuple[int, str | None]:
        self._require_current()  # what this keeps in memory goes when the run ends
        return self._driver.xcoms.item(self.run.row.key, task_id, index, is_mapped)

    def on_previous_run(self, before: Micros, state: str | None) -> RunRow | None:
        return self._driver.history.previous_run(self.run.row.dag_id, before, state)

    def on_task_rows(self, run: int, task_id: str | None) -> list[TaskRow]:
        return reads.task_rows(self._driver, run, task_id)

    def on_states(
        self, dag_id: str, runs: list[Micros | str], task_ids: list[str] | None
    ) -> list[str | None]:
        return reads.states(self._driver, dag_id, runs, task_ids)

    def on_outline(self, dag_id: str) -> asyncio.Future[reads.Outline | None]:
        """The DAG's file may still be loading, so the answer waits for the folder."""
        answer: asyncio.Future[reads.Outline | None] = asyncio.get_running_loop().create_future()

        async def find() -> None:
            entry = await self._attempts.find_dag(dag_id)
            if not answer.done():
                answer.set_result(entry and reads.outline(entry.dag))

        self._attempts.facilities.work(find())
        return answer
