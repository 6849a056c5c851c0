"""Rendering a task's templated fields without running it: in a child process, unless the DAG is an object here."""

import asyncio
from typing import NoReturn

from ..execution.rendering import render_fields
from ..executors.host import InlineHost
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
        """What a macro prints belongs to no try."""


class RenderingService(Service):
    @command
    async def rendered_fields(self, run: RunRef, task_id: str, map_index: int = -1) -> Rendered:
        """As they come out now, from today's code and Variables, with secrets masked."""
        row, runtime = self._find.run(run), self._runtime
        order, entry = Order(row, self._find.task(row, task_id, map_index)), await self._find.dag(row.dag_id)
        infra, handler = runtime.infra, _RenderHandler(runtime.dispatcher, order)
        if (dag := entry.given) is not None:
            host = InlineHost(infra, handler)
            scope = host.scope()
            work = infra.threads.run(lambda: scope.run(render_fields, dag, order, host))
            try:
                rendered = await asyncio.wait_for(work, self._backend.settings.load_timeout)
            except TimeoutError:
                rendered = Rendered(error=f"Rendering took over {self._backend.settings.load_timeout:g} s.")
        elif entry.file is not None:
            runtime.loader.queue.hurry(handler)
            loaded, _ = await asyncio.shield(
                runtime.loader.queue.load(handler, entry.file.source, handler, "render")
            )
            error = loaded.error
            rendered = Rendered(error=error) if error and not handler.rendered.fields else handler.rendered
        else:
            raise AirflowBadRequest(f"The code of the DAG {row.dag_id!r} is not here.")
        mask = runtime.driver.masker.mask
        fields = {name: mask(text) for name, text in rendered.fields.items()}
        return Rendered(fields, rendered.error and mask(rendered.error))
