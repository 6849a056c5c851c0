"""Rendering a task's templated fields without running it: in a child process, unless the DAG is an object here."""

import asyncio
from typing import NoReturn

from ..authoring.dag import DAG
from ..dagfiles.file import DagFile
from ..execution.rendering import render_fields
from ..executors.host import InlineHost
from ..executors.process.loads import RenderTask
from ..model.errors import AirflowBadRequest
from ..model.records import Order
from ..model.requests.base import handles
from ..model.requests.inspecting import GetOrder, Rendered, ReportRendered
from ..model.requests.secrets import PutSecret
from ..runtime.handlers import RunHandler
from .commands import Service, command
from .lookup import RunRef


class _RenderHandler(RunHandler):
    """Answers the code that renders a task's fields, and lets it change nothing."""

    rendered = Rendered(error="The DAG is no longer in its file.")

    @handles(GetOrder)
    def _get_order(self, request: GetOrder) -> Order:
        return self.order

    @handles(ReportRendered)
    def _report_rendered(self, request: ReportRendered) -> None:
        self.rendered = request.rendered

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
    async def rendered_fields(self, run: RunRef, task_id: str, map_index: int = -1) -> Rendered:
        """Render a task's fields from today's code and Variables, with secrets masked."""
        row = self._find.run(run)
        order = Order(row, self._find.task(row, task_id, map_index))
        entry = await self._find.dag(row.dag_id)
        handler = _RenderHandler(self._runtime.dispatcher, order)
        if entry.given is not None:
            rendered = await self._on_thread(entry.given, handler)
        elif entry.file is not None:
            rendered = await self._in_process(entry.file, handler)
        else:
            raise AirflowBadRequest(f"The code of the DAG {row.dag_id!r} is not here.")
        mask = self._runtime.driver.masker.mask
        fields = {name: mask(text) for name, text in rendered.fields.items()}
        return Rendered(fields, rendered.error and mask(rendered.error))

    async def _on_thread(self, dag: DAG, handler: _RenderHandler) -> Rendered:
        infra = self._runtime.infra
        host = InlineHost(infra, handler)
        scope = host.scope()
        work = infra.threads.run(lambda: scope.run(render_fields, dag, handler.order, host))
        timeout = self._backend.settings.load_timeout
        try:
            return await asyncio.wait_for(work, timeout)
        except TimeoutError:
            return Rendered(error=f"Rendering took over {timeout:g} s.")

    async def _in_process(self, file: DagFile, handler: _RenderHandler) -> Rendered:
        queue = self._runtime.loader.queue
        queue.hurry(handler)
        loaded, _ = await asyncio.shield(queue.load(handler, RenderTask(file.source), handler))
        if loaded.error and not handler.rendered.fields:
            return Rendered(error=loaded.error)
        return handler.rendered
