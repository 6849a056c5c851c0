"""The leader's part in trying out one task."""

from __future__ import annotations

import inspect
from datetime import datetime
from typing import Any

import msgspec

from ..model.errors import AirflowBadRequest
from ..model.instants import maybe_micros
from ..model.records import Order, RunRow
from ..model.requests.base import unpack_request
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
