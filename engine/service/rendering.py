"""A task's rendered fields: those that a try ran with, or a preview.

A preview is rendered in a child process, unless the DAG is an object here.
"""

import asyncio
from typing import NoReturn

from ..authoring.dag import DAG
from ..dagfiles.file import DagFile
from ..execution.rendering import render_fields
from ..executors.host import InlineHost
from ..executors.process.loads import RenderTask
from ..model.errors import AirflowBadRequest, AirflowNotFoundException
from ..model.records import Order
from ..model.rendered import Captured, RenderedFields, as_preview
from ..model.requests.base import handles
from ..model.requests.inspecting import GetOrder, ReportRendered
from ..model.requests.secrets import PutSecret
from ..runtime.handlers import RunHandler
from .commands import Service, command
from .details import Details
from .lookup import RunRef


class _RenderHandler(RunHandler):
    """Answers the code that renders a task's fields, and lets it change nothing."""

    captured = Captured(error="The DAG is no longer in its file.")

    @handles(GetOrder)
    def _get_order(self, request: GetOrder) -> Order:
        return self.order

    @handles(ReportRendered)
    def _report_rendered(self, request: ReportRendered) -> None:
        self.captured = request.captured

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> asyncio.Future[None]:
        """Drop the change without refusing it, because a file may set a Variable as it loads."""
        return self.secrets.driver.committed()

    def _require_current(self) -> NoReturn:
        raise AirflowBadRequest("A template that is only being looked at cannot start or change a run.")

    def write(self, data: bytes | str) -> None:
        """Drop what a macro prints, since it belongs to no try."""


class RenderingService(Service):
    @command
    async def rendered_fields(
        self,
        run: RunRef,
        task_id: str,
        try_number: int | None = None,
        *,
        map_index: int = -1,
        preview: bool = False,
    ) -> RenderedFields:
        """Read the fields that a try ran with, by default the latest. Secrets are masked.

        For a task that has had no try, or with `preview`, they are rendered from today's code and Variables.
        """
        if preview and try_number is not None:
            raise AirflowBadRequest("A preview belongs to no try. Give either a try number or preview.")
        if not preview and (kept := await self.kept_fields(run, task_id, try_number, map_index)):
            return kept
        row = self._find.run(run)
        order = Order(row, self._find.task(row, task_id, map_index))
        return as_preview(await self._render(order), self._runtime.driver.masker)

    @command
    async def kept_fields(
        self, run: RunRef, task_id: str, try_number: int | None, map_index: int
    ) -> RenderedFields | None:
        """Read the fields that a try ran with, by default the latest. None if the task has had no try."""
        driver = self._runtime.driver
        await self._runtime.dispatcher.recorder.stored()
        task = self._find.task(self._find.run(run), task_id, map_index)
        tries = {each.try_number: each for each in driver.history.tries(task.run, task_id, map_index)}
        latest = max(tries, default=0)
        if try_number is not None and try_number not in tries:
            raise AirflowNotFoundException(
                f"The task {task_id!r} has no try {try_number}: it has had {latest}."
            )
        return Details(driver).fields(tries[try_number or latest]) if tries else None

    async def _render(self, order: Order) -> Captured:
        entry = await self._find.dag(order.run.dag_id)
        if order.task is not None and order.task.task_id not in entry.dag.nodes:
            return Captured(error="The task is no longer in its DAG.")
        handler = _RenderHandler(self._runtime.dispatcher, order)
        if entry.given is not None:
            return await self._on_thread(entry.given, handler)
        if entry.file is not None:
            return await self._in_process(entry.file, handler)
        raise AirflowBadRequest(f"The code of the DAG {order.run.dag_id!r} is not here.")

    async def _on_thread(self, dag: DAG, handler: _RenderHandler) -> Captured:
        infra = self._runtime.infra
        host = InlineHost(infra, handler)
        scope = host.scope()
        work = infra.threads.run(lambda: scope.run(render_fields, dag, handler.order, host))
        timeout = self._backend.settings.load_timeout
        try:
            return await asyncio.wait_for(work, timeout)
        except TimeoutError:
            return Captured(error=f"Rendering took over {timeout:g} s.")

    async def _in_process(self, file: DagFile, handler: _RenderHandler) -> Captured:
        queue = self._runtime.loader.queue
        queue.hurry(handler)
        loaded, _ = await asyncio.shield(queue.load(handler, RenderTask(file.source), handler))
        if loaded.error and handler.captured.error is not None:
            return Captured(error=loaded.error)
        return handler.captured
