"""The leader's part in trying out one task."""

from __future__ import annotations

import inspect
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from ..model.dates import read_date
from ..model.errors import AirflowBadRequest
from ..model.instants import maybe_micros, to_micros
from ..model.records import Order, RunRow, TaskRow
from ..model.requests.base import unpack_request
from ..model.requests.replays import READS
from ..model.states import TaskState
from ..runtime.handlers import RunHandler
from ..runtime.load_handlers import LoadHandler
from .commands import Service, command


class TaskTestService(Service):
    """What `tasks test` and `tasks render` need of the leader. The task itself runs in the CLI's process."""

    @command
    async def find_task_test(
        self, dag_id: str, run_id: str | None, logical_date: datetime | None
    ) -> tuple[str, list[str], RunRow | None]:
        """Find the DAG's file, the folders that it imports from, and the stored run with that id or date."""
        entry = await self._find.dag(dag_id)
        history = self._runtime.driver.history
        row = (run_id and history.run(dag_id, run_id)) or history.run_at(dag_id, maybe_micros(logical_date))
        if entry.file is None or entry.given is not None:
            raise AirflowBadRequest(
                f"The DAG {dag_id!r} is not in the DAG folder, so it cannot be tried from here."
            )
        return entry.file.source.path, entry.file.source.folders, row

    @command
    async def answer_task_test(self, order: list[Any] | None, request: str, fields: list[Any]) -> Any:
        """Answer a request of the task that is being tried out. While its file loads, it has no order yet."""
        runtime = self._runtime
        if order is None:
            handler = LoadHandler(runtime.secrets, set())
        else:
            handler = RunHandler(runtime.dispatcher, msgspec.convert(order, Order))
        answer = handler.answer(unpack_request(request, fields))
        return await answer if inspect.isawaitable(answer) else answer

    @command
    async def replay_order(self, dag_id: str, run: str, task_id: str, map_index: int) -> Order:
        """Make the order for a past task instance to run again. `run` is an id or a logical date."""
        history = self._runtime.driver.history
        row = history.run(dag_id, run)
        if row is None:
            with suppress(ValueError):
                row = history.run_at(
                    dag_id, to_micros(read_date(run, self._backend.settings.default_timezone))
                )
        row = row or self._find.run((dag_id, run))
        past = self._find.task(row, task_id, map_index)
        now = self._backend.clock.wall()
        task = TaskRow(
            row.key, task_id, map_index, max(1, past.try_number), TaskState.RUNNING, started_at=now
        )
        instances = [each for each in history.instances(row.key, task_id) if not each.is_surplus]
        return Order(row, task, width=len(instances) if map_index >= 0 else None)

    @command
    async def answer_replay(self, order: list[Any], request: str, fields: list[Any]) -> Any:
        """Answer a request of a task that is being replayed, if it only reads."""
        if request not in {kind.__name__ for kind in READS}:
            raise AirflowBadRequest(f"A replay cannot ask for {request!r:.80}.")
        try:
            return await self.answer_task_test(order, request, fields)
        except (msgspec.ValidationError, TypeError, IndexError) as error:
            raise AirflowBadRequest(
                f"The replay is of another release of Tideloop than the daemon: {error}."
            ) from None
