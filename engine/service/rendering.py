"""Rendering a task's templated fields without running it: in a child process, unless the DAG is an object here."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from ..execution.rendering import Rendered, render_fields
from ..executors.inline import InlineHost
from ..executors.process import LoadProcess
from ..model.errors import AirflowBadRequest
from ..model.masking import Masker
from ..model.records import Order, RunRow
from .commands import RunRef, command
from .trial import TrialCommands


class _Desk:
    """It answers what a task that is tried out may ask, but for writes."""

    def __init__(self, engine: TrialCommands, order: Order) -> None:
        self._engine, self._order, self.masker = engine, order, Masker()
        self.rendered = Rendered(error="The DAG is no longer in its file.")

    def answer(self, request: str, arguments: Sequence[Any]) -> Any:
        match request:
            case "mask":
                return self.masker.add(*arguments)
            case "redact":
                return self.masker.mask(*arguments)
            case "order":
                return self._order
            case "rendered":
                self.rendered = msgspec.convert(arguments[0], Rendered)
                return None
            case "put_secret":  # a file may set a Variable as it loads, and looking must change nothing
                return None
            case _:
                run: RunRow = self._order.run
                asked = self._engine.trial_request(msgspec.to_builtins(run), request, list(arguments))
                return asyncio.ensure_future(asked)

    def write(self, data: bytes | str) -> None:
        """What a macro prints belongs to no try."""


class RenderingCommands(TrialCommands):
    @command
    async def rendered_fields(self, run: RunRef, task_id: str, map_index: int = -1) -> Rendered:
        """As they come out now, from today's code and Variables, with secrets masked."""
        row, runtime = self._run(run), self._runtime
        order, entry = Order(row, self._task(row, task_id, map_index)), await self._dag(row.dag_id)
        shop, desk = runtime.shop, _Desk(self, order)
        if (dag := entry.given) is not None:
            host = InlineHost(shop, desk)
            scope = host.scope()
            work = shop.threads.run(lambda: scope.run(render_fields, dag, order, host))
            try:
                rendered = await asyncio.wait_for(work, self.settings.load_timeout)
            except TimeoutError:
                rendered = Rendered(error=f"Rendering took over {self.settings.load_timeout:g} s.")
        elif entry.file is not None:
            async with runtime.loader.turns:
                process = LoadProcess(
                    await shop.launcher.ready(), desk, entry.file.source, self.settings, "render"
                )
                error = (await asyncio.shield(process.loaded)).error
            rendered = Rendered(error=error) if error and not desk.rendered.fields else desk.rendered
        else:
            raise AirflowBadRequest(f"The code of the DAG {row.dag_id!r} is not here.")
        fields = {name: desk.masker.mask(text) for name, text in rendered.fields.items()}
        return Rendered(fields, rendered.error and desk.masker.mask(rendered.error))
