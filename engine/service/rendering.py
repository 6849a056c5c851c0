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
from ..model.links import shown_links
from ..model.records import Order, TaskRow
from ..model.rendered import Captured, RenderedFields, as_preview
from ..model.requests.base import handles
from ..model.requests.inspecting import GetOrder, ReportLinks, ReportRendered
from ..model.requests.secrets import PutSecret
from ..runtime.handlers import RunHandler
from .commands import Service, command
from .details import Details, task_spec
from .lookup import RunRef


class _RenderHandler(RunHandler):
    """Answers the code that renders a task's fields, and lets it change nothing."""

    captured = Captured(error="The DAG is no longer in its file.")
    links: dict[str, str] | None = None

    @handles(GetOrder)
    def _get_order(self, request: GetOrder) -> Order:
        return self.order

    @handles(ReportRendered)
    def _report_rendered(self, request: ReportRendered) -> None:
        self.captured = request.captured

    @handles(ReportLinks)
    def _report_links(self, request: ReportLinks) -> None:
        self.links = shown_links(request.urls, self.masker)

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> asyncio.Future[None]:
        """Drop the change without refusing it, because a file may set a Variable as it loads."""
        return self.secrets.driver.committed()

    def require_current(self) -> NoReturn:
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
        handler = _RenderHandler(self._runtime.dispatcher, order)
        return as_preview(await self._render(handler), self._runtime.driver.masker)

    @command
    async def kept_fields(
        self, run: RunRef, task_id: str, try_number: int | None, map_index: int
    ) -> RenderedFields | None:
        """Read the fields that a try ran with, by default the latest. None if the task has had no try."""
        driver = self._runtime.driver
        await self._runtime.dispatcher.recorder.stored()
        task = self._find.task(self._find.run(run), task_id, map_index)
        row = self._find_try(task, try_number)
        return row and Details(driver).fields(row)

    @command
    async def extra_links(
        self,
        run: RunRef,
        task_id: str,
        try_number: int | None = None,
        *,
        map_index: int = -1,
        kept_only: bool = False,
    ) -> dict[str, str | None]:
        """Read the extra links that a try has made, by default the latest. One that leads nowhere is None.

        For a task that has made none, they are made as a preview is, unless `kept_only` is set.
        """
        driver = self._runtime.driver
        row = self._find.run(run)
        task = self._find.task(row, task_id, map_index)
        names = task_spec(driver.core, row.dag_id, task_id).links
        tried = self._find_try(task, try_number)
        links = tried and driver.state_store.links(tried)
        if links is None and names and not kept_only:
            handler = _RenderHandler(self._runtime.dispatcher, Order(row, tried or task, has_links=True))
            await self._render(handler)
            links = handler.links
        links = links or {}
        return {name: links.get(name) for name in sorted({*names, *links})}

    def _find_try(self, task: TaskRow, try_number: int | None) -> TaskRow | None:
        """Find a try of a task, by default the latest. None if it has had none."""
        task_id = task.task_id
        history = self._runtime.driver.history
        tries = {each.try_number: each for each in history.tries(task.run, task_id, task.map_index)}
        latest = max(tries, default=0)
        if try_number is not None and try_number not in tries:
            raise AirflowNotFoundException(
                f"The task {task_id!r} has no try {try_number}: it has had {latest}."
            )
        return tries.get(try_number or latest)

    async def _render(self, handler: _RenderHandler) -> Captured:
        order = handler.order
        entry = await self._find.dag(order.run.dag_id)
        if order.task is not None and order.task.task_id not in entry.dag.nodes:
            return Captured(error="The task is no longer in its DAG.")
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
