"""Rendering a task's templated fields without running it: in a child process, unless the DAG is an object here."""

import asyncio
from typing import Any, NoReturn

import msgspec

from ..execution.rendering import Rendered, render_fields
from ..executors.inline import InlineHost
from ..model.errors import AirflowBadRequest
from ..model.records import Order
from ..runtime.handlers import RunDesk
from .commands import Commands, RunRef, command


class _Desk(RunDesk):
    """Looking must change nothing."""

    rendered = Rendered(error="The DAG is no longer in its file.")

    def on_order(self) -> Order:
        return self.order

    def on_rendered(self, fields: Any) -> None:
        self.rendered = msgspec.convert(fields, Rendered)

    def on_put_secret(self, kind: str, key: str, entry: object) -> asyncio.Future[None]:
        """It is dropped and not refused, because a file may set a Variable as it loads."""
        return self.secrets.driver.committed()

    def _require_current(self) -> NoReturn:
        raise AirflowBadRequest("A template that is only being looked at cannot start or change a run.")

    def write(self, data: bytes | str) -> None:
        """What a macro prints belongs to no try."""


class RenderingCommands(Commands):
    @command
    async def rendered_fields(self, run: RunRef, task_id: str, map_index: int = -1) -> Rendered:
        """As they come out now, from today's code and Variables, with secrets masked."""
        row, runtime = self._run(run), self._runtime
        order, entry = Order(row, self._task(row, task_id, map_index)), await self._dag(row.dag_id)
        shop, desk = runtime.shop, _Desk(runtime.attempts, order)
        if (dag := entry.given) is not None:
            host = InlineHost(shop, desk)
            scope = host.scope()
            work = shop.threads.run(lambda: scope.run(render_fields, dag, order, host))
            try:
                rendered = await asyncio.wait_for(work, self.settings.load_timeout)
            except TimeoutError:
                rendered = Rendered(error=f"Rendering took over {self.settings.load_timeout:g} s.")
        elif entry.file is not None:
            runtime.loader.queue.hurry(desk)
            loaded, _ = await asyncio.shield(
                runtime.loader.queue.load(desk, entry.file.source, desk, "render")
            )
            error = loaded.error
            rendered = Rendered(error=error) if error and not desk.rendered.fields else desk.rendered
        else:
            raise AirflowBadRequest(f"The code of the DAG {row.dag_id!r} is not here.")
        mask = runtime.driver.masker.mask
        fields = {name: mask(text) for name, text in rendered.fields.items()}
        return Rendered(fields, rendered.error and mask(rendered.error))
